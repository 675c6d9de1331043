"""One behaviour on every backend: the trend, links, skips and items, through the change log and its snapshots."""

import asyncio
import logging

import pytest

from marsrank.events import DAY_MS, now_ms
from marsrank.ranker.catalog import links
from marsrank.store import changes, follower, merge, publisher, snapshots, tables
from marsrank.store.errors import Unreachable
from marsrank.store.store import Store
from tests.store.samples import (
    T0,
    as_trained,
    assert_same_counts,
    assert_trend,
    counted,
    counts_of,
    events,
    eventually,
    following,
    random_log,
)


async def test_a_worker_sees_its_own_writes_at_once_and_follows_the_others(worker):
    writer, reader, log, skips = worker(), worker(), random_log(0), events(4)
    async with following(reader):
        await writer.add_events(log, {"v": skips})
        await writer.set_items(["a"], [{"category": "x"}])
        assert_same_counts(writer.catalog, as_trained(log, skips))
        assert writer.catalog.items.get("a") == {"category": "x"}
        await eventually(lambda: "a" in reader.catalog.items.rows)
    assert_same_counts(reader.catalog, as_trained(log, skips))


async def test_a_process_that_only_writes_keeps_no_catalogue(worker):
    async with Store(worker.url, worker.namespace) as store:
        await store.add_events({"u": events(3)})
        await store.set_items(["a"], [{"price": 1}])
        assert not store.catalog.items.rows
    assert await counted(worker()) == 3


async def test_a_probe_writes_histories_and_counts_nothing(worker):
    store = worker()
    assert await store.add_events({"u": events(3)}, {"u": events(2, 5)}, probe=True) == 3
    history = await store.history("u", skips=True)
    assert (history.events(), history.skipped.events()) == (events(3), events(2, 5))
    assert await counted(store) == 0 and not store.catalog.items.rows


async def test_item_changes_merge_in_the_order_of_the_log_and_outlast_a_snapshot(worker, eager_compaction):
    one, other = worker(), worker()
    await one.set_items(["a", "b", "c", "bare"], [{"Price": 1, "tags": ["x", 2]}, {"price": 1}, {"price": 1}, {}])
    await other.set_items(["a", "b"], [{"in_stock": False}, {"price": None, "available": False}])
    await one.delete_item("c")
    await one.add_items(["only in a model"])
    await one.follower.compact()
    for store in one, other, worker():
        found = [await store.get_item(item) for item in ("a", "b", "c", "bare")]
        assert found == [{"price": 1, "tags": ["x", 2], "in_stock": False}, {"available": False}, None, {}]
        items = store.catalog.items
        assert items.listed[items.find(["a", "b", "c"])].tolist() == [True, False, False]
        assert ("only in a model" in items.rows) == (store is one)


async def test_writers_share_one_limit_on_attribute_names(worker, monkeypatch):
    monkeypatch.setattr(publisher, "MOST_ATTRIBUTES", 2)
    await worker().set_items(["a"], [{"x": 1, "y": 1}])
    store = worker()
    await store.set_items(["a"], [{"X": 2}])
    with pytest.raises(publisher.TooManyAttributes):
        await store.set_items(["a"], [{"x": 3, "z": 1}])
    assert await store.get_item("a") == {"x": 2, "y": 1}


async def test_an_append_whose_answer_is_lost_counts_once(worker, monkeypatch):
    store = worker()
    append = store.backend.append

    async def lose_the_answer(*arguments):
        await append(*arguments)
        raise Unreachable("lost")

    with monkeypatch.context() as patch:
        patch.setattr(store.backend, "append", lose_the_answer)
        await store.add_events({"u": events(2)})
        await store.add_events({"u": events(2, 2)})
    assert await counted(store) == await counted(worker()) == 4


async def test_a_swap_whose_answer_is_lost_counts_once(worker, monkeypatch):
    store = worker()
    swap = store.backend.swap

    async def lose_the_answer(changes, lifetime_ms):
        monkeypatch.undo()
        await swap(changes, lifetime_ms)
        return dict.fromkeys(changes, Unreachable("lost"))

    monkeypatch.setattr(store.backend, "swap", lose_the_answer)
    assert await store.add_events({"u": events(2)}) == await counted(store) == 2


