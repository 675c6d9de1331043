"""The embedded backend: one SQLite file, which several processes may share."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from marsrank.events import now_ms
from marsrank.store.backend import ENTRY_BYTES_PER_READ, WRITER_MEMORY_US, Entry, entry_token
from marsrank.store.errors import Busy, Conflict, StoreError
from marsrank.store.stamps import FORMAT, STAMP_SIZE, require_format

Result = TypeVar("Result")

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (key BLOB NOT NULL UNIQUE, expires_ms INTEGER NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires_ms);
CREATE TABLE IF NOT EXISTS entries (log BLOB, position INTEGER, token BLOB, body BLOB, UNIQUE (log, position));
CREATE TABLE IF NOT EXISTS writers (writer BLOB PRIMARY KEY, number_us INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_NEVER = 2**62
_LOCK_WAIT_S = 2.0
_KEYS_AT_ONCE = 500


class SqliteBackend:
    """Reads run on the event loop, since WAL never makes them wait. Writes run on one thread."""

    def __init__(self, path: Path, deadline_ms: float) -> None:
        self.description = f"sqlite:///{path}"
        self._path, self._deadline_s = path.absolute(), deadline_ms / 1000
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None

    def warm(self) -> None:
        """Any read opens the file."""

    async def read_one(self, key: bytes) -> bytes | None:
        reader = self._reader or await self._open()
        try:
            rows = reader.execute("SELECT value FROM records WHERE key = ? AND expires_ms > ?", (key, now_ms()))
            return next((value for (value,) in rows.fetchall()), None)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found = await self._look(lambda db: _select(db, "value", keys))
        return list(map(found.get, keys))

    async def swap(self, changes: dict[bytes, tuple[bytes, bytes]], lifetime_ms: int) -> dict[bytes, StoreError]:
        def swap(db: sqlite3.Connection) -> dict[bytes, StoreError]:
            held = _select(db, f"substr(value, 1, {STAMP_SIZE})", list(changes))
            expires_ms = now_ms() + lifetime_ms if lifetime_ms else _NEVER
            rows, conflicts = [], []
            for key, (expected, value) in changes.items():
                if (stamp := held.get(key, b"")) == expected:
                    rows.append((key, expires_ms, value))
                elif stamp != value[:STAMP_SIZE]:
                    conflicts.append(key)
            db.executemany(
                "INSERT INTO records VALUES (?, ?, ?) "
                "ON CONFLICT (key) DO UPDATE SET expires_ms = excluded.expires_ms, value = excluded.value",
                rows,
            )
            return dict.fromkeys(conflicts, Conflict())

        try:
            return await self._write(swap)
        except StoreError as error:
            return dict.fromkeys(changes, error)

    async def remove(self, keys: Sequence[bytes]) -> None:
        await self._write(lambda db: db.executemany("DELETE FROM records WHERE key = ?", zip(keys)).rowcount)

    async def append(self, log: bytes, writer: bytes, number_us: int, body: bytes) -> None:
        def append(db: sqlite3.Connection) -> None:
            if db.execute(
                "INSERT INTO writers VALUES (?, ?) ON CONFLICT (writer) "
                "DO UPDATE SET number_us = excluded.number_us WHERE excluded.number_us > number_us",
                (writer, number_us),
            ).rowcount:
                (end,) = db.execute("SELECT max(position) FROM entries WHERE log = ?", (log,)).fetchone()
                entry = log, (end or 0) + len(body), entry_token(writer, number_us), body
                db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", entry)

        await self._write(append)

    async def entries(self, log: bytes, position: int) -> list[Entry]:
        def entries(db: sqlite3.Connection) -> list[Entry]:
            query = (
                "SELECT position, token, CASE position WHEN :start THEN x'' ELSE body END FROM entries "
                "WHERE log = :log AND position >= :start ORDER BY position"
            )
            found, size = [], 0
            with closing(db.execute(query, {"log": log, "start": position})) as rows:
                for row in rows:
                    found.append(Entry(*row))
                    if (size := size + len(row[2])) >= ENTRY_BYTES_PER_READ:
                        break
            return found

        return await self._look(entries)

    async def trim(self, log: bytes, position: int) -> None:
        await self._delete("entries", "log = ? AND position < ?", log, position)

    async def purge(self) -> None:
        await self._delete("records", "expires_ms <= ?", now_ms())
        await self._delete("writers", "number_us < ?", now_ms() * 1000 - WRITER_MEMORY_US)

    async def close(self) -> None:
        await self._on_thread(self._close_writer)
        if reader := self._reader:
            self._reader = None
            reader.close()

    async def _delete(self, table: str, condition: str, *values: object) -> None:
        """In short transactions, so that other writers get their turns."""
        query = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT 500)"
        while await self._write(lambda db: db.execute(query, values).rowcount):
            pass

    async def _look(self, job: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            return job(self._reader or await self._open())
        except sqlite3.Error as error:
            raise self._explain(error) from None

    async def _write(self, job: Callable[[sqlite3.Connection], Result]) -> Result:
        def transaction() -> Result:
            with self._open_writer() as db:
                db.execute("BEGIN IMMEDIATE")
                return job(db)

        return await self._on_thread(transaction)

    async def _on_thread(self, job: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job)
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    async def _open(self) -> sqlite3.Connection:
        await self._on_thread(self._open_writer)
        self._reader = self._reader or self._connect(self._deadline_s)
        return self._reader

    def _open_writer(self) -> sqlite3.Connection:
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            db = self._connect(_LOCK_WAIT_S)
            try:
                _prepare(db)
            except BaseException:
                db.close()
                raise
            self._writer = db
        return self._writer

    def _close_writer(self) -> None:
        if writer := self._writer:
            self._writer = None
            writer.close()

    def _connect(self, lock_wait_s: float) -> sqlite3.Connection:
        return sqlite3.connect(self._path, lock_wait_s, isolation_level=None, check_same_thread=False)

    def _explain(self, error: sqlite3.Error | OSError) -> StoreError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            return Busy(f"the store {self.description} timed out: another process holds its lock")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return StoreError(f"the store {self.description} failed: disk full or not writable ({error})")
        return StoreError(f"the store {self.description} failed: {error}")


def _prepare(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -32000")
    db.execute("PRAGMA journal_size_limit = 64000000")
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found:
        require_format(found)
    give_up_at = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # workers start together, and this statement waits for no lock
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
    if not found:
        db.executescript(_SCHEMA)


def _select(db: sqlite3.Connection, column: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        part = keys[start : start + _KEYS_AT_ONCE]
        query = f"SELECT key, {column} FROM records WHERE key IN ({','.join('?' * len(part))}) AND +expires_ms > ?"
        found.update(db.execute(query, (*part, now_ms())))
    return found
