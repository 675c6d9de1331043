"""Redis Cluster and Sentinel: slots that move and primaries that fail."""

import asyncio

import pytest

from marsrank.store.backends.redis.clients import ClusterClient
from marsrank.store.errors import Unreachable
from marsrank.store.store import StoreError
from tests.redis_servers import RedisCluster, RedisSentinel, RedisServer, free_port
from tests.store.samples import counted, events, eventually, setting, stored


async def test_a_slot_moves_under_a_user_and_under_the_catalogue(shared_cluster, open_store):
    store, loop, written = open_store(shared_cluster.url), asyncio.get_running_loop(), []

    async def write_and_read():
        written.extend(events(1, len(written)))
        assert await store.add_events({"u": written}) == 1
        assert await stored(store, "u") == written
        assert await counted(store) == len(written)

    await write_and_read()
    for key in store.keys.user("u"), store.keys.changes:
        await asyncio.to_thread(
            shared_cluster.move_slot, key, lambda: asyncio.run_coroutine_threadsafe(write_and_read(), loop).result()
        )
        await write_and_read()


async def test_a_write_whose_slot_has_no_known_primary_is_an_outage(shared_cluster, open_store, monkeypatch):
    backend, change = open_store(shared_cluster.url).backend, setting([b"no primary"])
    monkeypatch.setattr(ClusterClient, "node_of", lambda client, key: "")
    [failure] = (await backend.commit(change)).values()
    assert isinstance(failure, Unreachable) and "no primary is known" in str(failure)


@pytest.mark.fault
async def test_a_cluster_behind_one_address_works_or_names_its_url(shared_cluster, open_store, record_property):
    """`redis://` leads to a cluster"""
    node = shared_cluster.nodes[0]
    with pytest.raises(StoreError, match=rf"use redis\+cluster://127.0.0.1:{node.port}$"):
        await open_store(node.url).open()
    with RedisServer("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as whole:
        whole.command("CLUSTER", "ADDSLOTS", *range(16_384))
        await eventually(lambda: b"cluster_state:ok" in whole.command("CLUSTER", "INFO"))
        store, users = open_store(whole.url), [f"u{number}" for number in range(50)]
        await store.add_events(dict.fromkeys(users, events(2)))
        assert await asyncio.gather(*(stored(store, user) for user in users)) == [events(2)] * 50
        assert await counted(store) == await counted(open_store(whole.url.replace("://", "+cluster://"))) == 100
    record_property(
        "outcome", "it works if the address serves every slot; otherwise the start stops with the URL to use"
    )


async def test_a_frozen_primary_fails_only_its_own_users_until_its_replica_takes_over(open_store):
    with RedisCluster() as cluster:
        store, users = open_store(cluster.url, deadline_ms=300), [f"u{number}" for number in range(30)]
        await store.add_events(dict.fromkeys(users, events(1)))
        victim = cluster.primary_of(store.keys.changes)
        hit = [cluster.primary_of(store.keys.user(user)) is victim for user in users]
        victim.wait_for_replica()
        victim.freeze()
        delivered = asyncio.Queue()
        store.read_histories(users, False, lambda *read: list(map(delivered.put_nowait, zip(*read, strict=True))))
        places, answers = zip(*[await delivered.get() for _ in users], strict=True)
        assert sorted(places) == list(range(len(users)))
        # The others' histories come first, so they have not waited for the deadline.
        assert [isinstance(answer, StoreError) for answer in answers] == [hit[place] for place in places] == sorted(hit)

        async def recovered():
            await store.add_events(dict.fromkeys(users, events(2)))
            return await counted(store) == 60

        await eventually(recovered, 40)
        assert [await stored(store, user) for user in users] == [events(2)] * 30


async def test_sentinel_failover_needs_no_restart(open_store):
    with RedisSentinel() as group:
        store = open_store(group.url)
        await store.add_events({"u": events(1)})
        for wrong, cause in ((group.PASSWORD, "bad password"), (group.NAME, "no such primary")):
            with pytest.raises(StoreError, match=cause):
                await open_store(group.url.replace(wrong, "wrong")).open()
        group.primary.wait_for_replica()
        group.primary.kill()
        await eventually(lambda: store.history("u"), 40)
        assert await store.add_events({"u": events(2)}) == 1
        assert await counted(open_store(group.url)) == 2


async def test_a_primary_stays_in_use_while_its_sentinels_are_down(open_store):
    with RedisSentinel(down_after_ms=15_000) as group:
        store = open_store(group.url)
        await store.add_events({"u": events(1)})
        group.sentinel.kill()
        group.servers[0].command("CLIENT", "KILL", "TYPE", "normal")
        assert await store.add_events({"u": events(2)}) == 1
        assert await stored(store, "u") == events(2)
