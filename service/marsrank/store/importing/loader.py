"""An import writes users as a live request does. A large one has their runs wait in the backlog, and at its end counts
all that is there in order of time, so an import that is stopped and run again equals one that was not."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from marsrank.store.changes import Change, Chosen, Skipped, count_new
from marsrank.store.errors import Busy, StoreError, Unreachable
from marsrank.store.importing.batches import SortedLog
from marsrank.store.importing.items import import_items
from marsrank.store.keys import BACKLOG, CHANGES
from marsrank.store.store import Store

# A row costs each worker about as much to count as this many bytes of a snapshot cost it to load.
SNAPSHOT_BYTES_A_ROW = 200
_BATCHES_AT_ONCE = 3
_ATTEMPTS = 5
# Told the name of a step, and the share of it that is done.
OnProgress = Callable[[str, float], None]


@dataclass
class Totals:
    users: int
    events: int = 0
    new_events: int = 0
    skips: int = 0
    new_skips: int = 0
    items: int = 0
    changed_items: int = 0


class Loader:
    def __init__(self, store: Store, db: DuckDBPyConnection, log: SortedLog, on_progress: OnProgress) -> None:
        self._store, self._db, self._log, self._on_progress = store, db, log, on_progress
        self._totals = Totals(log.users)

    async def run(self) -> Totals:
        """Nobody waits on an import by the millisecond, so it sits out a stall or a failover."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return await self._import()
            except (Unreachable, Busy):
                await asyncio.sleep(attempt)
        return await self._import()

    async def _import(self) -> Totals:
        store, totals, replica = self._store, self._totals, self._store.replica
        self._on_progress("Importing items", 0)
        replica.salvages = True
        await store.refresh()
        totals.items, changed_items = await import_items(self._db, store)
        totals.changed_items = max(totals.changed_items, changed_items)
        is_large = self._log.rows * SNAPSHOT_BYTES_A_ROW > replica.follower.snapshot.size
        await self._write_users(BACKLOG if is_large else CHANGES)
        await replica.compactor.fold(replica.follower, self._on_progress)
        return totals

    async def _write_users(self, log: bytes) -> None:
        store, totals, batches = self._store, self._totals, self._log.batches()
        totals.events = totals.skips = users = 0

        async def write() -> None:
            nonlocal users
            for batch in batches:
                by_key = dict(zip(map(store.keys.user, batch), batch.values(), strict=True))
                changes: list[Change] = []
                for outcome in (await store.users.add(by_key, log, rewrite=False)).values():
                    if isinstance(outcome, StoreError):
                        raise outcome
                    changes += outcome.changes
                totals.new_events += count_new(changes, Chosen)
                totals.new_skips += count_new(changes, Skipped)
                totals.events += sum([len(posted.events) for posted in batch.values()])
                totals.skips += sum([len(posted.skips) for posted in batch.values()])
                users += len(batch)
                self._on_progress("Importing events", users / totals.users)

        # Several at a time, so that we pack while the store writes.
        for fault in await asyncio.gather(*(write() for _ in range(_BATCHES_AT_ONCE)), return_exceptions=True):
            if fault:
                raise fault
