"""One behaviour on every backend: the trend and item attributes, through the change log and its snapshots."""

import asyncio

import pytest

from marsrank.store import follower
from marsrank.store.errors import Unreachable
from tests.store.samples import assert_trend, attributes, counted, events, eventually, following


@pytest.fixture
def eager_compaction(monkeypatch):
    monkeypatch.setattr(follower, "COMPACT_FROM_BYTES", 0)


async def test_a_worker_sees_its_own_writes_at_once_and_follows_the_others(worker):
    writer, reader = worker(), worker()
    async with following(reader):
        await writer.add_events({"u": events(3)})
        await writer.set_items({"a": '{"category":"x"}'})
        assert_trend(writer.catalog, events(3))
        assert attributes(writer.catalog, "a") == '{"category":"x"}'
        await eventually(lambda: "a" in reader.catalog.rows)
    assert_trend(reader.catalog, events(3))


async def test_the_last_attributes_win_and_watchers_hear_only_of_changes(worker):
    one, other, heard = worker(), worker(), []
    one.catalog.watchers.append(lambda rows: heard.append([one.catalog.ids[row] for row in rows]))
    await one.set_items({"a": '{"n":1}', "b": '{"n":1}'})
    await other.set_items({"a": '{"n":2}', "b": '{"n":1}'})
    await one.refresh()
    assert heard == [["a", "b"], ["a"]]
    assert attributes(one.catalog, "a") == attributes(other.catalog, "a") == '{"n":2}'


async def test_an_append_whose_answer_is_lost_counts_once(worker, monkeypatch):
    store = worker()
    append = store._backend.append

    async def lose_the_answer(*arguments):
        await append(*arguments)
        raise Unreachable("lost")

    with monkeypatch.context() as patch:
        patch.setattr(store._backend, "append", lose_the_answer)
        await store.add_events({"u": events(2)})
        await store.add_events({"u": events(2, 2)})
    assert await counted(store) == await counted(worker()) == 4


async def test_a_swap_whose_answer_is_lost_counts_once(worker, monkeypatch):
    store = worker()
    swap = store._backend.swap

    async def lose_the_answer(changes, lifetime_ms):
        monkeypatch.undo()
        await swap(changes, lifetime_ms)
        return dict.fromkeys(changes, Unreachable("lost"))

    monkeypatch.setattr(store._backend, "swap", lose_the_answer)
    assert await store.add_events({"u": events(2)}) == await counted(store) == 2


async def test_compaction_bounds_the_log_and_changes_no_state(worker):
    writer, live, asleep, log = worker(), worker(), worker(), []
    await writer.set_items({"described": '{"n":1}'})
    await asleep.refresh()
    await live.refresh()
    rows_before = dict(asleep.catalog.rows)
    live.follower._reload = None  # a worker that keeps up never reloads
    for number in range(14):
        await writer.add_events({f"u{number}": events(5000)})
        log += events(5000)
        await writer.follower.compact()
        await live.refresh()
    first_kept = (await writer._backend.entries(writer.keys.log, 0))[0]
    assert writer.follower._cursor[0] - first_kept.position < 3 * follower.COMPACT_FROM_BYTES < 14 * 5000 * 60
    restarted = worker()
    for store in live, asleep, restarted:
        assert await counted(store) == len(log)
        assert attributes(store.catalog, "described") == '{"n":1}'
    assert rows_before.items() <= asleep.catalog.rows.items()
    assert_trend(restarted.catalog, log)


async def test_workers_that_write_and_compact_at_once_agree(worker, eager_compaction):
    async def work(store, user):
        for step in range(15):
            await store.add_events({user: events(1, step)})
            await store.follower.compact()

    stores = [worker() for _ in range(4)]
    await asyncio.gather(*(work(store, f"u{number}") for number, store in enumerate(stores)))
    for store in *stores, worker():
        await store.refresh()
        assert_trend(store.catalog, events(15) * 4)


async def test_a_compaction_cut_short_harms_nothing_and_is_cleared_away(worker, eager_compaction, monkeypatch):
    store = worker()
    await store.add_events({"u": events(5000)})
    put, written = store._snapshots._put, []

    async def die_at_the_second_chunk(key, *rest):
        if len(written) == 2:
            raise Unreachable("died")
        written.append(key)
        return await put(key, *rest)

    monkeypatch.setattr(store._snapshots, "_put", die_at_the_second_chunk)
    with pytest.raises(Unreachable):
        await store.follower.compact()
    successor = worker()
    assert await counted(successor) == 5000
    monkeypatch.setattr(follower, "now_ms", lambda: 2**60)
    await successor.follower.compact()
    assert await successor._backend.read(written[1:]) == [None]
    assert await counted(worker()) == 5000


@pytest.mark.parametrize(("lost", "left"), [("log", 3), ("snapshot", 2)])
async def test_keys_that_were_evicted_cost_only_their_own_counts(own_redis, open_store, eager_compaction, lost, left):
    store = open_store()
    await store.add_events({"u": events(3)})
    await store.follower.compact()
    await store.add_events({"u": events(2, 3)})
    own_redis.command("DEL", *own_redis.command("KEYS", f"*:{lost}*"))
    successor = open_store()
    assert await counted(successor) == left
    await successor.add_events({"u": events(1, 9)})
    await successor.follower.compact()
    assert await counted(successor) == await counted(open_store()) == left + 1
