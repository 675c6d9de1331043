"""One behaviour on every backend: the trend, links, skips and items, through the change log and its snapshots."""

import asyncio
import logging

import pytest

from marsrank.events import DAY_MS, now_ms
from marsrank.ranker.catalog import links
from marsrank.store.catalog import chunks, compaction, follower, item_writer, own_writes, snapshots
from marsrank.store.errors import CatalogLost, StoreError, Unreachable
from marsrank.store.keys import CHANGES
from tests.store.samples import (
    T0,
    PlainStore,
    as_trained,
    assert_same_counts,
    assert_trend,
    catalog_of,
    compact,
    counted,
    counts_of,
    events,
    eventually,
    following,
    random_log,
    rows_of,
    stored,
)


async def test_a_worker_sees_its_own_writes_at_once_and_follows_the_others(worker):
    writer, reader, log, skips = worker(), worker(), random_log(0), events(4)
    await writer.refresh()
    async with following(reader):
        await writer.add_events(log, {"v": skips})
        await writer.set_items(["a"], [{"category": "x"}])
        assert_same_counts(
            await catalog_of(writer) if writer.keys.is_sharded else writer.catalog, as_trained(log, skips)
        )
        assert writer.catalog.items.get("a") == {"category": "x"}
        await eventually(lambda: "a" in reader.catalog.items.rows and reader.catalog.skips.newest_ms)
        await eventually(lambda: reader.catalog.trend.totals[-1] > writer.catalog.trend.totals[-1] - 1e-6)
    assert_same_counts(reader.catalog, as_trained(log, skips))


async def test_a_busy_worker_leaves_counting_to_the_next_read(own_redis, open_store, monkeypatch):
    for name, value in {"WRITES_IN_A_ROW": 2, "ONE_MORE_EVERY_S": 1000}.items():
        monkeypatch.setattr(own_writes, name, value)
    monkeypatch.setattr("marsrank.store.store._CATCH_UP_WAIT_S", 10)
    await (store := open_store()).refresh()
    for number in range(5):
        await store.add_events({"u": events(1, number)})
    assert store.catalog.trend.totals[-1] == 2 and store.own_writes.read_waits()
    await store.catch_up_for_read()
    assert store.catalog.trend.totals[-1] == 5 and not store.own_writes.read_waits()
    await store.add_events({"u": events(1, 5)})
    assert store.own_writes.read_waits()
    assert (await stored(store, "u"), await counted(store)) == (events(6), 6)


async def test_a_read_among_other_requests_waits_for_counting_only_now_and_then(own_redis, open_store, monkeypatch):
    for name, value in {"WRITES_IN_A_ROW": 1, "ONE_MORE_EVERY_S": 1000, "BUSY_READ_WAITS_EVERY_S": 1000}.items():
        monkeypatch.setattr(own_writes, name, value)
    await (store := open_store()).refresh()
    for number in range(2):
        await store.add_events({"u": events(1, number)})
    assert store.own_writes.read_waits(is_alone=False) and store.own_writes.read_waits(is_alone=False)
    await store.catch_up_for_read()
    await store.add_events({"u": events(1, 2)})
    assert not store.own_writes.read_waits(is_alone=False)
    assert store.own_writes.read_waits(is_alone=True)


async def test_a_process_that_only_writes_keeps_no_catalogue(worker):
    async with PlainStore(worker.url, worker.namespace) as store:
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
    await one.refresh()
    await one.replica.follower.add_model_items(["only in a model"])
    await compact(one)
    for store in one, other, worker():
        found = [await store.get_item(item) for item in ("a", "b", "c", "bare")]
        assert found == [{"price": 1, "tags": ["x", 2], "in_stock": False}, {"available": False}, None, {}]
        items = store.catalog.items
        assert items.listed[items.find(["a", "b", "c"])].tolist() == [True, False, False]
        assert ("only in a model" in items.rows) == (store is one)


async def test_writers_share_one_limit_on_attribute_names(worker, monkeypatch):
    monkeypatch.setattr(item_writer, "MOST_ATTRIBUTES", 2)
    await worker().set_items(["a"], [{"x": 1, "y": 1}])
    store = worker()
    await store.set_items(["a"], [{"X": 2}])
    with pytest.raises(item_writer.TooManyAttributes):
        await store.set_items(["a"], [{"x": 3, "z": 1}])
    assert await store.get_item("a") == {"x": 2, "y": 1}


