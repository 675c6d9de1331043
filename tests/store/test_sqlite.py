"""What only the embedded store has to face: other processes, kill -9 and its own disk."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from marsrank.store.store import StoreError
from tests.store.samples import T0, counted, events, eventually, following, stored

WRITER = f"""
import asyncio, sys
from marsrank.store.store import Store

async def write(url, namespace, item):
    store = Store(url, namespace, max_events=10_000)
    for number in range(3000):
        await store.add_events({{"u": [({T0} + number, item, "")]}})
        print(number, flush=True)

asyncio.run(write(*sys.argv[1:]))
"""


@pytest.fixture
def path(tmp_path, open_store):
    open_store.url = f"sqlite:///{tmp_path}/new folder/store.db"
    return tmp_path / "new folder" / "store.db"


async def test_what_several_processes_acknowledged_survives_kill_9(path, open_store):
    command, acknowledged = [sys.executable, "-c", WRITER, open_store.url, open_store.namespace], set()
    writers = {item: subprocess.Popen([*command, item], stdout=subprocess.PIPE) for item in "abc"}
    for item, writer in writers.items():
        with writer:
            lines = [writer.stdout.readline() for _ in range(20)]
            writer.kill()
            acknowledged |= {(T0 + int(line), item, "") for line in lines + writer.stdout.readlines()}
    history = await stored(open_store(), "u")
    assert acknowledged <= set(history)
    assert len(acknowledged) <= await counted(open_store()) <= len(history)


async def test_a_full_disk_refuses_writes_with_the_cause_and_still_reads(path, open_store):
    store = open_store()
    await store.add_events({"u": events(1)})
    store._backend._writer.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="disk full"):
        await store.add_events({f"u{number}": events(100) for number in range(50)})
    assert (await stored(store, "u"), await counted(store)) == (events(1), 1)
    store._backend._writer.execute("PRAGMA max_page_count = 100000")
    assert await store.add_events({"u0": events(100)}) == 100


async def test_reads_go_on_while_another_process_holds_the_lock(path, open_store):
    store = open_store()
    await store.add_events({"u": events(1)})
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="timed out"):
            await store.add_events({"u": events(2)})
        assert await stored(open_store(), "u") == events(1)


async def test_expired_users_leave_the_file(path, open_store):
    store = open_store(retention_days=1e-9)
    await store.add_events({f"u{number}": events(1) for number in range(1200)})
    await store.delete_user("deleted")
    await eventually(lambda: store.deleted_until(["deleted"]))
    with closing(sqlite3.connect(path)) as db:
        async with following(store):
            await eventually(lambda: db.execute("SELECT count(*) FROM records").fetchall() == [(2,)])


async def test_a_file_that_is_no_database_is_named(path, open_store):
    path.parent.mkdir()
    path.write_text("user_id,item_id,timestamp\n" * 100)
    with pytest.raises(StoreError, match=r"store\.db failed: file is not a database"):
        await open_store().check()
