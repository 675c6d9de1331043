import asyncio
import itertools
import random
import signal
import subprocess
import sys

import pytest

from marsrank.store.catalog import snapshots
from marsrank.store.errors import StoreError
from marsrank.store.keys import BACKLOG
from tests.store.samples import (
    T0,
    as_trained,
    assert_same_counts,
    catalog_of,
    compact,
    counted,
    events,
    eventually,
    fail_from,
    random_log,
    rows_of,
    stored,
    write_log,
)


def odd_rows(actions: int):
    chance = random.Random(actions)
    items = ["007", "7", "Z", "é", "\uffee", "🛒" * 70, "x" * 40]
    names = ["", *(f"action {number}" for number in range(1, actions))]
    rows = [
        (
            f"u{int(chance.expovariate(0.1))}",
            T0 + chance.randrange(9) * 1000 + (chance.random() < 0.05),
            chance.choice(items),
            chance.choice(names),
            1,
        )
        for _ in range(400)
    ]
    return rows + rows[:50]


@pytest.mark.parametrize("actions", [1, 80])
async def test_an_import_equals_posting_and_training_and_a_repeat_changes_nothing(worker, run_import, actions, capsys):
    rows, by_user = odd_rows(actions), {}
    for user, *event, _ in rows:
        by_user.setdefault(user, []).append(tuple(event))
    imported, posted = worker(max_events=10), worker(max_events=10, namespace=worker.namespace + "2")
    await posted.add_events(by_user)
    for new, changed in (len(set(rows)), 1), (0, 0):
        await run_import(rows, "item_id,category\n7,shoes\n", max_events=10)
        assert f"({new} new) and the attributes of 1 items ({changed} changed)" in capsys.readouterr().out
        assert_same_counts(await catalog_of(imported), as_trained(by_user))
        assert [await stored(imported, user) for user in by_user] == [await stored(posted, user) for user in by_user]
    assert_same_counts(await catalog_of(posted), imported.catalog)
    assert await imported.add_events(by_user) == 0
    assert await imported.get_item("7") == {"category": "shoes"}


async def test_files_in_any_order_and_live_events_count_as_the_whole_log_does(worker, run_import, eager_compaction):
    log, live = random_log(3), worker()
    rows = random.Random(0).sample(rows_of(log), len(rows_of(log)))
    await run_import(rows[:70])
    for user, *event, _ in rows[60:90]:
        await live.add_events({user: [tuple(event)]})
    await run_import(rows[80:140])
    await run_import(rows[130:])
    await live.refresh()
    await compact(live)
    for store in live, worker():
        assert_same_counts(await catalog_of(store), as_trained(log), tolerance=2e-3)


async def test_a_worker_takes_up_a_large_import_in_a_new_catalogue_and_a_small_one_in_its_own(worker, run_import):
    log, store = random_log(4, users=200), worker()
    empty = await catalog_of(store)
    await run_import(rows_of(log))
    loaded = await catalog_of(store)
    assert loaded is not empty and not empty.trend.newest_ms
    assert all([len(await store.backend.entries(name, 0)) <= 1 for name in store.keys.logs(BACKLOG)])
    await run_import(rows_of({"late": events(3)}))
    assert await catalog_of(store) is loaded
    assert_same_counts(loaded, as_trained(log | {"late": events(3)}))


async def test_an_import_merges_with_live_events_and_respects_deletions_and_labels(worker, run_import):
    store = worker()
    await store.add_events({"live": events(3, 2)})
    await store.delete_user("deleted")
    rows = [(user, *event, 1) for user in ("live", "deleted") for event in events(4)]
    for _ in range(2):
        await run_import(rows + [("shown", *event, 0) for event in events(300)])
        assert [await stored(store, user) for user in ("live", "deleted", "shown")] == [events(5), [], []]
        assert (await store.history("shown", skips=True)).skipped.items == [item for _, item, _ in events(200, 100)]
        assert (await counted(store), store.catalog.skips.totals[-1]) == (5, 300)


async def test_an_imported_click_takes_back_its_skip(worker, run_import):
    store = worker()
    await run_import([("u", T0, item, "", 0) for item in "abc"] + [("u", T0 + 1000, "a", "", 1)])
    await run_import([("u", T0 + 2000, "b", "", 1)])
    await store.refresh()
    assert store.catalog.skips.counts[store.catalog.items.find([*"abc"]), -1].tolist() == [0, 0, 1]


async def test_an_import_changes_only_what_it_names_and_a_logs_category_fills_gaps(worker, run_import):
    store = worker()
    set_by_api = [{"category": "api", "price": 5}, {"category": None}, {"price": 1, "size": "M"}]
    await store.set_items(["set", "removed", "listed"], set_by_api)
    await store.delete_item("deleted")
    items = ["set", "removed", "listed", "deleted", "new"]
    await run_import([("u", T0, item, "", 1, "log") for item in items], "item_id,Price,size\nlisted,2,\n")
    assert [await store.get_item(item) for item in items] == [
        {"category": "api", "price": 5},
        {},
        {"category": "log", "price": "2", "size": "M"},
        None,
        {"category": "log"},
    ]


