"""Admission learns what each shape of request costs. The clock is the test's own."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from marsrank.monitoring.monitor import Monitor
from marsrank.questions import to_json
from marsrank.ranker.requests.query import decoder_of, to_query
from marsrank.server import batching
from marsrank.server.admission import AdmissionControl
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


def test_a_first_burst_of_answers_that_are_slow_to_encode_leaves_the_loop_its_turns(shop, tmp_path, monkeypatch):
    ranker, admission = load_ranker(shop.models / "v1"), AdmissionControl(1000)
    finished, overloaded = [], []
    monkeypatch.setattr(batching, "time", SimpleNamespace(thread_time=lambda: 0.05 * sum(finished)))

    def finish(jobs, _):
        finished.append(len(jobs))
        overloaded.append(admission.overloaded)

    async def burst(monitor):
        jobs = [Job(ranker, query := similar(fields=["category"]), admission.work_of(query)) for _ in range(100)]
        for job in jobs:
            admission.admit(job.work)
        Batcher(admission, monitor, finish, lambda _, error: pytest.fail(repr(error))).add(jobs)
        while admission.in_flight:
            await asyncio.sleep(0)

    with closing(Monitor(tmp_path, 60)) as monitor:
        asyncio.run(burst(monitor))
    assert finished == [1] * 100
    assert overloaded[1] and not admission.overloaded