async def test_compaction_bounds_the_log_and_changes_no_state(worker, monkeypatch):
    monkeypatch.setattr(follower, "COMPACT_FROM_BYTES", 30_000)
    monkeypatch.setattr(tables, "LINK_SLOTS_IN_CHUNK", 2560)
    writer, live, asleep, whole = worker(), worker(), worker(), {}
    await writer.set_items(["described"], [{"n": 1}])
    await writer.add_events({}, {"v": events(3)})
    await asleep.add_items(["i20", "i3"])
    await asleep.refresh()
    await live.refresh()
    rows_before = dict(asleep.catalog.items.rows)
    live.follower._reload = None  # a worker that keeps up never reloads
    for number in range(14):
        log = {f"{user}-{number}": history for user, history in random_log(number, users=100).items()}
        await writer.add_events(log)
        whole |= log
        await writer.follower.compact()
        await live.refresh()
    first_kept, end = (await writer.backend.entries(writer.keys.log, 0))[0], writer.follower._cursor[0]
    assert end - first_kept.position < 3 * follower.COMPACT_FROM_BYTES < end
    for store in live, asleep, worker():
        await store.refresh()
        assert_same_counts(store.catalog, as_trained(whole, events(3)))
        assert store.catalog.items.get("described") == {"n": 1}
        assert store.flushes == 0
    assert rows_before.items() <= asleep.catalog.items.rows.items()


async def test_links_keep_their_counts_while_the_table_grows_and_narrows(worker, monkeypatch):
    monkeypatch.setattr(links, "SLOT_BUDGET", 1 << 19)
    store, log = worker(), random_log(2, items=8)
    posts = [store.add_events({user: history}) for user, history in log.items()]
    rows, *_ = await asyncio.gather(store.add_items([f"new{number}" for number in range(9000)]), *posts)
    await store.refresh()
    assert [store.catalog.items.ids[row] for row in rows[[0, -1]]] == ["new0", "new8999"]
    assert store.catalog.links.table.neighbours.shape[1] == links.NARROWEST
    ids = [f"i{number}" for number in range(8)]
    assert counts_of(store.catalog, ids)["links"] == pytest.approx(counts_of(as_trained(log), ids)["links"], abs=1e-4)


async def test_a_snapshot_leaves_out_the_events_that_arrive_while_it_is_written(worker, eager_compaction, monkeypatch):
    store, log = worker(), random_log(1)
    await store.add_events(log)
    write = store.snapshots.write

    async def write_later(*arguments):
        await store.add_events({"late": log["u0"]})
        return await write(*arguments)

    monkeypatch.setattr(store.snapshots, "write", write_later)
    await store.follower.compact()
    restarted = worker()
    await restarted.refresh()
    assert_same_counts(restarted.catalog, as_trained(log | {"late": log["u0"]}))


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
        assert_same_counts(store.catalog, as_trained(dict.fromkeys("abcd", events(15))))


async def test_a_compaction_cut_short_harms_nothing_and_is_cleared_away(worker, eager_compaction, monkeypatch):
    store = worker()
    await store.add_events({"u": events(50)})
    put, written = store.cas.put, []

    async def die_at_the_second_chunk(key, *rest):
        if key != store.keys.head:
            if written:
                raise Unreachable("died")
            written.append(key)
        return await put(key, *rest)

    monkeypatch.setattr(store.cas, "put", die_at_the_second_chunk)
    with pytest.raises(Unreachable):
        await store.follower.compact()
    successor = worker()
    assert await counted(successor) == 50
    monkeypatch.setattr(snapshots, "now_ms", lambda: 2**60)
    await successor.follower.compact()
    assert await successor.backend.read(written) == [None]
    assert await counted(worker()) == 50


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


@pytest.mark.fault
async def test_a_flushed_redis_is_reported_once_and_leaves_nothing_stale(
    own_redis, open_store, caplog, record_property
):
    """Redis is flushed"""
    store, other = open_store(), open_store()
    await store.add_events({"u": events(30)})
    await store.set_items(["a"], [{"price": 1}])
    await other.refresh()
    own_redis.command("FLUSHALL")
    await store.add_events({"v": events(1)})
    for one in store, other:
        assert [await counted(one), await counted(one), one.flushes] == [1, 1, 1]
        assert not one.catalog.items.get("a") and not one.catalog.links.table.neighbours.any()
    errors = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert len(errors) == 2 and "had 30 events, and now has 1" in errors[0]
    record_property("outcome", "each worker logs one error and counts one flush")


@pytest.mark.fault
async def test_the_trend_and_links_recover_once_a_clock_is_mended(worker, monkeypatch, record_property):
    """An event arrives while the clock is 30 days ahead"""
    store, now = worker(), now_ms()
    with monkeypatch.context() as patch:
        for module in changes, merge:
            patch.setattr(module, "now_ms", lambda: now + 30 * DAY_MS)
        await store.add_events({"early": [(now + 30 * DAY_MS, "a", "")]})
    await store.add_events({f"u{n}": [(now - 2, "b", ""), (now - 1, "c", "")] for n in range(5)})
    await store.add_events({"early": [(now, "b", "")]})
    for one in store, worker():
        await one.refresh()
        found = counts_of(one.catalog, ["a", "b", "c"])
        assert found["newest"] + T0 <= now_ms()
        assert found["trend"][:, 0] == pytest.approx([1, 6, 5], rel=0.01)
        assert found["links"][1, 2] == pytest.approx([5, 5, 5], rel=0.01)
    record_property("outcome", "the first event after the clock is mended counts in full")