async def test_an_import_applies_only_the_cells_that_changed_since_the_last(worker, run_import, capsys):
    store, rows = worker(), [("u", T0, "gone", "", 1, "log")]
    first = "item_id,stock,price\nsold,5,1\ngone,5,1\nagain,5,1\nbare,,\n"
    await run_import(rows, first)
    for item in "gone", "again", "bare":
        await store.delete_item(item)
    await store.set_items(["sold", "again"], [{"stock": 0}, {"price": 3}])

    async def after(items):
        await run_import(rows, items)
        await store.refresh()
        return [await store.get_item(item) for item in ("sold", "gone", "again", "bare")]

    assert await after(first) == [{"stock": 0, "price": "1"}, None, {"price": 3}, None]
    assert capsys.readouterr().out.endswith("(0 changed)\n")
    await after("item_id,colour\nsold,red\ngone,\n")
    sold = {"stock": 0, "price": "2", "colour": "red"}
    assert await after(first.replace("sold,5,1", "sold,5,2")) == [sold, None, {"price": 3}, None]
    assert (await after(first.replace("gone,5,1", "gone,5,2")))[1] == {"stock": "5", "price": "2"}


@pytest.mark.fault
async def test_an_import_stopped_at_any_write_is_finished_by_the_next(
    open_store, run_import, tmp_path, monkeypatch, record_property
):
    """An import is stopped before each of its writes in turn, and run again"""
    monkeypatch.setattr(snapshots.Head, "is_claimed", lambda head: False)
    log = random_log(5, users=40)
    rows = rows_of(log) + [(user, T0 - 1, "shown", "", 0) for user in log]
    earlier = {user: history[:-3] for user, history in log.items()}

    async def imported(name: str, stop_at: int) -> bool:
        """The cap is low, so that the first run pushes out events that the new ones are linked to."""
        open_store.url = f"sqlite:///{tmp_path}/{name}.db"
        await open_store(max_events=4).add_events(earlier)
        with monkeypatch.context() as patch:
            fail_from(patch, stop_at)
            try:
                await run_import(rows, max_events=4)
                return True
            except StoreError:
                pass
        await run_import(rows, max_events=4)
        return False

    await imported("clean", 10**6)
    clean = open_store()
    await clean.refresh()
    for stop_at in itertools.count():
        is_whole, store = await imported(str(stop_at), stop_at), open_store()
        assert_same_counts(await catalog_of(store), clean.catalog, tolerance=1e-6)
        if is_whole:
            break
    assert stop_at > 10 and clean.catalog.skips.totals[-1] == 40
    record_property("outcome", f"the same trend, links and skips after each of {stop_at} stops")


async def test_a_stopped_import_is_counted_by_the_next_even_if_the_log_has_grown(
    open_store, run_import, tmp_path, monkeypatch
):
    open_store.url, log = f"sqlite:///{tmp_path}/store.db", random_log(6, users=80)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        fail_from(patch, 3)
        await run_import(rows_of({user: history[::2] for user, history in log.items()}))
    store = open_store()
    assert any([await stored(store, user) for user in log]) and await counted(store) == 0
    await run_import(rows_of(log))
    assert_same_counts(await catalog_of(store), as_trained(log))


async def test_imports_that_run_together_count_each_event_once(worker, run_import):
    log = random_log(7, users=60)
    await asyncio.gather(run_import(rows_of(log)[:300]), run_import(rows_of(log)[100:]))
    store = worker()
    assert_same_counts(await catalog_of(store), as_trained(log), tolerance=2e-3)


@pytest.mark.fault
async def test_an_import_stopped_by_signals_gives_the_counts_of_a_clean_one(
    own_redis, open_store, tmp_path, record_property
):
    """An import is stopped by Ctrl-C, SIGTERM, SIGHUP and `kill -9` in turn, and run again"""
    log = random_log(8, users=6000, most=4)
    path = write_log(tmp_path / "events.csv", rows_of(log))
    slowed = "from marsrank.store.importing import batches; batches.BATCH_USERS = 10"
    command = [sys.executable, "-c", f"{slowed}; from marsrank.cli.main import main; main()", "import", path]
    command += ["--store", open_store.url, "--namespace", open_store.namespace]
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL:
        keys = own_redis.command("DBSIZE")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as running:
            await eventually(lambda keys=keys: own_redis.command("DBSIZE") > keys + 200, 120)
            running.send_signal(stop)
        assert running.returncode
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    store = open_store()
    assert_same_counts(await catalog_of(store), as_trained(log))
    record_property("outcome", "the same trend and links as one clean import")
