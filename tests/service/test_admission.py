"""Admission learns what each shape of request costs. The clock is the test's own."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from marsrank.monitoring.monitor import Monitor
from marsrank.questions import to_json
from marsrank.ranker.requests.query import decoder_of, to_query
from marsrank.server import batching
from marsrank.server.admission import AdmissionControl, Price, Work
from marsrank.server.batching import Batcher, Job
from marsrank.versions.loading import load_ranker

COSTLY = [
    {"top_k": 10_000},
    {"boost": [{"filter": {"price": {"gt": low}}, "factor": 2} for low in range(20)]},
    {"variety": 1},
    {"max_per": {"category": 1}},
    {"because": True},
    {"fields": ["category"]},
    {"explain": True},
]


def similar(**fields):
    return to_query(decoder_of("similar")(to_json({"items": ["i1"], **fields})), 1_767_225_600_000, 1000, 1000)


@pytest.mark.parametrize("fields", COSTLY, ids=lambda fields: next(iter(fields)))
def test_a_costly_rule_fills_the_queue_sooner_and_leaves_other_requests_cheap(fields):
    admission = AdmissionControl(1000)
    for _ in range(50):
        admission.measured([admission.work_of(similar(**fields))], 0.03)
        admission.measured([admission.work_of(similar())], 0.0001)
    while not admission.overloaded:
        admission.admit(admission.work_of(similar(**fields)))
    assert 30 <= admission.in_flight <= 60
    assert admission.work_of(similar()).seconds < 0.001


@pytest.fixture
def burst(shop, tmp_path, monkeypatch):
    """Gives the batcher 100 requests of a new shape at once, whose answers take so long to encode."""
    ranker, admission = load_ranker(shop.models / "v1"), AdmissionControl(1000)
    seen = SimpleNamespace(finished=[], overloaded=[], refused=[], admission=admission)

    def finish(jobs, _):
        seen.finished.append(len(jobs))
        seen.overloaded.append(admission.overloaded)

    async def answer(monitor):
        jobs = [Job(ranker, query := similar(fields=["category"]), admission.work_of(query)) for _ in range(100)]
        for job in jobs:
            admission.admit(job.work)
        Batcher(admission, monitor, finish, lambda _, error: seen.refused.append(error.status)).add(jobs)
        while admission.in_flight:
            await asyncio.sleep(0)

    def run(cpu_s, clock_s):
        def clock(each_s):
            return lambda: each_s * sum(seen.finished)

        monkeypatch.setattr(batching, "time", SimpleNamespace(thread_time=clock(cpu_s), monotonic=clock(clock_s)))
        with closing(Monitor(tmp_path, 60)) as monitor:
            asyncio.run(answer(monitor))
        return seen

    return run


def test_a_first_burst_of_costly_requests_leaves_the_loop_its_turns_and_none_is_answered_late(burst):
    seen = burst(cpu_s=0.05, clock_s=0.05)
    assert set(seen.finished) == {1} and 1.0 <= 0.05 * len(seen.finished) <= 1.25
    assert seen.refused == [503] * (100 - len(seen.finished))
    assert seen.overloaded[1] and not seen.admission.overloaded


def test_a_burst_that_fits_the_queue_is_answered_whole(burst):
    seen = burst(cpu_s=0.008, clock_s=0.008)
    assert sum(seen.finished) == 100 and not any(seen.overloaded)


def test_on_a_part_of_a_core_the_same_burst_is_an_overload_before_its_answers_are_late(burst):
    seen = burst(cpu_s=0.008, clock_s=0.032)
    assert 0.032 * sum(seen.finished[: seen.overloaded.index(True)]) < 0.5
    assert 0.032 * sum(seen.finished) <= 1.25


def test_a_lasting_overload_keeps_the_queue_short_and_is_refused_in_runs(monkeypatch):
    clock, admission, work = SimpleNamespace(monotonic=lambda: 0.0), AdmissionControl(800), Work(Price(0.001), 1)
    monkeypatch.setattr("marsrank.server.admission.time", clock)
    for minute in range(3):
        clock.monotonic = lambda minute=minute: 60.0 * minute
        while not admission.overloaded:
            admission.admit(work)
        assert admission.in_flight == pytest.approx(100 if minute else 800, abs=1)
        while admission.overloaded:
            admission.release([work])
        assert admission.in_flight == pytest.approx(50, abs=1)
