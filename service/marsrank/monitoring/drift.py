"""Compares the sliding window with a version's training reference, and says what to do."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from marsrank.arrays import Floats
from marsrank.events import now_ms
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.catalog.trend import RATES_PER_MS, decay
from marsrank.versions.reference import BINS, Distribution

Status = Literal["ok", "drifted", "too_few_samples"]
# Keeps the logarithm finite for an empty bin. The recording rules use the same figure.
LEAST_SHARE = 0.002

RHYTHM = "Users come and go at another rhythm than in training. If the feed is healthy, retrain on a recent log."
ADVICE = {
    "feed": "No event has arrived for longer than training ever saw. Check what posts to /v1/events.",
    "unknown_items": "Many candidates are new since training, and rank by trend and category alone. Retrain.",
    "lambda": RHYTHM,
    "alpha": RHYTHM,
    "idle_days": RHYTHM,
    "route": "The mix of cold, sparse and dense users has moved. Check the user ids and the store's namespace.",
}


@dataclass(frozen=True)
class Rule:
    window_s: float
    min_samples: int
    threshold: float
    replays: bool


@dataclass(frozen=True)
class FeedState:
    newest_ms: int
    totals: Floats
    totals_as_of_ms: int


class Signal(BaseModel):
    signal: str = Field(description="lambda, alpha, idle_days, route, unknown_items or score.")
    route: str = Field(description="Empty if the signal covers all routes.")
    tier: str = Field(description="The range of history lengths; empty if it covers all.")
    k: str = Field(description="Which of MARS's rates, from 0, the fastest; empty for other signals.")
    samples: int = Field(description="Requests in the window.")
    psi: float | None = Field(description="The population stability index; null with too few samples.")
    status: Status = Field(description="`drifted` if the PSI is above the threshold.")


class Feed(BaseModel):
    status: Status = Field(description="`drifted` if the newest event is older than the limit.")
    events_per_second: float = Field(description="The mean over about an hour, on all replicas.")
    newest_event_age_s: float | None = Field(description="Null if no event is known.")
    age_limit_s: float = Field(description="Past this age the feed has stalled.")


class DriftReport(BaseModel):
    model_version: str = Field(description="The version whose training reference is compared.")
    status: Status = Field(description="`drifted` if the feed has stalled or a signal that raises alarms has moved.")
    moved: list[str] = Field(description="The signals that raise the alarm.")
    advice: list[str] = Field(description="What to do about them.")
    window_s: float = Field(description="How far back the counts go.")
    min_samples: int = Field(description="A signal with fewer requests gets no verdict.")
    threshold: float = Field(description="A PSI above this is drift.")
    feed: Feed = Field(description="Whether events still arrive.")
    signals: list[Signal] = Field(description="Those that have drifted come first.")


def psi(counts: Floats, reference: Floats) -> float:
    """The population stability index."""
    seen, expected = np.maximum(counts / counts.sum(), LEAST_SHARE), np.maximum(reference, LEAST_SHARE)
    return float(((seen - expected) * np.log(seen / expected)).sum())


def drift_report(monitor: VersionMonitor, feed_state: FeedState, rule: Rule) -> DriftReport:
    window = monitor.window.recent().reshape(-1, BINS)
    signals = [_compare(one, counts, rule) for one, counts in zip(monitor.distributions, window, strict=False)]
    signals.sort(key=lambda one: (one.status != "drifted", one.route != "sparse", -(one.psi or 0)))
    feed = _feed(monitor, feed_state, rule)

    # Scores depend on which candidates callers send, which training cannot know. They are shown, and raise no alarm.
    alarming = [one for one in signals if one.status == "drifted" and one.signal in ADVICE]
    moved = ["feed"] * (feed.status == "drifted") + list(dict.fromkeys(one.signal for one in alarming))
    judged = any(one.psi is not None for one in signals)
    return DriftReport(
        model_version=monitor.version,
        status="drifted" if moved else "ok" if judged else "too_few_samples",
        moved=moved,
        advice=list(dict.fromkeys(advice for signal, advice in ADVICE.items() if signal in moved)),
        window_s=rule.window_s,
        min_samples=rule.min_samples,
        threshold=rule.threshold,
        feed=feed,
        signals=signals,
    )


def _compare(reference: Distribution, counts: Floats, rule: Rule) -> Signal:
    counts, samples = counts[: len(reference.shares)], round(counts.sum())
    distance = psi(counts, np.array(reference.shares)) if samples >= rule.min_samples else None
    if distance and reference.signal == "unknown_items" and counts[1] / samples < reference.shares[1]:
        distance = 0.0  # fewer unknown items than in training is good news
    status: Status = "too_few_samples" if distance is None else "drifted" if distance > rule.threshold else "ok"
    names = reference.model_dump(include={"signal", "route", "tier", "k"})
    return Signal(**names, samples=samples, psi=distance, status=status)


def _feed(monitor: VersionMonitor, state: FeedState, rule: Rule) -> Feed:
    limit_s = max(2 * monitor.card.reference.longest_silence_ms / 1000, rule.window_s / 2)
    if not state.newest_ms:
        return Feed(status="too_few_samples", events_per_second=0.0, newest_event_age_s=None, age_limit_s=limit_s)
    replayed_ms = int(max(clock[0] for clock in monitor.newest_t_now.of_each_worker())) if rule.replays else 0
    clock_ms = max(replayed_ms or now_ms(), state.newest_ms)
    age_s = (clock_ms - state.newest_ms) / 1000
    # The trend's total with the shortest half-life is a moving average of the events on all replicas.
    rate = state.totals[0] * decay(clock_ms - state.totals_as_of_ms)[0] * RATES_PER_MS[0] * 1000
    status: Status = "drifted" if age_s > limit_s else "ok"
    return Feed(status=status, events_per_second=rate, newest_event_age_s=age_s, age_limit_s=limit_s)
