"""An import, step by step.

Before a batch of histories is written, its new events are noted in the store. At the end all noted events are counted,
those of an earlier import that was stopped too, and one entry of the change log makes the counts take effect.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from marsrank.events import now_ms
from marsrank.store.bulk.batches import SortedLog
from marsrank.store.bulk.counting import count_table
from marsrank.store.bulk.items import import_items
from marsrank.store.bulk.lease import Lease
from marsrank.store.bulk.uncounted import Uncounted, UncountedRows
from marsrank.store.changes import Imported, LinksCleared
from marsrank.store.errors import Busy, StoreError, Unreachable
from marsrank.store.log import clock_us, entry_body
from marsrank.store.merge import Added, Posted, counted_events
from marsrank.store.snapshots import new_table
from marsrank.store.stamps import decode, encode
from marsrank.store.store import Store
from marsrank.store.tables import ChunkMaker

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
    linked_old_events: bool = False


class Loader:
    def __init__(self, store: Store, db: DuckDBPyConnection, log: SortedLog, on_progress: OnProgress) -> None:
        self._store, self._db, self._log, self._on_progress = store, db, log, on_progress
        self._lease, self._totals = Lease(store), Totals(log.users)
        self._users_written = 0

    async def run(self) -> Totals:
        """Nobody waits on an import by the millisecond, so it sits out a stall or a failover."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return await self._import()
            except (Unreachable, Busy):
                await asyncio.sleep(attempt)
        return await self._import()

    async def _import(self) -> Totals:
        store, totals = self._store, self._totals
        async with self._lease.held(lambda: self._on_progress("Waiting for another import", 0)):
            await store.publisher.mark_format()
            await self._finish_commit()
            self._on_progress("Importing items", 0)
            await store.refresh()
            await store.follower.compact()
            totals.items, changed_items = await import_items(self._db, store)
            totals.changed_items = max(totals.changed_items, changed_items)
            if (await store.snapshots.head())[1].lacks_links:
                await self._link_old_events()
            await self._write_histories()
            chunks = await count_table(await self._read_batches(), lambda done: self._on_progress("Counting", done))
            await self._commit(chunks, counts_batches=True)
        return totals

    async def _write_histories(self) -> None:
        self._totals.events = self._totals.skips = self._users_written = 0
        batches = self._batches()

        async def write() -> None:
            for batch in batches:
                await self._write_batch(batch)

        # Several at a time, so that we pack while the store writes.
        for fault in await asyncio.gather(*(write() for _ in range(_BATCHES_AT_ONCE)), return_exceptions=True):
            if fault:
                raise fault

    async def _write_batch(self, batch: Mapping[bytes, Posted]) -> None:
        store, totals = self._store, self._totals
        key, stamp = b"", b""

        async def note(writes: dict[bytes, Added]) -> None:
            nonlocal key, stamp
            uncounted = Uncounted.of(writes)
            if uncounted.names or key:  # after a conflict, what was noted before is replaced
                key = key or store.keys.uncounted(await self._reserve_number())
                if not (stamp := await store.cas.put(key, stamp, encode(uncounted)) or b""):
                    raise StoreError("another import is writing to this namespace; run this one again after it")

        def add_up(writes: list[Added]) -> None:
            totals.new_events += sum([len(added.events) for added in writes])
            totals.new_skips += sum([len(added.skips) for added in writes])

        await store.users.add(batch, add_up, before_commit=note)
        totals.events += sum([len(posted.events) for posted in batch.values()])
        totals.skips += sum([len(posted.skips) for posted in batch.values()])
        self._users_written += len(batch)
        self._on_progress("Importing events", self._users_written / totals.users)

    async def _reserve_number(self) -> int:
        number = self._lease.state.batches
        self._lease.state.batches += 1
        await self._lease.save()
        return number

    async def _read_batches(self) -> UncountedRows:
        rows = UncountedRows()
        for number in range(self._lease.state.batches):
            (stored,) = await self._store.backend.read([self._store.keys.uncounted(number)])
            if stored:
                rows.add(decode(stored, Uncounted, "a batch of an import"))
            await asyncio.sleep(0)
        return rows

    async def _link_old_events(self) -> None:
        """Counts the links of the events that format 1 counted for the trend alone. Workers may have linked some of
        them since, so it starts from no links, and is therefore safe to repeat."""
        store, rows, done = self._store, UncountedRows(), set[bytes]()
        self._on_progress("Linking the stored events", 0)
        await store.publisher.publish([LinksCleared()])
        until_ms = now_ms()  # workers link the events after this

        async def add(batch: Mapping[bytes, Posted]) -> None:
            writes = {}
            for (key, posted), (_, record) in zip(batch.items(), await store.users.load(list(batch)), strict=True):
                events = counted_events(record, posted.events, until_ms)
                writes[key] = Added.among(events, events)
            rows.add(Uncounted.of(writes))
            done.update(batch)
            await asyncio.sleep(0)

        for batch in self._batches():
            await add(batch)
        async for keys in store.users.scan():
            await add({key: Posted(()) for key in keys if key not in done})
        chunks = await count_table(rows, lambda share: self._on_progress("Linking the stored events", share), True)
        await self._commit(chunks, counts_batches=False)
        await store.snapshots.mark_linked()
        self._totals.linked_old_events = True

    async def _commit(self, chunks: Sequence[ChunkMaker], counts_batches: bool) -> None:
        state = self._lease.state
        if chunks:
            self._on_progress("Saving the counts", 0)
            state.table = table = new_table(chunks)
            await self._lease.save()
            state.table, state.number_us = await self._store.snapshots.write(table, chunks), clock_us()
        state.batches_are_counted = counts_batches
        await self._lease.save()
        await self._finish_commit()

    async def _finish_commit(self) -> None:
        """Each step is safe to repeat, so the next import can do what a stopped one left undone."""
        store, state = self._store, self._lease.state
        if table := state.table:
            if state.number_us:
                body = entry_body([Imported(now_ms(), table)])
                await store.backend.append(store.keys.log, bytes.fromhex(table.name), state.number_us, body)
            else:
                await store.snapshots.remove([table])
            state.table, state.number_us = None, 0
            await self._lease.save()
        if state.batches_are_counted:
            if state.batches:
                await store.backend.remove(list(map(store.keys.uncounted, range(state.batches))))
            state.batches, state.batches_are_counted = 0, False
            await self._lease.save()

    def _batches(self) -> Iterator[dict[bytes, Posted]]:
        for batch in self._log.batches():
            yield dict(zip(map(self._store.keys.user, batch), batch.values(), strict=True))
