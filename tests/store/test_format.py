"""format-N.sql is a store as a release wrote it. Never regenerate one: later releases must open it as it is."""

import sqlite3
from contextlib import closing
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
    counts_of,
    events,
    eventually,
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


@pytest.fixture(params=["sqlite", "redis"])
def install(request, database):
    """Redis holds the same keys and values as the file."""

    def install():
        if request.param == "redis":
            server = request.getfixturevalue("own_redis")
            for key, value in database.execute("SELECT key, value FROM records"):
                server.command("SET", key, value)
            for log, position, token, body in database.execute("SELECT * FROM entries ORDER BY position"):
                server.command("XADD", log, f"{position}-0", "t", token, "b", body)

    return install


async def test_format_1_opens(install, open_store):
    install()
    store = open_store(max_events=4)
    await store.check()
    await store.refresh()
    assert await stored(store, "ada") == events(2, 4) + LATE
    assert await stored(store, "bea") == [(T0 + 1, "a", ""), (T0 + 1000, "b", "buy")]
    assert await store.deleted_until(["ada", "gone"]) == [0, T0 + 999_999]
    assert_trend(store.catalog, events(6) + LATE)
    assert store.catalog.items.get("00000001") == {"category": "a|b"}
    assert store.catalog.items.get("é\0") == {"category": "c"}
    assert await store.add_events({"ada": events(12), "gone": events(12)}) == 6


async def test_one_import_gives_a_store_of_format_1_its_links_and_doubles_nothing(
    install, open_store, run_import, eager_compaction, capsys
):
    install()
    store, live, imported = open_store(max_events=4), (T0 + 20_000, "live", ""), (T0 + 30_000, "imported", "")
    await store.add_events({"bea": [live]})
    await store.follower.compact()
    whole = {"ada": [*events(6), *LATE, imported], "bea": await stored(store, "bea")}  # bea is not in the log
    for is_upgrade in True, False:
        await run_import(rows_of({"ada": whole["ada"], "gone": events(3)}), max_events=4)
        assert ("Upgraded" in capsys.readouterr().out) == is_upgrade
        for one in store, open_store():
            await one.refresh()
            assert_trend(one.catalog, [*events(6), *LATE, live, imported])
            assert_same_counts(one.catalog, as_trained(whole), names=["links"])
            assert one.catalog.items.get("00000001") == {"category": "a|b"}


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
async def test_format_2_opens(database, install, open_store):
    """It has a snapshot, then an import and each kind of change."""
    install()
    store = open_store(max_events=4)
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
        database.execute("UPDATE records SET value = ? WHERE key = ?", (b"\3" + value[1:], key))
    install()
    store = open_store()
    writes = store.add_events({"ada": events(1, 99)}), store.delete_user("ada"), store.set_items(["a"], [{}])
    for attempt in *writes, store.merge_user("ada", "bea"), store.check(), store.refresh(), store.history("ada"):
        with pytest.raises(StoreError, match=r"format 3.*reads formats 1 to 2.*upgrade"):
            await attempt


async def test_a_newer_sqlite_schema_is_refused(database, open_store):
    database.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="format 2"):
        await open_store().check()
