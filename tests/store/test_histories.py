"""One behaviour on every backend: users' histories."""

import asyncio
import random

from marsrank.events import LATEST_MS, now_ms
from tests.store.samples import (
    T0,
    as_trained,
    assert_same_counts,
    catalog_of,
    counted,
    events,
    eventually,
    stored,
)


async def test_an_unknown_user_has_no_history(worker):
    store = worker()
    await store.open()
    assert len(await store.history("nobody")) == 0
    assert await store.add_events({}) == await store.add_events({"u": []}) == 0
    assert await store.deleted_until(["nobody"]) == [0]


async def test_an_acknowledged_event_is_on_every_worker_at_once(worker):
    writer, reader = worker(), worker()
    for count in range(1, 6):
        assert await writer.add_events({"u": events(1, count)}) == 1
        assert await stored(reader, "u") == events(count, 1)


async def test_order_splitting_and_repeats_make_no_difference(worker):
    store = worker()
    log = [*events(30), (T0, "00000000", "buy"), (T0, "00000000", ""), (T0 + 1, "a", "view")]
    shuffled = random.Random(1).sample(log * 2, len(log) * 2)
    assert sum([await store.add_events({"u": shuffled[at : at + 7]}) for at in range(0, len(shuffled), 7)]) == len(log)
    assert await stored(store, "u") == sorted(log)
    assert_same_counts(await catalog_of(store), as_trained({"u": log}))


async def test_ids_are_any_text(worker):
    store = worker()
    ids = ["007", "7", "\0", "a\0b", "}", "{a}", "é" * 256, "🛒" * 256, "a b\r\n"]
    await store.add_events({user: [(LATEST_MS, user, user)] for user in ids})
    assert [await stored(store, user) for user in ids] == [[(LATEST_MS, user, user)] for user in ids]


async def test_namespaces_are_apart(worker):
    ours, theirs = worker(), worker(namespace=worker.namespace + "2")
    await ours.add_events({"u": events(3)})
    assert (await stored(theirs, "u"), await counted(theirs)) == ([], 0)


async def test_a_history_is_capped_and_the_whole_log_counts_once(worker):
    store, log = worker(), [(T0 + number * 60_000, f"i{number % 250}", "") for number in range(20_000)]
    assert await store.add_events({"u": log}) == 20_000
    assert await store.add_events({"u": log[::50]}) == 0
    assert await stored(store, "u") == log[-200:]
    assert_same_counts(await catalog_of(store), as_trained({"u": log}), names=["trend"])


async def test_an_older_file_counts_once_though_none_of_it_is_kept(worker):
    store = worker(max_events=5)
    new = [await store.add_events({"u": part}) for part in (events(8, 20), events(20), events(20), events(28))]
    assert new == [8, 20, 0, 0]


async def test_a_raised_cap_lets_old_events_back_in_without_counting_them_again(worker):
    await worker(max_events=5).add_events({"u": events(20)})
    roomy = worker(max_events=50)
    assert [await roomy.add_events({"u": part}) for part in (events(1), events(20))] == [0, 0]
    assert await stored(roomy, "u") == events(20)


async def test_an_idle_user_expires(worker):
    store = worker(retention_days=0.05 / 86_400)
    await store.add_events({"u": events(1)})

    async def gone():
        return not await stored(store, "u")

    await eventually(gone)
    assert await counted(worker()) == 1


async def test_a_deleted_user_does_not_return(worker):
    store, old = worker(), [*events(3), (now_ms() + 60_000, "ahead", "")]
    await store.add_events({"u": old})
    await store.delete_user("u")
    assert await store.add_events({"u": old}) == 0
    assert await stored(worker(), "u") == []
    later = (old[-1][0] + 1, "later", "")
    assert await store.add_events({"u": [later]}) == 1
    assert await store.add_events({"u": old}) == 0
    assert await stored(store, "u") == [later]
    assert await store.deleted_until(["other", "u"]) == [0, old[-1][0]]


async def test_deleting_an_unknown_user_bars_the_past_but_not_this_second(worker):
    store = worker()
    await store.delete_user("u")
    assert await store.add_events({"u": [*events(3), (now_ms() // 1000 * 1000, "now", "")]}) == 1


async def test_twenty_writers_on_one_user_lose_nothing(worker):
    async def write(store, first):
        return sum([await store.add_events({"u": [*events(1, first + step), *events(1, 999)]}) for step in range(3)])

    stores = [worker() for _ in range(5)]
    assert sum(await asyncio.gather(*(write(stores[n % 5], 3 * n) for n in range(20)))) == 61
    assert await stored(stores[0], "u") == [*events(60), *events(1, 999)]
    assert await counted(stores[0]) == 61


async def test_cancelled_reads_leave_no_reply_for_others(worker):
    store, chance = worker(), random.Random(2)
    await store.add_events({f"u{n}": events(1, n) for n in range(1000)})
    reads = []
    for number in range(1000):
        reads.append(asyncio.create_task(stored(store, f"u{number}")))
        if chance.random() < 0.3:
            await asyncio.sleep(0)
            chance.choice(reads[-8:]).cancel()
    await asyncio.wait(reads)
    assert all(read.cancelled() or read.result() == events(1, number) for number, read in enumerate(reads))


async def test_a_cancelled_write_is_counted_if_it_lands(worker):
    store = worker()
    await store.open()
    for number in range(60):
        write = asyncio.create_task(store.add_events({f"u{number}": events(1, number)}))
        for _ in range(number):
            await asyncio.sleep(0)
        write.cancel()
    await store.close()
    reader = worker()
    assert await counted(reader) == sum([len(await reader.history(f"u{number}")) for number in range(60)])
