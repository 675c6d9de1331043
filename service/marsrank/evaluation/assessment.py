"""All that training keeps about a new version: its quality, its drift reference, and what its report draws."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from pydantic import BaseModel

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.clicks import ClickResults, later_slates, slate_query
from marsrank.evaluation.measuring import Measurement
from marsrank.evaluation.metrics import calibration_error, reliability
from marsrank.evaluation.sample import QUERIES_AT_ONCE, Routing, Sample, later_events, query_at, route_group
from marsrank.evaluation.timeline import Timeline
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import ROUTES, TIERS, Route
from marsrank.versions.loading import load_ranker
from marsrank.versions.quality import Quality
from marsrank.versions.reference import Distribution, Reference

TRAFFIC_REQUESTS = 20_000
# A reference from fewer requests is so noisy that it would look like drift.
LEAST_REFERENCE = 300
RATE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


class Calibration(BaseModel):
    route: Route
    rows: int
    error: float
    scores: list[float]
    observed: list[float]


class DecaySummary(BaseModel):
    """What MARS makes of the users whom one route serves."""

    route: Route
    model: str
    requests: int
    rate_quantiles: list[list[float]]  # [K, RATE_LEVELS], per day
    mixing: list[float]  # [K], the mean
    mixing_by_tier: dict[str, list[float]]


class Findings(BaseModel):
    calibration: list[Calibration]
    decays: list[DecaySummary]


@dataclass(frozen=True)
class Assessment:
    quality: Quality
    reference: Reference
    findings: Findings
    measurement: Measurement


@dataclass(frozen=True)
class Traffic:
    """A version's answers to requests like those at the end of the log, with one candidate each."""

    sample: Sample
    candidates: list[str]
    scores: list[float]
    idle_days: list[float]
    mars: dict[Route, list[tuple[int, Floats, Floats]]]  # each request's history tier, λ and α

    def decays(self) -> Iterator[tuple[Route, Ints, Floats, Floats]]:
        for route in ROUTES:
            if route in self.mars:
                tiers, rates, mixing = map(np.array, zip(*self.mars[route], strict=True))
                yield route, tiers, rates, mixing


def assess(measured: Measurement, timeline: Timeline, final: Path | None = None) -> Assessment:
    """`final` is the version that will serve, if that is another than the measured one."""
    start_ms = measured.start_ms
    [ranker], [card] = measured.rankers, measured.cards
    serving = load_ranker(final, ranker.catalog) if final else ranker
    traffic = _traffic(serving, timeline, start_ms, measured.routing, card.labelled and measured.clicks is not None)
    # The final version knows every item of the log, so only the checked one shows how quickly new items arrive.
    unknown = ~ranker.model.known(ranker.catalog.items.find(traffic.candidates))
    findings = Findings(
        calibration=_calibration(measured.clicks) if measured.clicks and card.labelled else [],
        decays=[_decay(serving, *own) for own in traffic.decays()],
    )
    reference = Reference(
        distributions=_distributions(traffic, unknown * 1.0),
        longest_silence_ms=_longest_silence_ms(timeline.events.time_ms, start_ms),
    )
    return Assessment(measured.quality(), reference, findings, measured)


def _traffic(ranker: CoreRanker, timeline: Timeline, start_ms: int, routing: Routing, of_slates: bool) -> Traffic:
    shown = timeline.impressions if of_slates else None
    table = shown.rows if shown else timeline.events
    later = later_slates(shown, start_ms) if shown else later_events(timeline, start_ms)
    sample, random = Sample.draw(timeline, table, later, TRAFFIC_REQUESTS, routing), np.random.default_rng(0)

    def query(row: int) -> Query:
        if shown:
            end = shown.request.searchsorted(shown.request[row], "right")
            return slate_query(timeline, shown, random.integers(row, end, 1), routing)
        return replace(query_at(timeline, table, row, routing), items=[timeline.item_ids[table.item.item(row)]])

    traffic = Traffic(sample, [], [], [], defaultdict(list))
    tiers = sample.tiers().tolist()
    for start in range(0, len(sample), QUERIES_AT_ONCE):
        queries = list(map(query, sample.rows[start : start + QUERIES_AT_ONCE].tolist()))
        for place, result in enumerate(ranker.answer(queries), start):
            traffic.candidates.append(result.items[0])
            traffic.scores.append(result.scores.item(0))
            traffic.idle_days.append(result.idle_days)
            if result.route != "cold" and result.rates is not None and result.mixing is not None:
                traffic.mars[result.route].append((tiers[place], result.rates, result.mixing))
    return traffic


def _distributions(traffic: Traffic, unknown: Floats) -> list[Distribution]:
    routes, usual = traffic.sample.routes, ~traffic.sample.extra
    found: list[Distribution] = []

    def add(signal: str, values: Floats, edges: list[float] | None = None, **labels: str) -> None:
        if len(values) >= LEAST_REFERENCE:
            found.append(Distribution.of(signal, values, edges, **labels))

    add("route", routes[usual] * 1.0, [0.5, 1.5])
    add("unknown_items", unknown[usual], [0.5])
    add("idle_days", np.array(traffic.idle_days)[usual & (routes > 0)])
    for number, route in enumerate(ROUTES):
        add("score", np.array(traffic.scores)[routes == number], route=route)
    for route, tiers, rates, mixing in traffic.decays():
        for tier in np.unique(tiers):
            for signal, values in (("lambda", rates), ("alpha", mixing)):
                for k, column in enumerate(values[tiers == tier].T):
                    add(signal, column, route=route, tier=TIERS[tier], k=str(k))
    return found


def _longest_silence_ms(times_ms: Ints, start_ms: int) -> int:
    last_before_ms = times_ms.max(initial=times_ms.min(), where=times_ms < start_ms)
    return int(np.diff(np.unique(times_ms[times_ms >= last_before_ms])).max(initial=0))


def _decay(ranker: CoreRanker, route: Route, tiers: Ints, rates: Floats, mixing: Floats) -> DecaySummary:
    return DecaySummary(
        route=route,
        model=ranker.model.architectures[route],
        requests=len(tiers),
        rate_quantiles=np.quantile(rates, RATE_LEVELS, axis=0).T.tolist(),
        mixing=mixing.mean(axis=0).tolist(),
        mixing_by_tier={TIERS[tier]: mixing[tiers == tier].mean(axis=0).tolist() for tier in np.unique(tiers)},
    )


def _calibration(clicks: ClickResults) -> list[Calibration]:
    found = []
    for route in ROUTES:
        if (flags := clicks.groups.get(route_group(route))) is not None:
            scores, labels = clicks.versions[0][flags], clicks.labels[flags]
            means, observed = reliability(scores, labels)
            error = calibration_error(scores, labels)
            found.append(Calibration(route=route, rows=len(scores), error=error, scores=means, observed=observed))
    return found
