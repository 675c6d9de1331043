"""One behaviour on every backend: each event counts once, whatever stops, repeats or floods."""

import asyncio
import random
import subprocess
import sys

import pytest

from marsrank.events import DAY_MS, HOUR_MS, now_ms
from marsrank.store.catalog import follower, item_writer
from marsrank.store.catalog.compaction import Compactor
from marsrank.store.catalog.item_writer import Delivery
from marsrank.store.changes import changes_in
from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.keys import BACKLOG, CHANGES
from marsrank.store.log import ANYWHERE, pages_after
from marsrank.store.users import archive
from tests.store.samples import (
    T0,
    as_trained,
    assert_same_counts,
    catalog_of,
    counted,
    counts_of,
    events,
    eventually,
    following,
    random_log,
    rows_of,
    stored,
)

WRITER = """
import asyncio, sys
from tests.store.samples import PlainStore
from tests.store.samples import random_log

async def write(url, namespace):
    store = PlainStore(url, namespace)
    await store.open()
    print(flush=True)
    await store.add_events(random_log(0, users=6000))

asyncio.run(write(*sys.argv[1:]))
"""


async def logged(store, names=(CHANGES, BACKLOG)):
    logs = [log for name in names for log in store.keys.logs(name)]
    return [entry for log in logs async for page in pages_after(store.backend, log, ANYWHERE) for entry in page]


async def log_bytes(store):
    return sum(len(entry.body) for entry in await logged(store))


async def stop_import(run_import, rows, monkeypatch):
    """It has written the histories, and counted nothing."""

    async def stop(*_):
        raise StoreError("stopped")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="stopped"):
        patch.setattr(Compactor, "fold", stop)
        await run_import(rows)


@pytest.mark.fault
async def test_a_killed_writer_loses_no_count(worker, record_property):
    """`kill -9` of a worker during large writes, which are then sent again"""
    store, log = worker(), random_log(0, users=6000)
    for user in "u600", "u2100", "u3600":
        command = [sys.executable, "-c", WRITER, worker.url, worker.namespace]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            await asyncio.to_thread(writer.stdout.readline)
            await eventually(lambda user=user: stored(store, user))
            writer.kill()
        written = {user: history for user in log if (history := await stored(store, user))}
        assert_same_counts(await catalog_of(store), as_trained(written), tolerance=2e-3)
    await store.add_events(log)
    assert_same_counts(await catalog_of(store), as_trained(log), tolerance=2e-3)
    record_property("outcome", "the counts always match the histories, and end as those of a clean run")


@pytest.mark.fault
async def test_an_event_posted_while_an_import_is_stopped_counts_once(worker, run_import, monkeypatch, record_property):
    """An import is stopped, the same events are posted, and it is run again"""
    store, log = worker(), random_log(1)
    await stop_import(run_import, rows_of(dict(list(log.items())[:20])), monkeypatch)
    await store.add_events(log)
    await run_import(rows_of(log))
    assert_same_counts(await catalog_of(store), as_trained(log))
    record_property("outcome", "each counts once")


@pytest.mark.fault
@pytest.mark.parametrize("hours", [1, 12])
async def test_a_late_entry_and_a_slow_clock_age_nothing(worker, monkeypatch, hours, record_property):
    """A consumer returns after 12 hours, or a replica's clock is an hour slow"""
    now, healthy, slow = now_ms(), worker(), worker()
    await healthy.add_events({f"u{number}": [(now, "hit", "")] for number in range(1000)})
    with monkeypatch.context() as patch:
        patch.setattr(follower, "now_ms", lambda: now - hours * HOUR_MS)
        await slow.refresh()
        await slow.add_events({"late": [(now - hours * HOUR_MS, "late", "")]})
        await healthy.add_events({"next": [(now + 1, "next", "")]})
        await slow.refresh()
    for store in healthy, slow, worker():
        assert counts_of(await catalog_of(store), ["hit"])["trend"][0, 0] == pytest.approx(1000, rel=1e-3)
    record_property("outcome", "a one-hour count of 1,000 stays 1,000")


