"""Keeps a catalogue equal to the snapshot plus the change log, and keeps that log short."""

import asyncio
import logging

from marsrank.events import now_ms
from marsrank.ranker.catalog import Catalog
from marsrank.store import changes
from marsrank.store.backend import ENTRY_BYTES_PER_READ, Backend, Entry
from marsrank.store.keys import Keys
from marsrank.store.single_flight import SingleFlight
from marsrank.store.snapshots import START, Cursor, Snapshot, Snapshots

COMPACT_FROM_BYTES = 1_000_000

logger = logging.getLogger(__name__)


class Follower:
    def __init__(self, backend: Backend, keys: Keys, snapshots: Snapshots, catalog: Catalog) -> None:
        self._backend, self._log, self._snapshots, self._catalog = backend, keys.log, snapshots, catalog
        self._cursor: Cursor | None = None  # None: the catalogue must be loaded
        self._snapshot = Snapshot()  # the latest that we know of
        self._rounds = SingleFlight()

    async def catch_up(self) -> None:
        """Applies every entry that was in the log at the call."""
        await self._rounds.join(self._catch_up)

    async def compact(self) -> None:
        """Writes a snapshot if the log has outgrown the last one, so the work is in proportion to the events."""
        if not self._outgrown():
            return
        stamp, head = await self._snapshots.head()
        await self.catch_up()
        self._snapshot = head.current
        if self._cursor is None or not self._outgrown() or head.busy_until_ms > now_ms():
            return
        if saved := await self._snapshots.save(self._catalog, self._cursor, stamp, head, self._in_log):
            self._snapshot = saved
            # The previous generation stays, so that workers a little behind need not reload.
            if head.current.cursor < saved.cursor:
                await self._backend.trim(self._log, head.current.cursor[0])

    async def _catch_up(self) -> None:
        while self._cursor is None or not await self._read_on(self._cursor):
            await self._reload()

    def _outgrown(self) -> bool:
        if self._cursor is None or self._cursor == START:
            return False
        grown = self._cursor[0] - self._snapshot.cursor[0]  # below zero if the log was lost and began again
        return not 0 <= grown <= max(COMPACT_FROM_BYTES, self._snapshot.size)

    async def _read_on(self, cursor: Cursor) -> bool:
        """False if the cursor's entry is gone: it was trimmed, or lost in a crash or a failover."""
        while True:
            entries = await self._backend.entries(self._log, cursor[0])
            if not _continues(entries, cursor):
                return False
            cursor = self._apply(entries, cursor)
            if sum(len(entry.body) for entry in entries) < ENTRY_BYTES_PER_READ:
                return True
            await asyncio.sleep(0)

    def _apply(self, entries: list[Entry], cursor: Cursor) -> Cursor:
        for entry in entries:
            if entry.body:
                decoded = changes.decode(entry.body)
                self._cursor = None  # a fault half-way must lead to a reload, and not to a second count
                for change in decoded:
                    change.apply(self._catalog)
                cursor = entry.position, entry.token
                self._cursor = cursor
        self._cursor = cursor
        return cursor

    async def _reload(self) -> None:
        self._cursor = None
        snapshot = (await self._snapshots.head())[1].current
        if await self._in_log(snapshot.cursor) and await self._snapshots.load(snapshot, self._catalog, False):
            self._snapshot, self._cursor = snapshot, snapshot.cursor
        elif (await self._snapshots.head())[1].current == snapshot:  # or else it was just superseded: try again
            await self._salvage(snapshot)

    async def _salvage(self, snapshot: Snapshot) -> None:
        logger.warning("part of the item trend is missing from the store (evicted or deleted?); using what is left")
        cursor = snapshot.cursor if await self._in_log(snapshot.cursor) else START
        entries = await self._backend.entries(self._log, cursor[0])
        await self._snapshots.load(snapshot, self._catalog, True)
        if (await self._snapshots.head())[1].current == snapshot:
            self._snapshot = snapshot
            self._apply(entries, cursor)

    async def _in_log(self, cursor: Cursor) -> bool:
        return _continues(await self._backend.entries(self._log, cursor[0]), cursor)


def _continues(entries: list[Entry], cursor: Cursor) -> bool:
    if cursor == START:
        return not entries or entries[0].position == len(entries[0].body)
    return bool(entries) and (entries[0].position, entries[0].token) == cursor
