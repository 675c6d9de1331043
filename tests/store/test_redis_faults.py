"""One Redis server that is frozen, killed, full or locked."""

import asyncio
import time

import pytest

from marsrank.store.store import StoreError
from tests.redis_servers import break_disk, fill_memory
from tests.store.samples import (
    assert_trend,
    catalog_of,
    counted,
    events,
    eventually,
    following,
    stored,
)


async def test_a_store_starts_while_redis_is_down_and_recovers_by_itself(own_redis, open_store):
    own_redis.kill()
    store = open_store()
    async with following(store):
        for attempt in store.open(), store.history("u"), store.add_events({"u": events(1)}), store.delete_user("u"):
            with pytest.raises(StoreError, match="is down"):
                await attempt
        own_redis.start()
        await open_store().add_events({"u": events(2)})
        await eventually(lambda: store.catalog.trend.newest_ms)
    assert await stored(store, "u") == events(2)


async def test_after_a_restart_that_lost_everything_the_first_calls_work(own_redis, open_store):
    store = open_store()
    await store.add_events({"u": events(5, 900_000)})
    assert await stored(store, "u")
    await store.refresh()
    own_redis.restart()  # the event loop is held, so the store has not seen its connections close
    assert await stored(store, "u") == []
    await store.add_events({"u": events(9)})
    assert_trend(await catalog_of(store), events(9))


async def test_flushed_scripts_are_no_fault(own_redis, open_store):
    store = open_store()
    await store.add_events({"u": events(1)})
    own_redis.command("SCRIPT", "FLUSH")
    assert await store.add_events({"u": events(2)}) == 1
    assert await counted(store) == 2


async def test_reads_of_a_frozen_redis_fail_by_the_deadline_and_open_no_flood_of_connections(own_redis, open_store):
    store = open_store(deadline_ms=50)
    await store.add_events({f"u{number}": events(1, number) for number in range(8)})
    await eventually(lambda: store.history("u0"))
    own_redis.freeze()
    for number in range(8):
        faults = await asyncio.gather(*(store.history(f"u{number}") for _ in range(50)), return_exceptions=True)
        assert all("no answer within 50 ms" in str(fault) for fault in faults)
    own_redis.thaw()
    with own_redis.client() as client:
        assert client.info()["total_connections_received"] <= 4
    await eventually(lambda: store.history("u0"))
    assert await stored(store, "u7") == events(1, 7)


async def test_time_in_which_the_worker_was_busy_is_not_the_stores_fault(own_redis, open_store):
    async def request():
        history = await store.history("u")
        time.sleep(0.0003)
        return len(history)

    async def hog():
        time.sleep(0.5)

    store = open_store(deadline_ms=200)
    await store.add_events({"u": events(3)})
    assert await asyncio.gather(*(request() for _ in range(1000)), hog()) == [*[3] * 1000, None]


async def test_concurrent_reads_share_one_command(own_redis, open_store):
    store = open_store()
    await store.open()
    own_redis.command("CONFIG", "RESETSTAT")
    await asyncio.gather(*(store.history(f"u{number}") for number in range(300)))
    with own_redis.client() as client:
        assert client.info("commandstats")["cmdstat_mget"]["calls"] == 1


async def test_a_write_sits_out_a_short_stall_with_one_copy_and_one_count(own_redis, open_store):
    store = open_store(deadline_ms=100)
    own_redis.command("CLIENT", "PAUSE", 300, "WRITE")
    assert await store.add_events({"u": events(1)}) == 1
    assert await stored(open_store(), "u") == events(1)
    assert await counted(open_store()) == 1


async def test_a_write_that_times_out_and_lands_later_is_counted_once(own_redis, open_store):
    store, reader = open_store(), open_store()
    await store.open()
    own_redis.command("CLIENT", "PAUSE", 60_000, "WRITE")
    with pytest.raises(StoreError, match="timed out"):
        await store.add_events({"u": events(1)})
    assert await stored(store, "u") == []
    await asyncio.sleep(0.8)  # by now the connection that carried the write has been given up
    own_redis.command("CLIENT", "UNPAUSE")
    await eventually(lambda: counted(reader))
    assert await store.add_events({"u": events(1)}) == 0
    assert await counted(reader) == 1


@pytest.mark.parametrize(("fault", "cause"), [(fill_memory, "out of memory"), (break_disk, "disk full")])
async def test_a_full_redis_refuses_writes_with_the_cause_and_still_reads(own_redis, open_store, fault, cause):
    store = open_store()
    await store.add_events({"u": events(1)})
    mend = fault(own_redis)
    for write in store.add_events({"u": events(2)}), store.set_items(["a"], [{}]), store.delete_user("u"):
        with pytest.raises(StoreError, match=cause):
            await write
    started_meanwhile = open_store()
    await started_meanwhile.open()
    assert (await stored(started_meanwhile, "u"), await counted(started_meanwhile)) == (events(1), 1)
    mend()
    assert await store.add_events({"u": events(2)}) == 1


@pytest.mark.parametrize("count", [50, 200])
async def test_an_event_takes_at_most_twenty_bytes(own_redis, open_store, count):
    store, actions = open_store(namespace="marsrank"), ["view", "click", "add_to_cart", "purchase"]
    for time_ms, item, _ in events(count):
        await store.add_events({"12345678": [(time_ms, item, actions[int(item) % 4])]})
    assert own_redis.command("MEMORY", "USAGE", store.keys.user("12345678")) <= 20 * count


async def test_only_user_keys_expire_counted_from_their_last_write(own_redis, open_store):
    store = open_store(retention_days=2)
    await store.add_events({"secret-name": events(1)})
    key = store.keys.user("secret-name")
    own_redis.command("EXPIRE", key, 100)
    await store.add_events({"secret-name": events(2)})
    await store.delete_user("deleted")
    lifetimes = {name: own_redis.command("TTL", name) for name in own_redis.command("KEYS", "*")}
    assert all(name.startswith(open_store.namespace.encode()) and b"secret" not in name for name in lifetimes)
    assert 86_400 < lifetimes.pop(key) <= 2 * 86_400
    assert lifetimes.pop(store.keys.user("deleted")) > 0  # its marks stay
    assert set(lifetimes.values()) == {-1}
