"""One behaviour on every backend: skips, merges and deletions."""

import asyncio
from contextlib import nullcontext
from itertools import count, pairwise

import pytest

from marsrank.deletions import hash_user
from marsrank.events import HOUR_MS, now_ms
from marsrank.store.errors import Unreachable
from marsrank.store.users import merging
from tests.store.samples import (
    T0,
    as_trained,
    assert_same_counts,
    catalog_of,
    counted,
    events,
    eventually,
    rows_of,
    stored,
)


async def skipped(store, user_id):
    skips = (await store.history(user_id, skips=True)).skipped
    return skips.events() if skips else []


async def skips_counted(store):
    await store.refresh()
    return round(store.catalog.skips.totals[-1])


async def test_skips_enter_no_history_are_capped_and_count_once(worker):
    store = worker()
    for _ in range(2):
        assert await store.add_events({}, {"u": events(300)}) == 0
    history = await store.history("u")
    assert (len(history), history.skipped) == (0, None)
    assert await skipped(worker(), "u") == events(200, 100)
    assert (await counted(worker()), await skips_counted(worker())) == (0, 300)


@pytest.mark.parametrize("order", ["shown first", "click first", "together"])
async def test_a_row_that_is_chosen_within_the_hour_is_no_skip(worker, order):
    store, shown = worker(), [(T0, item, "") for item in ("at once", "soon", "late", "earlier", "never")]
    clicks = [
        (T0, "at once", ""),
        (T0 + HOUR_MS, "soon", "buy"),
        (T0 + HOUR_MS + 1, "late", ""),
        (T0 - 1, "earlier", ""),
    ]
    writes = [({}, {"u": shown}), ({"u": clicks}, {})]
    writes = {"shown first": writes, "click first": writes[::-1], "together": [({"u": clicks}, {"u": shown})]}[order]
    for chosen, skips in writes * 2:
        await store.add_events(chosen, skips)
    assert await skipped(store, "u") == sorted(shown[2:])
    assert_same_counts(await catalog_of(store), as_trained({"u": clicks}, shown[2:]))


async def test_a_merge_moves_events_and_skips_and_counts_nothing_again(worker, run_import):
    store, log = worker(), {"member": events(3), "visitor": events(3, 2)}
    await store.add_events(log, {"visitor": events(2, 10)})
    assert [await store.merge_user("member", "visitor"), await worker().merge_user("member", "visitor")] == [3, 0]
    await store.add_events(log, {"visitor": events(2, 10)})
    await store.add_events({"member": events(5)}, {"member": events(2, 10)})
    await run_import(rows_of(log))
    assert (await stored(store, "member"), await skipped(store, "member")) == (events(5), events(2, 10))
    assert (await stored(store, "visitor"), await skipped(store, "visitor")) == ([], [])
    assert_same_counts(await catalog_of(store), as_trained(log, events(2, 10)))


async def test_events_that_the_cap_pushed_out_do_not_count_again_after_a_merge(worker):
    store = worker(max_events=5)
    await store.add_events({"member": events(4, 20), "visitor": events(12)})
    await store.merge_user("member", "visitor")
    assert await stored(store, "member") == events(1, 11) + events(4, 20)
    assert await store.add_events({"member": events(12) + events(4, 20)}) == 0


async def test_what_a_visitor_does_after_a_merge_stays_until_the_next(worker):
    store = worker()
    await store.add_events({"visitor": events(2)})
    await store.merge_user("member", "visitor")
    await store.add_events({"visitor": events(3)})
    assert (await stored(store, "member"), await stored(store, "visitor")) == (events(2), events(1, 2))
    await store.merge_user("member", "visitor")
    await store.merge_user("visitor", "member")
    assert (await stored(store, "member"), await stored(store, "visitor")) == ([], events(3))