async def test_a_write_whose_answer_is_lost_counts_once(worker, monkeypatch):
    store = worker()
    await store.open()
    commit = store.backend.commit

    async def lose_the_answer(writes):
        await commit(writes)
        return {write.key: Unreachable("lost") for write in writes}

    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(store.backend, "commit", lose_the_answer)
        await store.add_events({"u": events(2)})
    assert await counted(store) == 2
    assert await store.add_events({"u": events(3)}) == 1
    assert await counted(store) == 3


async def test_compaction_bounds_the_log_and_changes_no_state(worker, monkeypatch):
    monkeypatch.setattr(compaction, "COMPACT_FROM_BYTES", 10_000)
    monkeypatch.setattr(compaction, "TRIM_WAIT_S", 0)
    monkeypatch.setattr(chunks, "LINK_SLOTS_IN_CHUNK", 2560)
    writer, live, asleep, whole = worker(), worker(), worker(), {}
    await writer.set_items(["described"], [{"n": 1}])
    await writer.add_events({}, {"v": events(3)})
    await asleep.refresh()
    first = await catalog_of(live)
    for number in range(14):
        log = {f"{user}-{number}": history for user, history in random_log(number, users=100).items()}
        await writer.add_events(log)
        whole |= log
        await writer.refresh()
        await writer.replica.compact()
        await live.refresh()
        await compact(writer)
    assert live.catalog is first  # a worker that keeps up loads nothing
    kept = [entry for log in writer.keys.logs(CHANGES) for entry in await writer.backend.entries(log, 0)]
    written = sum(position for position, _ in writer.replica.follower.cursors.values())
    assert sum(len(entry.body) for entry in kept) < 2 * compaction.COMPACT_FROM_BYTES < written / 3
    for store in live, asleep, worker():
        assert_same_counts(await catalog_of(store), as_trained(whole, events(3)))
        assert store.catalog.items.get("described") == {"n": 1}
        assert store.replica.flushes == 0


async def test_links_keep_their_counts_while_the_table_grows_and_narrows(worker, monkeypatch):
    monkeypatch.setattr(links, "SLOT_BUDGET", 1 << 19)
    store, log = worker(), random_log(2, items=8)
    await store.refresh()
    posts = [store.add_events({user: history}) for user, history in log.items()]
    rows, *_ = await asyncio.gather(
        store.replica.follower.add_model_items([f"new{number}" for number in range(9000)]), *posts
    )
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
        await store.refresh()
        return await write(*arguments)

    monkeypatch.setattr(store.snapshots, "write", write_later)
    await compact(store)
    restarted = worker()
    await restarted.refresh()
    assert_same_counts(restarted.catalog, as_trained(log | {"late": log["u0"]}))


async def test_workers_that_write_and_compact_at_once_agree(worker, eager_compaction):
    async def work(store, user):
        for step in range(15):
            await store.add_events({user: events(1, step)})
            await compact(store)

    stores = [worker() for _ in range(4)]
    await asyncio.gather(*(work(store, f"u{number}") for number, store in enumerate(stores)))
    for store in *stores, worker():
        assert_trend(await catalog_of(store), events(15) * 4)
        assert_same_counts(await catalog_of(store), as_trained(dict.fromkeys("abcd", events(15))))


async def test_a_compaction_cut_short_harms_nothing_and_is_cleared_away(worker, eager_compaction, monkeypatch):
    store = worker()
    await store.add_events({"u": events(50)})
    commit, written = store.backend.commit, []

    async def die_at_the_second_chunk(writes):
        if written:
            raise Unreachable("died")
        written.extend(write.key for write in writes if b":snapshot:" in write.key)
        return await commit(writes)

    monkeypatch.setattr(store.backend, "commit", die_at_the_second_chunk)
    with pytest.raises(Unreachable):
        await compact(store)
    successor = worker()
    assert await counted(successor) == 50
    monkeypatch.setattr(snapshots, "now_ms", lambda: 2**60)
    await compact(successor)
    assert await successor.backend.read(written) == [None]
    assert await counted(worker()) == 50


