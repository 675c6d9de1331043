"""Requests that share a run of a graph get the answers that each would get alone."""

import asyncio
import random
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson
import pytest

from loadtest.client import all_at_once, encode
from marsrank.events import DAY_MS
from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.ranker import BATCH_ROWS, BATCH_USERS, MOST_PADDING
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import BadRequestError, ListRequest
from marsrank.ranker.requests.query import MESSAGES, Query
from marsrank.server.admission import AdmissionControl, Price, Work
from marsrank.server.batching import Batcher, Job
from marsrank.versions.loading import load_ranker
from marsrank_train.generated.shop import GeneratedLog
from tests.running import RunningService
from tests.shops import END, generate, publish

NOW_MS = END * 1000
FEATURES = {"item": {"price": "numeric"}, "user": {"group": "categorical"}, "context": {"hour": "numeric"}}


@pytest.fixture(scope="module")
def rankers(tmp_path_factory):
    """One with actions and every kind of declared feature, and one with neither."""
    plain, folder = generate(users=150, items=48, days=200, gap_days=1), tmp_path_factory.mktemp("batching")
    events = [
        row | {"action": ("view", "buy")[n % 3 == 0], "hour": n % 24, "price": n % 7}
        for n, row in enumerate(plain.events)
    ]
    quick = {"epochs": 1, "final_epochs": 0}
    rich = {"sparse_model": "din+mars", "dense_model": "sasrec+mars", "features": FEATURES}
    versions = publish(GeneratedLog(events, plain.items), folder, **quick, **rich), publish(plain, folder, **quick)
    return [load_ranker(version) for version in versions]


def any_query(chance, events=(0, 1, 2, 7, 19, 20, 49, 80), candidates=(1, 2, 20, 90, 300, 600), kinds=("score",)):
    def item():
        return f"i{chance.randrange(48)}" if chance.random() < 0.9 else f"new{chance.randrange(3)}"

    now_ms, items = NOW_MS + chance.randrange(9 * DAY_MS), [item() for _ in range(chance.choice(candidates))]
    query = Query(
        None,
        items,
        now_ms,
        chance.choice([None, [{"price": chance.randrange(7)} for _ in items]]),
        chance.choice([None, {"group": "slow"}, {"group": "quick"}]),
        chance.choice([None, {"hour": chance.randrange(24)}]),
    )
    past = [
        (now_ms - chance.randrange(99 * DAY_MS), item(), chance.choice(["view", "buy"]))
        for _ in range(chance.choice(events))
    ]
    query.history = History.of(past)
    query.kind = chance.choice(kinds)
    if query.kind != "score":
        query.top_k, query.rules = chance.choice([1, 10, 30]), ListRequest(exclude=[item()])
    if query.kind in ("recommend", "similar"):
        query.items, query.item_features = items[: 3 * (query.kind == "similar")], None
    return query


def together(pairs, still_reading=0):
    """Each query's result or error, by its place, in the order in which they were finished."""

    async def run():
        admission, ended = AdmissionControl(1000), asyncio.Queue()
        jobs = [Job(ranker, query, admission.work_of(query)) for ranker, query in pairs]
        places = {id(job): place for place, job in enumerate(jobs)}

        def end(job, outcome):
            ended.put_nowait((places[id(job)], outcome))

        batcher = Batcher(admission, monitor, lambda *done: list(map(end, *done)), end)
        for work in [job.work for job in jobs] + [Work(Price(), 1)] * still_reading:
            admission.admit(work)
        batcher.add(jobs)
        outcomes = dict([await asyncio.wait_for(ended.get(), 60) for _ in jobs])
        assert admission.in_flight == still_reading
        return outcomes

    with tempfile.TemporaryDirectory() as folder, closing(Monitor(Path(folder), 60)) as monitor:
        return asyncio.run(run())