async def test_a_merge_among_writes_loses_none(worker):
    async def write(store):
        for number in range(20):
            await store.add_events({"visitor": events(1, number), "member": events(1, 100 + number)})

    async def merge(store):
        for _ in range(8):
            await store.merge_user("member", "visitor")

    store = worker()
    await asyncio.gather(write(worker()), merge(worker()))
    await store.merge_user("member", "visitor")
    assert await stored(store, "member") == events(20) + events(20, 100)
    assert await counted(store) == 40


@pytest.mark.parametrize("writes", range(1, 5))
async def test_a_merge_that_fails_half_way_is_finished_by_a_repeat(worker, monkeypatch, writes):
    store, allowed = worker(), iter(range(writes))
    await store.add_events({"visitor": events(3)})
    commit = store.backend.commit

    async def fail_soon(*arguments):
        if next(allowed, None) is None:
            raise Unreachable("lost")
        return await commit(*arguments)

    monkeypatch.setattr(store.backend, "commit", fail_soon)
    with pytest.raises(Unreachable):
        await store.merge_user("member", "visitor")
    assert await worker().merge_user("member", "visitor") == 3
    assert (await stored(store, "member"), await stored(store, "visitor")) == (events(3), [])


async def test_the_merges_of_one_user_are_limited(worker, monkeypatch):
    monkeypatch.setattr(merging, "MOST_MERGES", 2)
    store = worker()
    for visitor in "abab":
        await store.merge_user("member", visitor)
    with pytest.raises(merging.TooManyMerges):
        await store.merge_user("member", "c")


async def test_a_deletion_takes_in_everyone_who_was_merged_into_the_user(worker):
    store, log = worker(), {"member": events(1), "visitor": events(1, 1), "phone": events(1, 2), "other": events(1)}
    await store.add_events(log, {"phone": events(1, 9)})
    await store.merge_user("visitor", "phone")
    await store.merge_user("member", "visitor")
    await store.add_events({"phone": events(1, 20)})
    gone = {hash_user(user) for user in ("member", "visitor", "phone")}
    assert (await store.delete_user("member")).keys() == (await worker().deletions()).keys() == gone
    assert await store.add_events(dict.fromkeys(("member", "visitor", "phone"), events(30))) == 0
    assert [await stored(store, user) for user in log] == [[], [], [], events(1)]
    assert await skipped(store, "member") == []


async def test_a_merge_does_not_give_a_deleted_user_a_past(worker):
    store, later = worker(), (now_ms() + 5000, "later", "")
    await store.add_events({"visitor": [*events(2), later]})
    await store.delete_user("member")
    assert [await store.merge_user("member", "visitor") for _ in range(2)] == [1, 0]
    assert await store.add_events({"visitor": events(3)}) == 1
    assert (await stored(store, "member"), await stored(store, "visitor")) == ([later], events(3))


@pytest.mark.fault
async def test_deleted_events_stay_deleted_after_the_record_expires(worker, run_import, record_property):
    """A deleted user returns and goes quiet, their record expires, and the old log is imported"""
    store, later = worker(retention_days=0.05 / 86_400), (now_ms() + 5000, "later", "")
    await store.add_events({"u": events(3)})
    await store.delete_user("u")
    assert await store.add_events({"u": [later]}) == 1

    async def has_expired():
        return await store.backend.read([store.keys.user("u")]) == [None]

    await eventually(has_expired)
    await run_import([*rows_of({"u": events(3)}), ("u", T0, "shown", "", 0)])
    assert (await stored(store, "u"), await skipped(store, "u"), await counted(store)) == ([], [], 4)
    record_property("outcome", "none of the deleted events returns")


async def test_a_worker_hears_of_each_deletion_even_after_a_flush(own_redis, open_store):
    store, listener = open_store(), open_store()
    assert await listener.deletions() == {}
    first = await store.delete_user("first")
    assert await listener.deletions() == first
    own_redis.command("FLUSHALL")
    second = await store.delete_user("second")
    assert await listener.deletions() == first | second


