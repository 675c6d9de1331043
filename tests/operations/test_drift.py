"""Drift on generated traffic. The windows run in this process, on a clock of their own, through the service's parts."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from marsrank.events import DAY_MS
from marsrank.monitoring import drift, window
from marsrank.monitoring.drift import FeedState, Rule, drift_report
from marsrank.monitoring.tally import TallyFile
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.catalog.trend import RATES
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.query import Query
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from tests.redis_servers import wait_until
from tests.running import RunningService, marsrank
from tests.shops import DAY, END, event, generate, publish

RULE = Rule(window_s=3600, min_samples=300, threshold=0.25, replays=False)
SHOP = {"users": 5000, "days": 365}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = publish(generate(**SHOP), tmp_path_factory.mktemp("drift"), epochs=3, final_epochs=1)
    return SimpleNamespace(ranker=load_ranker(folder), card=read_card(folder))


def visits(model, new_items=0.0, **knobs):
    """What the monitor is told of each of the last visits of other users in the same shop."""
    random, histories, observed = np.random.default_rng(0), {}, []
    log = generate(**SHOP | {"users": 12_000} | knobs)
    for row in log.events:
        past, at_ms = histories.setdefault(row["user_id"], []), row["timestamp"] * 1000
        if row["timestamp"] > END - 36 * DAY:
            items = [f"{'new' if random.random() < new_items else 'i'}{n}" for n in random.integers(240, size=6)]
            [one] = model.ranker.answer([Query(None, items, at_ms, history=History.of(past))])
            signals = len(one.unknown_candidates) / 6, one.scores.item(0), one.rates, one.mixing
            observed.append((one.route, len(past), one.idle_days, *signals, at_ms))
        past.append((at_ms, row["item_id"], ""))
    return observed


@pytest.fixture(scope="module")
def usual(model):
    return visits(model)


@pytest.fixture
def watch(model, tmp_path, monkeypatch):
    """Sends one window of requests, split between two workers, and returns the report."""
    clock, random = SimpleNamespace(now=float(END)), np.random.default_rng(0)
    monkeypatch.setattr(window, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(drift, "now_ms", lambda: int(clock.now * 1000))
    files = TallyFile(tmp_path), TallyFile(tmp_path)
    first, second = (VersionMonitor(file, "v1", model.card, RULE.window_s) for file in files)

    def one_window(traffic, requests=1500, newest_event_s=None, rule=RULE):
        clock.now += RULE.window_s
        for number in random.integers(len(traffic), size=requests).tolist():
            # Each worker alone sees a lopsided sample.
            (first if traffic[number][2] < 3 else second).observe(*traffic[number], True)
        first.flush(), second.flush()
        newest_ms = int((newest_event_s or clock.now) * 1000)
        return drift_report(first, FeedState(newest_ms, np.ones(RATES), newest_ms), rule)

    one_window.clock = clock
    yield one_window
    for file in files:
        file.close()


def test_no_alarm_in_200_unshifted_windows(watch, usual):
    reports = [watch(usual) for _ in range(200)]
    assert {report.status for report in reports} == {"ok"}
    assert any(one.signal == "lambda" and one.route == "sparse" and one.psi for one in reports[-1].signals)


@pytest.mark.parametrize(("requests", "status"), [(10, "too_few_samples"), (1000, "ok"), (1_000_000, "ok")])
def test_the_verdict_does_not_depend_on_the_samples_size(watch, usual, requests, status):
    assert watch(usual, requests).status == status


def test_a_change_of_rhythm_alarms_within_one_window_and_then_passes(watch, usual, model):
    watch(usual)
    report = watch(visits(model, gap_days=0.75))
    assert {"idle_days", "lambda", "alpha"} <= set(report.moved)
    assert "retrain" in report.advice[0]
    assert watch(usual).status == "ok"


def test_a_catalogue_that_is_a_third_new_alarms_within_one_window(watch, usual, model):
    watch(usual)
    assert watch(visits(model, new_items=1 / 3, users=3000)).moved == ["unknown_items"]


def test_drift_stays_quiet_when_traffic_moves_to_recommendations(watch, usual):
    lists = [(*visit[:3], None, None, *visit[5:]) for visit in usual]
    for traffic in (usual, usual + lists, lists):
        report = watch(traffic)
        assert report.status == "ok"
    assert {one.signal for one in report.signals if one.samples} == {"route", "idle_days", "lambda", "alpha"}


def test_a_stalled_feed_alarms_within_one_window(watch, usual, model):
    # This shop has some hundreds of events a day, so its window must be longer than its usual silences.
    rule = Rule(window_s=DAY / 2, min_samples=300, threshold=0.25, replays=False)
    assert model.card.reference.longest_silence_ms < DAY_MS / 4
    stalled_at = watch.clock.now
    assert watch(usual, newest_event_s=stalled_at, rule=rule).status == "ok"
    watch.clock.now = stalled_at + rule.window_s - RULE.window_s
    assert watch(usual, newest_event_s=stalled_at, rule=rule).moved == ["feed"]


def samples(service):
    return next(one["samples"] for one in service.get("/v1/drift")["signals"] if one["signal"] == "route")


@pytest.mark.parametrize("replays", [False, True])
def test_only_live_requests_enter_the_window(own, replays):
    with RunningService(**own, drift_replays=replays) as service:
        service.score(probe=True), service.score(probe=True, at=time.time())
        service.score(history=[event(None, "i1")])
        assert samples(service) == 0
        service.score(at=time.time()), service.score()
        assert samples(service) == 1 + replays


def test_lists_count_as_visits_and_each_version_has_its_drift(own):
    marsrank("models", "canary", "v2", "--share", 1, **own)
    with RunningService(**own, drift_min_samples=20) as service:
        service.post_events([event(f"fan{number}", "brand new") for number in range(50)])
        for number in range(30):
            service.recommend(f"new{number}")
            service.request("POST", "/v1/similar", {"items": ["i1"]})
        report = service.get("/v1/drift?version=v2")
        assert {one["signal"]: one["samples"] for one in report["signals"] if one["samples"]} == {"route": 30}
        assert [(one["model_version"], one["role"], one["status"]) for one in report["versions"]] == [
            ("v1", "active", "too_few_samples"),
            ("v2", "canary", "drifted"),
        ]


def test_drift_over_http_is_summed_over_workers(own):
    with RunningService(**own, workers=2, drift_min_samples=60) as service:
        for number in range(60):
            service.reconnect()
            service.score(f"u{number}", ["brand new"])
        wait_until(lambda: samples(service) == 60, "both workers' counts")
        assert "unknown_items" in service.get("/v1/drift")["moved"]
        assert service.metric("marsrank_drift_alarm") == 1
        assert service.metric("marsrank_drift_psi", signal="unknown_items") > 1