async def test_an_event_from_a_fast_clock_ages_nothing(worker):
    now, store = now_ms(), worker()
    await store.add_events({f"u{number}": [(now, "hit", "")] for number in range(100)})
    await worker().add_events({"early": [(now + 12 * HOUR_MS, "early", "")]})
    assert counts_of(await catalog_of(store), ["hit", "early"])["trend"][:, 0] == pytest.approx([100, 1], rel=0.01)


@pytest.mark.fault
@pytest.mark.parametrize("order", ["newest first", "oldest first", "shuffled"])
async def test_one_user_counts_as_a_few_at_most(worker, order, record_property):
    """A user with a full history posts 500 older events and 5,000 skips for one item, in any order"""
    store, flood = worker(), [(T0 - 60_000 * number, "flood", "") for number in range(1, 5001)]
    flood = {"newest first": flood, "oldest first": flood[::-1], "shuffled": random.Random(0).sample(flood, 5000)}[
        order
    ]
    await store.add_events({"u": events(201)}, {"v": events(201)})
    for number in range(500):
        await store.add_events({"u": [flood[number]]}, dict.fromkeys("vw", flood[10 * number : 10 * number + 10]))
    found = counts_of(await catalog_of(store), ["flood", *(item for _, item, _ in events(201))])
    assert 1 <= found["trend"][0, -1] < 2 and 1 <= found["skips"][0] < 2
    assert found["links"][0, :, 0].max() < 2
    record_property("outcome", "the trend, the skips and each link gain less than 2")


async def test_other_items_in_between_do_not_hide_a_repeat(worker):
    store = worker(max_events=5)
    for number in range(30):
        await store.add_events({"u": [*events(9, 10 * number), *events(1, 10 * number + 9, "flood")]})
    assert counts_of(await catalog_of(store), ["flood"])["trend"][0, -1] < 1.01


