"""A write is acknowledged once a live replica has it."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from marsrank.store.backends.urls import backend_for
from marsrank.store.errors import StoreError, Unreachable
from tests.redis_servers import HOST, Forwarder, RedisCluster, RedisSentinel, RedisServer
from tests.store.samples import events, eventually, following, setting, stored


@pytest.fixture
def pair(own_redis):
    """A primary, its replica, and the link between them."""
    with Forwarder(own_redis) as link, RedisServer("--replicaof", HOST, str(link.port)) as replica:
        own_redis.wait_for_replica()
        yield own_redis, replica, link


@pytest.mark.fault
async def test_a_write_that_the_replica_lacks_is_not_acknowledged(pair, open_store, record_property):
    """A primary dies while its replica lags"""
    primary, replica, link = pair
    store = open_store()
    await store.add_events({"u": events(1)})
    link.passes.clear()
    # A worker with and one without an earlier write, and then a retry that finds its event in the primary.
    writes = store.add_events({"u": events(2)}), open_store().add_events({"v": events(1)})
    first = asyncio.gather(*writes, return_exceptions=True)
    await eventually(lambda: primary.command("EXISTS", store.keys.user("v")))
    with pytest.raises(Unreachable):
        await open_store().add_events({"v": events(1)})
    assert all(isinstance(answer, Unreachable) for answer in await first)
    primary.kill()
    assert await stored(open_store(replica.url), "u") == events(1)
    record_property("outcome", "no write that the replica lacked was acknowledged, not even on a retry")


async def test_writes_go_on_without_a_replica_that_is_dead_or_long_silent(pair, open_store):
    primary, replica, _ = pair
    store = open_store()
    await store.add_events({"u": events(1)})
    replica.freeze()
    numbers = itertools.count()
    await eventually(lambda: store.add_events({"v": events(1, next(numbers))}), 30)
    assert primary.command("ROLE")[2], "the primary still lists it"
    replica.thaw()
    primary.wait_for_replica()
    await store.add_events({"u": events(3)})
    assert await stored(open_store(replica.url), "u") == events(3)
    replica.kill()
    assert await store.add_events({"u": events(4)}) == 1


async def test_concurrent_writes_share_one_wait(pair):
    primary, backend = pair[0], backend_for(pair[0].url, 2000)
    await backend.commit(setting([b"first"]))
    primary.command("CONFIG", "RESETSTAT")
    assert not any(await asyncio.gather(*(backend.commit(setting([b"%d" % n])) for n in range(300))))
    await backend.close()
    with primary.client() as client:
        assert client.info("commandstats")["cmdstat_wait"]["calls"] == 1


async def test_a_cluster_node_waits_for_its_own_replica(open_store):
    with RedisCluster(node_timeout_ms=15_000) as cluster:
        backend, keys = backend_for(cluster.url, 2000), [b"%d" % number for number in range(30)]
        cluster.nodes[3].freeze()
        failures = await backend.commit(setting(keys))
        await backend.close()
        assert set(failures) == {key for key in keys if cluster.primary_of(key) is cluster.nodes[0]}


@pytest.mark.fault
async def test_a_failover_behind_one_address(own_redis, open_store, record_property):
    """The primary behind one address becomes a replica"""
    with RedisServer("--replicaof", HOST, str(own_redis.port)) as new, Forwarder(own_redis) as address:
        own_redis.wait_for_replica()
        store = open_store(f"redis://{HOST}:{address.port}")
        await asyncio.gather(store.add_events({"u": events(1)}), store.history("u"), store.open())
        new.command("REPLICAOF", "NO", "ONE")
        own_redis.command("REPLICAOF", HOST, new.port)
        with pytest.raises(StoreError, match="read-only replica"):
            await store.add_events({"u": events(2)})
        address.target = new
        assert await store.add_events({"u": events(2)}) == 1
        assert await stored(open_store(new.url), "u") == events(2)
    record_property("outcome", "writes reconnect as soon as the address leads to the new primary")


@pytest.mark.fault
async def test_a_planned_sentinel_failover_loses_no_acknowledged_write(open_store, record_property):
    """Sentinel replaces a primary that still takes writes"""
    with RedisSentinel(down_after_ms=15_000) as group, group.sentinel.client(password=group.PASSWORD) as sentinel:
        store, acknowledged, (_, new) = open_store(group.url), [], group.servers

        async def write():
            for number in range(10**6):
                with suppress(StoreError):
                    await store.add_events({f"u{number}": events(1)})
                    acknowledged.append(f"u{number}")
                await asyncio.sleep(0.005)

        async with following(store):
            writer = asyncio.create_task(write())
            await eventually(lambda: acknowledged)
            sentinel.sentinel_failover(group.NAME)
            await eventually(lambda: group.primary is new)
            before = len(acknowledged)
            await eventually(lambda: len(acknowledged) > before + 5)
            writer.cancel()
        reader = open_store(new.url)
        assert [user for user in acknowledged if not await stored(reader, user)] == []
    record_property("outcome", f"{len(acknowledged):,} writes acknowledged, none lost")