def assert_as_alone(job, shared):
    ranker, query = job
    [alone] = ranker.answer([query])
    for name in ("scores", "rates", "mixing"):
        if (expected := getattr(alone, name)) is None:
            assert getattr(shared, name) is None
        else:
            np.testing.assert_allclose(getattr(shared, name), expected, rtol=1e-4, strict=True)
    for name in ("route", "events_read", "idle_days", "missing_features"):
        assert getattr(shared, name) == getattr(alone, name)
    if query.kind != "score":
        assert len(set(shared.items)) == len(shared.items) <= query.top_k
        assert query.rules.exclude[0] not in shared.items
        return
    read = query.history.items[::-1][: ranker.model.vocabulary.model_events] + query.items
    assert shared.unknown_items == list(dict.fromkeys(item for item in read if item.startswith("new")))
    assert shared.unknown_candidates == [item for item in query.items if item.startswith("new")]
    journalled = shared.served_inputs(everything := np.arange(len(query.items)))
    for name, array in alone.served_inputs(everything).items():
        np.testing.assert_allclose(journalled[name], array, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("seed", range(5))
def test_requests_of_every_kind_size_route_and_version_score_as_they_do_alone(rankers, seed):
    chance = random.Random(seed)
    jobs = [(chance.choice(rankers), any_query(chance, kinds=list(MESSAGES))) for _ in range(80)]
    runs = sum(ranker.runs for ranker in rankers)
    results = together(jobs)
    assert sum(ranker.runs for ranker in rankers) - runs < 50
    for place, job in enumerate(jobs):
        assert_as_alone(job, results[place])


def test_the_warm_routes_share_a_run_only_if_they_have_one_model(rankers):
    queries = [any_query(random.Random(0), events=[count], candidates=[20]) for count in (2, 80)]
    for ranker, runs in zip(rankers, (2, 1), strict=True):
        before = ranker.runs
        assert [result.route for result in ranker.answer(queries)] == ["sparse", "dense"]
        assert ranker.runs - before == runs


def test_a_run_is_bounded_and_a_small_request_is_not_padded_to_a_large_one(rankers, monkeypatch):
    chance, ranker, batches = random.Random(0), rankers[1], []
    encode_users = ranker.model.encode
    monkeypatch.setattr(
        ranker.model, "encode", lambda route, batch: batches.append(batch) or encode_users(route, batch)
    )
    ranker.answer([any_query(chance, events=[50], candidates=[3, 500, 2500]) for _ in range(200)])
    assert 2 < len(batches) < 40
    for batch in batches:
        assert len(batch.queries) <= BATCH_USERS
        assert batch.item_rows.size <= BATCH_ROWS
        assert batch.item_rows.shape[1] <= min(len(query.items) for query in batch.queries) + MOST_PADDING


def test_small_requests_pass_a_large_one(rankers):
    jobs = [(rankers[1], Query(None, ["i1"] * candidates, NOW_MS)) for candidates in (5000, *[20] * 8)]
    assert list(together(jobs)) == [*range(1, 9), 0]


def test_a_bad_request_fails_alone(rankers):
    chance = random.Random(0)
    jobs = [(rankers[0], any_query(chance, events=[3, 7], candidates=[20])) for _ in range(6)]
    jobs[1][1].context = {"hour": "noon"}
    results = together(jobs)
    assert isinstance(results[1], BadRequestError) and results[1].field == "context.hour"
    for number in (0, 2, 3, 4, 5):
        assert_as_alone(jobs[number], results[number])


def test_a_request_whose_history_never_comes_holds_up_no_other(rankers):
    job = rankers[1], any_query(random.Random(0), candidates=[20])
    assert_as_alone(job, together([job], still_reading=1)[0])


def test_an_unknown_candidate_is_a_repeat_only_of_itself(rankers):
    history = History.of([(NOW_MS - DAY_MS, "new0", "")])
    [result] = rankers[1].answer([Query(None, ["new0", "new1", "new2"], NOW_MS, history=history)])
    repeated, other, another = result.scores
    assert other == pytest.approx(another, rel=1e-5, abs=0)
    assert repeated != pytest.approx(other, rel=1e-3, abs=0)


@pytest.fixture(params=["redis", "sqlite"])
def on_each_store(request, own):
    if request.param == "redis":
        yield request.getfixturevalue("service")
    else:
        with RunningService(**own) as running:
            yield running


def test_a_burst_shares_runs_and_each_caller_gets_their_own_scores(on_each_store):
    service = on_each_store
    bodies = [{"user_id": f"u{n}", "items": [f"i{k}" for k in range(n % 9 + 1)], "at": END * 2} for n in range(200)]
    runs, seconds = (service.metric(f"marsrank_graph_{name}_total") for name in ("runs", "cpu_seconds"))
    replies = asyncio.run(all_at_once(service.port, [encode("/v1/score", body) for body in bodies]))
    assert 0 < service.metric("marsrank_graph_runs_total") - runs < len(bodies)
    assert service.metric("marsrank_graph_cpu_seconds_total") > seconds
    for body, reply in zip(bodies, replies, strict=True):
        assert orjson.loads(reply.body)["scores"] == pytest.approx(service.score(**body)["scores"], abs=1e-5)