async def test_events_at_the_old_end_of_a_full_history_do_not_pile_up_links(worker):
    store, log = worker(max_events=30), [(T0, "first", ""), *events(30, 1000)]
    await store.add_events({"u": log})
    for number in range(1, 40):
        log.append((T0 + number, "xy"[number % 2], ""))
        await store.add_events({"u": log[-1:]})
    found, wanted = (counts_of(one, ["x", "00001000"]) for one in (await catalog_of(store), as_trained({"u": log})))
    assert found["links"] == pytest.approx(wanted["links"], abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
async def test_long_histories_with_baskets_and_skips_count_alike_in_any_order(open_store, tmp_path, seed):
    store, chance = open_store(f"sqlite:///{tmp_path}/store.db"), random.Random(seed)
    days = [chance.randrange(150) for _ in range(90)] + [75] * 80
    rows = list({(T0 + day * DAY_MS, f"i{chance.randrange(45)}", chance.choice("abc")) for day in days})
    skips = [(time_ms + 2 * HOUR_MS, item, "") for time_ms, item, _ in set(rows) if time_ms != T0 + 75 * DAY_MS]
    rows, skips = chance.sample(sorted(rows), len(rows)), chance.sample(sorted(set(skips)), len(set(skips)))
    for start in range(0, len(rows), 3):
        await store.add_events({"u": rows[start : start + 3]}, {"u": skips[start : start + 3]})
    expected = as_trained({"u": rows})
    assert_same_counts(await catalog_of(store), expected, tolerance=5e-3, names=["trend", "links"])
    ids = sorted({item for _, item, _ in skips})
    as_events = counts_of(as_trained({"u": skips}), ids)["trend"][:, -1]
    assert counts_of(store.catalog, ids)["skips"] == pytest.approx(as_events, abs=1e-4)


async def test_an_archive_is_bounded_and_keeps_the_items_that_were_had_last(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MOST_ITEMS", 300)
    store = open_store(f"sqlite:///{tmp_path}/store.db")
    for start in range(0, 2000, 20):
        await store.add_events({"u": events(20, start)})
    [state] = await store.users.load([store.keys.user("u")])
    assert 300 <= len(state.archive.track) <= 600 and state.archive.track.events()[-300:] == events(300, 1500)
    assert await store.add_events({"u": [(T0 - 1, "older", "")]}) == 0


@pytest.mark.fault
async def test_a_backfill_takes_about_as_much_log_as_new_events(worker, record_property):
    """Old events are backfilled among full histories"""
    store, users, sizes = worker(), [f"u{number}" for number in range(50)], []
    history = [(T0 + 2000 * number, f"{number:08}", "") for number in range(150)]
    await store.add_events(dict.fromkeys(users, history))
    for first_ms in T0 + 10**6, T0 - 10**6, T0 + 101_000:
        before = await log_bytes(store)
        for number in range(4):
            posted = [(first_ms + 2000 * number, f"{first_ms % 9999:04}{number:04}", "")]
            await store.add_events(dict.fromkeys(users, posted))
        sizes.append((await log_bytes(store) - before) / 200)
    new, oldest, amid = sizes
    assert oldest < 1.1 * new and amid < 2 * new
    record_property(
        "outcome", f"{new:.0f} bytes of log for a new event, {oldest:.0f} for an oldest, {amid:.0f} amid others"
    )


@pytest.mark.fault
@pytest.mark.parametrize("has_backlog", [False, True])
async def test_a_deleted_users_events_leave_a_quiet_store(
    worker, run_import, monkeypatch, tmp_path, has_backlog, record_property
):
    """A user is deleted whose events are in the change log, an archive and a stopped import's backlog"""
    store, reader = worker(max_events=3), worker()
    await store.add_events({"u": events(6), "other": events(2)})
    if has_backlog:
        await stop_import(run_import, rows_of({"u": events(3, 10), "other": events(3, 20)}), monkeypatch)
    trace = b"00000000\xff00000001\xff00000002\xff"
    assert trace in b"".join(entry.body for entry in await logged(store))

    async def is_gone():
        return not any(b"\xff" in entry.body[6:] for entry in await logged(store))

    async with following(reader):
        await store.delete_user("u")
        await eventually(is_gone, 60)
        files = [path for path in tmp_path.glob("store.db*") if not path.name.endswith("-shm")]
        await eventually(lambda: not any(trace in path.read_bytes() for path in files))
    [state] = await store.users.load([store.keys.user("u")])
    assert not state.archive.track and await counted(reader) == await counted(worker()) == 8 + 6 * has_backlog
    record_property("outcome", "they are gone within a minute, from SQLite's files too, and their counts stay")


@pytest.mark.fault
async def test_item_changes_that_are_retried_are_appended_once_in_bounded_entries(worker, monkeypatch, record_property):
    """Every third write of 3,000 item changes is not confirmed"""
    store, ids, failures = worker(), [f"i{number}" for number in range(3000)], 0
    await store.open()
    append, calls = store.items._append, iter(range(10**6))

    async def seldom_confirmed(*given):
        stamp = await append(*given)
        if next(calls) % 3 == 2:
            raise Unreachable("no replica confirmed a write")
        return stamp

    monkeypatch.setattr(store.items, "_append", seldom_confirmed)
    while True:
        try:
            await store.set_items(ids, [{"text": "x" * 1000}] * 3000, Delivery("partition", range(7, 3007)))
            break
        except Unreachable:
            failures += 1
    entries = await logged(store)
    assert [one for entry in entries for change in changes_in(entry) for one in change.ids] == ids
    assert failures > 3 and max(len(entry.body) for entry in entries) < 1.05 * item_writer.BYTES_IN_ENTRY
    record_property("outcome", f"each is in the log once after {failures} retries, in entries of 256 KB")
