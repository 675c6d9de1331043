"""The embedded backend: one SQLite file, which several processes may share."""

import asyncio
import os
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from marsrank.events import now_ms
from marsrank.store.backends.backend import ANY, ENTRY_BYTES_PER_READ, ENTRY_HEADER, TOKEN_SIZE, Entry, Read, Write
from marsrank.store.backends.sqlite_file import SqliteFile
from marsrank.store.errors import Busy, Conflict, StoreError
from marsrank.store.rounds import Rounds
from marsrank.store.stamps import STAMP_SIZE

Result = TypeVar("Result")

_NEVER = 2**62
_KEYS_AT_ONCE = 500


class SqliteBackend:
    """Reads run on the event loop, since WAL never makes them wait. Writes run on one thread, and those that wait
    together share one transaction and its sync to the disk."""

    def __init__(self, path: Path, deadline_ms: float) -> None:
        self.description = f"sqlite:///{path}"
        self._file, self._deadline_s = SqliteFile(path.absolute()), deadline_ms / 1000
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._writes: Rounds[Callable[[sqlite3.Connection], Any], Any] = Rounds(self._transact)
        self._reader: sqlite3.Connection | None = None
        self._reader_opening = 0

    async def is_sharded(self, keys: Sequence[bytes]) -> bool:
        return False

    async def require_no_eviction(self, keys: Sequence[bytes]) -> None:
        """SQLite drops nothing."""

    def server_of(self, key: bytes) -> str:
        return ""

    def warm(self) -> None:
        """Any read opens the file."""

    def read_for_scores(self, keys: Sequence[bytes]) -> list[Read]:
        return [Read(range(len(keys)), asyncio.create_task(self._read_at_once(keys)))]

    async def _read_at_once(self, keys: Sequence[bytes]) -> list[bytes | None]:
        reader = self._reader or await self._open_reader()  # `entries` looks for a replaced file twice a second
        try:
            return list(map(_select(reader, "value", keys).get, keys))
        except sqlite3.Error as error:
            raise self._explain(error) from None

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found = await self._look(lambda db: _select(db, "value", keys))
        return list(map(found.get, keys))

    async def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        query = f"SELECT key FROM records WHERE key > ? AND +expires_ms > ? ORDER BY key LIMIT {_KEYS_AT_ONCE}"
        last = prefix
        while rows := await self._look(lambda db: db.execute(query, (last, now_ms())).fetchall()):  # noqa: B023
            keys = [key for (key,) in rows if key.startswith(prefix)]
            if not keys:
                return
            last = keys[-1]
            yield keys

    async def lifetimes_ms(self, keys: Sequence[bytes]) -> list[int]:
        ends_ms = await self._look(lambda db: _select(db, "expires_ms", keys))
        return [max(ends_ms[key] - now_ms(), 1) if ends_ms.get(key, _NEVER) < _NEVER else 0 for key in keys]

    async def clock_ms(self, key: bytes) -> int:
        query = "SELECT strftime('%s', 'now') * 1000"
        return int((await self._look(lambda db: db.execute(query).fetchone()))[0])

    async def commit(self, writes: Sequence[Write]) -> dict[bytes, StoreError]:
        try:
            return await self._write(lambda db: _commit(db, writes))
        except StoreError as error:
            return {write.key: error for write in writes}

    async def remove(self, keys: Sequence[bytes]) -> None:
        for table, column in ("records", "key"), ("entries", "log"):
            await self._write(partial(_remove, f"DELETE FROM {table} WHERE {column} = ?", keys))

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
        # Old versions of the pages would otherwise stay in the write-ahead log until they are overwritten.
        await self._on_thread(lambda: self._file.writer().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    async def purge(self) -> None:
        await self._delete("records", "expires_ms <= ?", now_ms())

    async def close(self) -> None:
        await self._writes.close()
        self._close_reader()
        await self._on_thread(self._file.close)

    async def _delete(self, table: str, condition: str, *values: object) -> None:
        """In short transactions, so that other writers get their turns."""
        query = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT 500)"
        while await self._write(lambda db: db.execute(query, values).rowcount):
            pass

    async def _look(self, job: Callable[[sqlite3.Connection], Result]) -> Result:
        if self._reader_opening != self._file.openings or not self._file.is_in_place():
            self._close_reader()
        try:
            return job(self._reader or await self._open_reader())
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _write(self, job: Callable[[sqlite3.Connection], Result]) -> asyncio.Future[Result]:
        return self._writes.submit(job)

    async def _transact(self, jobs: list[Callable[[sqlite3.Connection], Any]]) -> list[Any]:
        def transaction() -> list[Any]:
            with self._file.writer() as db:
                db.execute("BEGIN IMMEDIATE")
                results = [job(db) for job in jobs]
            if not self._file.is_in_place():
                raise Busy(f"the store {self.description} was replaced during a write")
            return results

        return await self._on_thread(transaction)

    async def _on_thread(self, job: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job)
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    async def _open_reader(self) -> sqlite3.Connection:
        await self._on_thread(self._file.writer)
        if self._reader is None:
            try:
                self._reader_opening, self._reader = self._file.openings, self._file.connect(self._deadline_s, "ro")
            except sqlite3.Error as error:
                raise self._explain(error) from None
        return self._reader

    def _close_reader(self) -> None:
        if reader := self._reader:
            self._reader = None
            reader.close()

    def _explain(self, error: sqlite3.Error | OSError) -> StoreError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            return Busy(f"the store {self.description} timed out: another process holds its lock")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return StoreError(f"the store {self.description} failed: disk full or not writable ({error})")
        return StoreError(f"the store {self.description} failed: {error}")


def _commit(db: sqlite3.Connection, writes: Sequence[Write]) -> dict[bytes, StoreError]:
    held, started_ms = _select(db, f"substr(value, 1, {STAMP_SIZE})", [write.key for write in writes]), now_ms()
    rows, conflicts, changes = [], [], defaultdict(list)
    for write in writes:
        stamp, expires_ms = held.get(write.key, b""), started_ms + write.lifetime_ms if write.lifetime_ms else _NEVER
        if write.expected in (stamp, ANY):
            rows.append((write.key, write.value, expires_ms))
            if write.companion:
                rows.append((*write.companion, expires_ms))
            if write.change:
                changes[write.log].append(write.change)
        elif stamp != write.value[:STAMP_SIZE]:
            conflicts.append(write.key)
    db.executemany(
        "INSERT INTO records (key, value, expires_ms) VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET expires_ms = excluded.expires_ms, value = excluded.value",
        rows,
    )
    for log, own in changes.items():
        body = b"".join([ENTRY_HEADER, len(own).to_bytes(4), *own])
        (end,) = db.execute("SELECT coalesce(max(position), 0) FROM entries WHERE log = ?", (log,)).fetchone()
        db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (log, end + len(body), os.urandom(TOKEN_SIZE), body))
    return dict.fromkeys(conflicts, Conflict())


def _remove(query: str, keys: Sequence[bytes], db: sqlite3.Connection) -> None:
    db.executemany(query, zip(keys))


def _select(db: sqlite3.Connection, column: str, keys: Sequence[bytes]) -> dict[bytes, Any]:
    found: dict[bytes, Any] = {}
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        part = keys[start : start + _KEYS_AT_ONCE]
        query = f"SELECT key, {column} FROM records WHERE key IN ({','.join('?' * len(part))}) AND +expires_ms > ?"
        found.update(db.execute(query, (*part, now_ms())))
    return found
