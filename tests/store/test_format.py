"""format-N.sql is a store as a release wrote it. Never regenerate one: later releases must open it as it is."""

import asyncio
import itertools
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from marsrank.deletions import hash_user, read_deletions
from marsrank.events import now_ms
from marsrank.store.saved_deletions import save_deletions
from marsrank.store.store import StoreError
from tests.store.samples import (
    T0,
    as_trained,
    assert_same_counts,
    assert_trend,
    catalog_of,
    counted,
    counts_of,
    events,
    eventually,
    fail_from,
    rows_of,
    stored,
)

LATE = [(T0 + 9000, "é\0", "buy"), (T0 + 9000, "é\0", "view")]


@pytest.fixture
def database(request, tmp_path, open_store):
    open_store.url, open_store.namespace = f"sqlite:///{tmp_path}/store.db", "marsrank"
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
        db.executescript(Path(__file__).with_name(getattr(request, "param", "format-1.sql")).read_text())
        yield db


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def install(request, database, open_store):
    """Redis holds the same keys and values as the file."""

    def install():
        if request.param == "sqlite":
            return
        servers = request.getfixturevalue("own_redis" if request.param == "redis" else "shared_cluster")
        open_store.url = servers.url
        for node in getattr(servers, "nodes", ()):
            node.command("FLUSHALL")
        server_of = getattr(servers, "primary_of", lambda key: servers)
        for key, value in database.execute("SELECT key, value FROM records"):
            server_of(key).command("SET", key, value)
        for log, position, token, body in database.execute("SELECT * FROM entries ORDER BY position"):
            server_of(log).command("XADD", log, f"{position}-0", "t", token, "b", body)

    return install


async def test_format_1_opens(install, open_store):
    install()
    store = open_store(max_events=4)
    await store.open()
    await store.refresh()
    assert await stored(store, "ada") == events(2, 4) + LATE
    assert await stored(store, "bea") == [(T0 + 1, "a", ""), (T0 + 1000, "b", "buy")]
    assert await store.deleted_until(["ada", "gone"]) == [0, T0 + 999_999]
    assert_trend(await catalog_of(store), events(6) + LATE)
    assert store.catalog.items.get("00000001") == {"category": "a|b"}
    assert store.catalog.items.get("é\0") == {"category": "c"}
    assert await store.add_events({"ada": events(12), "gone": events(12)}) == 6


async def test_a_store_of_format_1_gets_its_links_and_an_import_doubles_nothing(install, open_store, run_import):
    install()
    store, imported = open_store(max_events=4), (T0 + 30_000, "imported", "")
    held = {user: await stored(store, user) for user in ("ada", "bea")}
    assert_same_counts(await catalog_of(store), as_trained(held), tolerance=1e-3, names=["links"])
    for _ in range(2):
        await run_import(rows_of({"ada": [*events(6), *LATE, imported], "gone": events(3)}), max_events=4)
        assert_trend(await catalog_of(store), [*events(6), *LATE, imported])
        assert store.catalog.items.get("00000001") == {"category": "a|b"}


async def test_a_deletion_of_format_1_is_saved(install, open_store, tmp_path):
    install()
    await save_deletions(open_store(), tmp_path / "deletions.csv")
    assert read_deletions(tmp_path / "deletions.csv") == {hash_user("gone"): T0 + 999_999}


async def test_a_deletion_of_format_1_outlasts_the_users_next_record(install, open_store):
    install()
    store = open_store(retention_days=0.05 / 86_400)
    assert await store.add_events({"gone": [(now_ms(), "back", "")]}) == 1

    async def has_expired():
        return not await stored(store, "gone")

    await eventually(has_expired)
    assert await store.add_events({"gone": events(3)}) == 0


@pytest.mark.parametrize("database", ["format-2.sql"], indirect=True)
async def test_format_2_opens_in_several_processes_at_once(database, install, open_store):
    install()
    await asyncio.gather(*(open_store(max_events=4).open() for _ in range(3)))
    await assert_format_2_is_whole(open_store(max_events=4))