@pytest.mark.parametrize("detour", [[], ["phone"]])
async def test_an_account_that_was_merged_away_and_back_outlives_the_visitor(worker, detour):
    store, stops = worker(), ["member", "visitor", *detour, "member"]
    await store.add_events({"member": events(3), "earlier": events(1, 3), "visitor": events(1, 4)})
    for source, target in [("earlier", "member"), *pairwise(stops)]:
        await store.merge_user(target, source)
    for visitor in stops[1:-1]:
        assert (await store.delete_user(visitor)).keys() == {hash_user(visitor)}
    assert await store.add_events({"member": events(1, -1), "earlier": events(1, -2)}) == 2
    assert await stored(store, "member") == events(7, -2)
    assert (await store.delete_user("member")).keys() == set(map(hash_user, ["earlier", *stops]))


@pytest.mark.parametrize("ring", ["ab", "abc"])
async def test_merges_in_a_ring_at_once_lose_nothing(worker, ring):
    stores = [worker() for _ in ring]
    for turn in range(5):
        names = [f"{name}{turn}" for name in ring]
        await stores[0].add_events({name: events(2, 2 * at) for at, name in enumerate(names)})
        await asyncio.gather(*(store.merge_user(names[at - 1], names[at]) for at, store in enumerate(stores)))
        await stores[0].add_events({name: events(1, -1 - at) for at, name in enumerate(names)})
        held = [event for name in names for event in await stored(stores[0], name)]
        assert sorted(held) == events(3 * len(ring), -len(ring))


@pytest.mark.parametrize("others", ["ca bd", "bc cd", "ac", "ba", "ab bc"])
async def test_merges_that_overtake_a_slow_one_leave_each_event_in_one_history(worker, monkeypatch, others):
    slow, store = worker(), worker()
    commit, is_held, goes_on = slow.backend.commit, asyncio.Event(), asyncio.Event()

    async def hold_one(writes):
        if next(written) == held_write:
            is_held.set()
            await goes_on.wait()
        return await commit(writes)

    await slow.open()
    monkeypatch.setattr(slow.backend, "commit", hold_one)
    monkeypatch.setattr(merging, "_PAUSE_S", 0)
    monkeypatch.setattr(slow, "timeout", nullcontext)
    for held_write in range(5):
        names, written = {name: f"{name}{held_write}" for name in "abcd"}, count()
        await store.add_events({name: events(2, 2 * at) for at, name in enumerate(names.values())})
        is_held.clear()
        goes_on.clear()
        merge = asyncio.create_task(slow.merge_user(names["b"], names["a"]))
        await is_held.wait()
        await store.add_events({names["a"]: events(1, -1) + events(1, 8)})
        for source, target in others.split():
            await store.merge_user(names[target], names[source])
        goes_on.set()
        await merge
        assert sorted([event for name in names.values() for event in await stored(store, name)]) == events(10, -1)


async def test_one_merge_sent_twice_at_once_moves_each_event_once(worker):
    await worker().add_events({"visitor": events(3)})
    assert sorted(await asyncio.gather(*(worker().merge_user("member", "visitor") for _ in range(2)))) == [0, 3]


async def test_late_rows_of_a_visitor_reach_whoever_has_the_others(worker, run_import):
    store = worker()
    for number, member in (10, "ada"), (20, "bea"):
        await store.add_events({"visitor": events(1, number)})
        await store.merge_user(member, "visitor")
    await store.merge_user("cy", "bea")
    late = {"visitor": events(1, 5) + events(1, 15) + events(1, 25)}
    assert [await store.add_events(late, {"visitor": events(1, 6)}) for _ in range(2)] == [3, 0]
    await run_import(rows_of({"visitor": events(2, 4)}))
    assert [await stored(store, user) for user in ("ada", "bea", "cy", "visitor")] == [
        events(2, 4) + events(1, 10),
        [],
        events(1, 15) + events(1, 20),
        events(1, 25),
    ]
    assert (await skipped(store, "ada"), await counted(store)) == (events(1, 6), 6)
