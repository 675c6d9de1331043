"""What only the embedded store has to face: other processes, kill -9 and its own disk."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from marsrank.store.store import StoreError
from tests.store.samples import T0, counted, events, eventually, following, stored

WRITER = f"""
import asyncio, sys
from tests.store.samples import PlainStore

async def write(url, namespace, item):
    store = PlainStore(url, namespace, max_events=10_000)
    for number in range(3000):
        await store.add_events({{"u": [({T0} + number, item + str(number), "")]}})
        print(number, flush=True)

asyncio.run(write(*sys.argv[1:]))
"""

SYNCED = """
import asyncio, os, sys
from marsrank.store.backends.backend import Write
from marsrank.store.backends.urls import backend_for

async def write(url):
    backend = backend_for(url, 1000)
    for turn in range(10):
        await asyncio.gather(*(backend.commit([Write(b"%d-%d" % (turn, n), b"", b"value")]) for n in range(100)))
        os.write(1, b"acknowledged")
    await backend.close()

asyncio.run(write(sys.argv[1]))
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
            acknowledged |= {(T0 + int(line), item + str(int(line)), "") for line in lines + writer.stdout.readlines()}
    history = await stored(open_store(), "u")
    assert acknowledged <= set(history)
    assert await counted(open_store()) == len(history)


async def test_a_full_disk_refuses_writes_with_the_cause_and_still_reads(path, open_store):
    store = open_store()
    await store.add_events({"u": events(1)})
    store.backend._file.writer().execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="disk full"):
        await store.add_events({f"u{number}": events(100) for number in range(50)})
    assert (await stored(store, "u"), await counted(store)) == (events(1), 1)
    store.backend._file.writer().execute("PRAGMA max_page_count = 100000")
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
            await eventually(lambda: db.execute("SELECT count(*) FROM records").fetchone()[0] < 10)


async def test_a_file_that_is_no_database_is_named(path, open_store):
    path.parent.mkdir()
    path.write_text("user_id,item_id,timestamp\n" * 100)
    with pytest.raises(StoreError, match=r"store\.db failed: file is not a database"):
        await open_store().open()


@pytest.mark.fault
def test_nothing_is_acknowledged_before_its_sync(tmp_path, record_property):
    """Power loss under SQLite, traced as system calls"""
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "-y", "--seccomp-bpf", "-o", trace, "-e", "trace=pwrite64,fsync,fdatasync,write"]
    subprocess.run(
        [*strace, sys.executable, "-c", SYNCED, f"sqlite:///{tmp_path}/store.db"], check=True, stdout=subprocess.DEVNULL
    )
    unsynced, syncs, rounds = False, 0, 0
    for call in trace.read_text().splitlines():
        if "store.db-wal>" in call:
            unsynced = "pwrite64(" in call
            syncs += not unsynced
        elif '"acknowledged' in call:
            rounds += 1
            assert not unsynced
    assert rounds == 10 and syncs < 20
    record_property("outcome", f"1,000 writes in rounds of 100: all synced before their answer, in {syncs} syncs")


def move_over(path, other):
    other.replace(path)


def remove_and_copy(path, other):
    for own in path.parent.iterdir():
        own.unlink()
    shutil.copy(other, path)


@pytest.mark.fault
@pytest.mark.parametrize("replace", [move_over, remove_and_copy])
async def test_every_worker_follows_a_replaced_file(path, open_store, tmp_path, replace, record_property):
    """The SQLite file is replaced while two workers use it"""
    backup = open_store(f"sqlite:///{tmp_path}/backup.db")
    await backup.add_events({"restored": events(3)})
    await backup.close()
    workers = [open_store(), open_store()]
    for number, worker in enumerate(workers):
        await worker.add_events({f"old{number}-{user}": events(50) for user in range(100)})
    replace(path, tmp_path / "backup.db")
    for number, worker in enumerate(workers):
        assert await worker.add_events({"new": events(1, number)}) == 1
    for worker in *workers, open_store():
        assert [len(await stored(worker, user)) for user in ("restored", "new", "old0-0")] == [3, 2, 0]
    for worker in open_store.opened:
        await worker.close()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert await stored(open_store(), "new") == events(2)
    record_property("outcome", "both follow the new file, which stays intact")


async def test_writes_are_refused_while_the_file_is_away_and_it_keeps_all_that_it_had(path, open_store):
    store = open_store()
    await store.add_events({"u": events(1)})
    away = path.rename(path.with_suffix(".away"))
    with pytest.raises(StoreError, match="was removed"):
        await store.add_events({"u": events(2)})
    assert list(path.parent.iterdir()) == [away]
    away.rename(path)
    assert await store.add_events({"u": events(2)}) == 1


async def test_writes_are_refused_once_the_write_ahead_log_is_removed(path, open_store):
    store = open_store()
    await store.add_events({"u": events(1)})
    path.with_name("store.db-wal").unlink()
    with pytest.raises(StoreError, match="restart"):
        await store.add_events({"u": events(2)})