@pytest.mark.fault
@pytest.mark.parametrize(("lost", "left"), [(":changes", 3), (":snapshot", 2), (":head", 2), ("{catalog}", 0)])
async def test_a_lost_catalogue_is_an_outage_until_an_import(
    own_redis, open_store, eager_compaction, run_import, lost, left, record_property
):
    """Part of the catalogue's keys are removed from Redis"""
    store = open_store()
    await store.add_events({"u": events(3)})
    await store.delete_item("recalled")
    await compact(store)
    await store.add_events({"u": events(2, 3)})
    own_redis.command("DEL", *own_redis.command("KEYS", f"*{lost}*"))
    # A running worker that can still follow the log has a whole catalogue.
    workers = [open_store(), store] if lost in (":changes", "{catalog}") else [open_store()]
    for one in workers:
        with pytest.raises(CatalogLost):
            await one.refresh()
        assert not one.replica.is_loaded and "marsrank import" in str(one.not_reached())
        assert await stored(one, "u") == events(5)
    await run_import(rows_of({"u": events(1, 9)}))
    assert [await counted(one) for one in (*workers, store)] == [left + 1] * (len(workers) + 1)
    record_property("outcome", "lists are refused until an import, and histories are still read")


async def test_the_loss_of_a_small_store_that_hides_an_item_is_noticed(own_redis, open_store):
    store = open_store()
    await store.delete_item("recalled")
    await compact(store)
    own_redis.command("DEL", *own_redis.command("KEYS", "*{catalog}*"))
    with pytest.raises(CatalogLost):
        await open_store().refresh()


async def test_the_start_stops_where_redis_may_evict_the_catalogue(own_redis, open_store):
    own_redis.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(StoreError, match="maxmemory-policy allkeys-lru"):
        await open_store().open()
    own_redis.command("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    await open_store().open()


async def test_the_start_asks_each_node_of_a_cluster_whether_it_evicts(shared_cluster, open_store):
    for node in shared_cluster.nodes:
        node.command("CONFIG", "SET", "maxmemory-policy", "allkeys-random")
        try:
            with pytest.raises(StoreError, match="allkeys-random"):
                await open_store(shared_cluster.url).open()
        finally:
            node.command("CONFIG", "SET", "maxmemory-policy", "noeviction")


@pytest.mark.fault
async def test_a_flushed_redis_is_reported_once_and_leaves_nothing_stale(
    own_redis, open_store, caplog, record_property
):
    """Redis is flushed"""
    store, other = open_store(), open_store()
    await store.add_events({"u": events(30)})
    await store.set_items(["a"], [{"price": 1}])
    await store.refresh()
    await other.refresh()
    own_redis.command("FLUSHALL")
    await store.add_events({"v": events(1)})
    for one in store, other:
        assert [await counted(one), await counted(one), one.replica.flushes] == [1, 1, 1]
        assert not one.catalog.items.get("a") and not one.catalog.links.table.neighbours.any()
    errors = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert len(errors) == 2 and "had 30 events, and now has 1" in errors[0]
    record_property("outcome", "each worker logs one error and counts one flush")


@pytest.mark.fault
async def test_the_trend_and_links_recover_once_a_clock_is_mended(worker, monkeypatch, record_property):
    """An event arrives while the clock is 30 days ahead"""
    store, now = worker(), now_ms()
    with monkeypatch.context() as patch:
        patch.setattr(follower, "now_ms", lambda: now + 30 * DAY_MS)
        await store.refresh()
        await store.add_events({"early": [(now + 30 * DAY_MS, "a", "")]})
        assert (await catalog_of(store)).trend.newest_ms > now + DAY_MS
    clock_ms = store.backend.clock_ms

    async def slow_clock_ms(key):
        """The shards' logs are read meanwhile, and must not be counted against the wrong time."""
        await asyncio.sleep(0.2)
        return await clock_ms(key)

    monkeypatch.setattr(store.backend, "clock_ms", slow_clock_ms)
    await store.add_events({f"u{n}": [(now - 2, "b", ""), (now - 1, "c", "")] for n in range(5)})
    await store.add_events({"early": [(now, "b", "")]})
    for one in store, worker():
        await one.refresh()
        found = counts_of(one.catalog, ["a", "b", "c"])
        assert found["newest"] + T0 <= now_ms()
        assert found["trend"][:, 0] == pytest.approx([1, 6, 5], rel=0.01)
        assert found["links"][1, 2] == pytest.approx([5, 5, 5], rel=0.01)
    record_property("outcome", "the first event after the clock is mended counts in full")


async def test_a_snapshot_keeps_the_name_of_an_attribute_that_no_item_has_any_more(worker, eager_compaction):
    store = worker()
    await store.set_items(["a"], [{"recalled": True}])
    await store.delete_item("a")
    await compact(store)
    successor = worker()
    await successor.refresh()
    assert successor.replica.follower.snapshot.chunks and list(successor.catalog.items.columns) == ["recalled"]
