"""Keeps a catalogue equal to the snapshot plus the change log, and keeps that log short."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.store import format1
from marsrank.store.backend import ENTRY_BYTES_PER_READ, Backend, Entry
from marsrank.store.changes import Change, Imported
from marsrank.store.keys import Keys
from marsrank.store.log import BODY_START, START, Cursor, entries_after
from marsrank.store.replica import Replica, warm_up
from marsrank.store.single_flight import SingleFlight
from marsrank.store.snapshots import Snapshot, Snapshots
from marsrank.store.stamps import decode
from marsrank.store.tables import ITEMS_IN_CHUNK, Chunk, Table

COMPACT_FROM_BYTES = 4_000_000

logger = logging.getLogger(__name__)


class Follower:
    def __init__(self, backend: Backend, keys: Keys, snapshots: Snapshots, catalog: Catalog) -> None:
        self.has_started = False
        self.is_loading = False  # a snapshot or an import, which can take seconds
        self.flushes = 0
        self._backend, self._log, self._snapshots, self._catalog = backend, keys.log, snapshots, catalog
        self._replica, self._replica_turn = Replica(catalog), asyncio.Lock()
        self._cursor: Cursor | None = None  # None: the catalogue must be loaded
        self._snapshot = Snapshot()  # the latest that we know of
        self._imports: dict[int, Table] = {}  # those merged since, by their place in the log
        self._events = 0.0  # in the trend, when we were last up to date
        self._rounds = SingleFlight()

    async def catch_up(self) -> None:
        """Applies every entry that was in the log at the call."""
        if not self.has_started:
            self.has_started = True
            warm_up()
        await self._rounds.join(self._catch_up)

    async def add_items(self, ids: Sequence[str]) -> Ints:
        rows = np.empty(len(ids), np.int64)
        for start in range(0, len(ids), ITEMS_IN_CHUNK):
            part = slice(start, start + ITEMS_IN_CHUNK)
            async with self._replica_turn:
                rows[part] = await self._replica.add(ids[part], in_store=False)
            await asyncio.sleep(0)
        return rows

    async def compact(self) -> None:
        """Writes a snapshot if the log has outgrown the last one, so the work is in proportion to the events."""
        if not self._outgrown():
            return
        stamp, head = await self._snapshots.head()
        await self.catch_up()
        self._note_snapshot(head.current)
        if not self._outgrown() or head.is_claimed() or not (claim := await self._snapshots.claim(stamp, head)):
            return
        async with self._replica_turn:
            cursor, imports = self._cursor, list(self._imports.values())
            if cursor is None:
                return
            chunks = await self._replica.freeze()
        if saved := await self._snapshots.save(chunks, cursor, imports, claim, head):
            self._note_snapshot(saved)
            # The previous generation stays, so that workers a little behind need not reload.
            if head.current.cursor < saved.cursor:
                await self._backend.trim(self._log, head.current.cursor[0])

    async def _catch_up(self) -> None:
        async with self._replica_turn:
            while self._cursor is None or not await self._read_on(self._cursor):
                with self._loading():
                    await self._reload()
        events = self._catalog.trend.totals[-1]
        if events < self._events / 2:
            self.flushes += 1
            logger.error(
                "the store has lost its data (flushed, evicted or replaced?): its trend had %s events, and now has %s. "
                "Users are cold until a backup is restored or the log is imported again",
                *(f"{count:,.0f}" for count in (self._events, events)),
            )
        self._events = events

    async def _read_on(self, cursor: Cursor) -> bool:
        """False if the catalogue must be reloaded."""
        while (entries := await entries_after(self._backend, self._log, cursor)) is not None:
            if not await self._apply(entries):
                return False
            if sum(len(entry.body) for entry in entries) < ENTRY_BYTES_PER_READ:
                return True
            cursor = entries[-1].position, entries[-1].token
            await asyncio.sleep(0)
        return False

    async def _apply(self, entries: list[Entry]) -> bool:
        for entry in entries:
            if entry.body[0] == format1.FORMAT:
                tables, changes = format1.entry_tables(entry.body), []
            else:
                tables, changes = [], decode(entry.body, list[Change], "an entry of the change log", BODY_START)
            self._cursor = None  # a fault half-way must lead to a reload, and not to a second count
            for table in tables:
                await self._replica.merge(_each(table))
            for number, change in enumerate(changes):
                if number:
                    await asyncio.sleep(0)
                await self._replica.apply(change)
                if isinstance(change, Imported) and not await self._merge_import(change.table, entry.position):
                    return False
            self._cursor = entry.position, entry.token
        return True

    async def _merge_import(self, table: Table, position: int) -> bool:
        """False if its chunks are gone because a newer snapshot includes them."""
        with self._loading():
            if not await self._replica.merge(self._snapshots.read(table)):
                if (await self._snapshots.head())[1].current != self._snapshot:
                    return False
                _warn_of_gap()
        self._imports[position] = table
        return True

    async def _reload(self) -> None:
        """Leaves the cursor unset if it has to be tried again."""
        self._cursor, self._imports = None, {}
        self._snapshot = snapshot = (await self._snapshots.head())[1].current
        is_whole = await self._replica.replace(self._snapshots.read(snapshot.table, snapshot.format1_times_ms))
        log_continues = await entries_after(self._backend, self._log, snapshot.cursor) is not None
        if not (is_whole and log_continues):
            if (await self._snapshots.head())[1].current != snapshot:
                return  # it was just superseded
            _warn_of_gap()
        if log_continues:
            self._cursor = snapshot.cursor
        else:
            self._cursor = START
            await self._apply(await self._backend.entries(self._log, 0))

    def _note_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot != self._snapshot:
            self._imports = {place: table for place, table in self._imports.items() if place > snapshot.cursor[0]}
        self._snapshot = snapshot

    def _outgrown(self) -> bool:
        if self._cursor is None or self._cursor == START:
            return False
        grown = self._cursor[0] - self._snapshot.cursor[0]  # below zero if the log was lost and began again
        imported = sum(table.size for table in self._imports.values())
        return grown < 0 or grown + imported > max(COMPACT_FROM_BYTES, self._snapshot.table.size)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        was_loading, self.is_loading = self.is_loading, True
        try:
            yield
        finally:
            self.is_loading = was_loading


async def _each(chunks: list[Chunk]) -> AsyncIterator[Chunk]:
    for chunk in chunks:
        yield chunk


def _warn_of_gap() -> None:
    logger.warning("part of the catalogue is missing from the store (evicted or deleted?); using what is left")