@pytest.mark.fault
@pytest.mark.parametrize("database", ["format-2.sql"], indirect=True)
async def test_an_upgrade_stopped_at_any_write_is_finished_by_the_next_start(
    database, open_store, tmp_path, monkeypatch, record_property
):
    """An upgrade is stopped before each of its writes in turn"""
    for stop_at in itertools.count():
        open_store.url = f"sqlite:///{shutil.copy(tmp_path / 'store.db', tmp_path / f'{stop_at}.db')}"
        with monkeypatch.context() as patch, suppress(StoreError):
            writes = fail_from(patch, stop_at)
            await open_store().open()
        await assert_format_2_is_whole(open_store(max_events=4))
        with closing(sqlite3.connect(tmp_path / f"{stop_at}.db")) as db:
            keys = [key for (key,) in db.execute("SELECT key FROM records UNION SELECT log FROM entries")]
        assert not [key for key in keys if re.match(rb"marsrank:([um]:|{catalog}:(log|deletions|import))", key)]
        if next(writes) <= stop_at:
            break
    assert stop_at > 10
    record_property("outcome", f"the next start has the whole store, after each of {stop_at} stops")


@pytest.mark.parametrize("database", ["format-2-stopped.sql"], indirect=True)
async def test_what_a_stopped_import_and_a_stopped_consumer_had_written_is_counted(
    database, install, open_store, run_import
):
    """The import had noted two users and written one. The consumer had written a history, and not its counts."""
    install()
    store, log = open_store(), {"live": events(2), "consumed": events(3), "a": events(4), "b": events(4)}
    assert (await counted(store), store.catalog.skips.totals[-1]) == (9, 1)
    await run_import(rows_of(log) + [(user, *events(1, 9)[0], 0) for user in "ab"])
    assert_same_counts(await catalog_of(store), as_trained(log, events(1, 9) * 2))


async def test_a_user_keeps_what_is_left_of_their_retention(database, open_store):
    database.execute("UPDATE records SET expires_ms = ? WHERE length(key) = 33", [now_ms() + 60_000])
    store = open_store()
    await store.open()
    assert 0 < (await store.backend.lifetimes_ms([store.keys.user("ada")]))[0] <= 60_000


async def assert_format_2_is_whole(store):
    """It has a snapshot, then an import and each kind of change."""
    await store.refresh()
    history, catalog = await store.history("ada", skips=True), store.catalog
    assert (history.events(), history.skipped.events()) == (events(2, 4) + LATE, events(2, 20))
    assert await stored(store, "bea") == [(T0 + 1, "a", ""), (T0 + 1000, "b", "buy")]
    assert await store.deletions() == {hash_user("gone"): T0 + 999_999}
    assert await store.add_events({"ada": events(6), "gone": events(6), "visitor": [(T0 + 1, "a", "")]}) == 0
    assert [catalog.items.get(item) for item in ("a", "b", "00000001")] == [
        {"category": ["x", 1]},
        {"price": 2.5},
        None,
    ]
    assert (catalog.trend.totals[-1], catalog.skips.totals[-1]) == (11, 2)
    linked = counts_of(catalog, ["00000000", "00000001", "c", "d"])["links"]
    assert linked[0, 1] == pytest.approx([1, 1, 1], rel=0.01) and linked[3, 2] == pytest.approx([1, 1, 0], rel=0.01)


async def test_a_newer_format_is_refused_and_left_alone(database, install, open_store):
    for key, value in database.execute("SELECT key, value FROM records").fetchall():
        database.execute("UPDATE records SET value = ? WHERE key = ?", (b"\4" + value[1:], key))
    install()
    store = open_store()
    writes = store.add_events({"ada": events(1, 99)}), store.delete_user("ada"), store.set_items(["a"], [{}])
    for attempt in *writes, store.merge_user("ada", "bea"), store.open(), store.refresh(), store.history("ada"):
        with pytest.raises(StoreError, match=r"format 4.*reads formats 1 to 3.*upgrade"):
            await attempt


async def test_a_newer_sqlite_schema_is_refused(database, open_store):
    database.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="format 2"):
        await open_store().open()
