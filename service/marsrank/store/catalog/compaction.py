"""Replaces the snapshot, so that the logs stay short and hold no deleted user's events for long."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from time import monotonic

import numpy as np

from marsrank.arrays import Flags
from marsrank.ranker.catalog.items import AVAILABLE
from marsrank.store.catalog.chunks import chunks_of, frozen, has_state
from marsrank.store.catalog.follower import Follower
from marsrank.store.catalog.forgetting import LEAST_SHARE, forgettable
from marsrank.store.catalog.snapshots import Claim, Snapshot, Snapshots
from marsrank.store.changes import Change, Chosen, Marker, Run, changes_in
from marsrank.store.errors import Conflict
from marsrank.store.keys import BACKLOG, CHANGES
from marsrank.store.log import ANYWHERE, START, Cursor, CursorLost, appending, cursor_of, holds, pages_after

COMPACT_FROM_BYTES = 4_000_000
# A deletion waits for others to share its snapshot: this long for each byte of the last one, within these limits.
ERASURE_WAIT_S_A_BYTE, ERASURE_WAITS_S = 1e-6, (3.0, 180.0)
# The logs keep what a new snapshot includes for a while, so that a worker who is a little behind need not load it.
TRIM_WAIT_S = 5.0
_ROWS_REVIEWED_A_SECOND = 20_000


class Compactor:
    def __init__(self, snapshots: Snapshots, most_bare_items: int) -> None:
        self._snapshots, self._backend, self._keys = snapshots, snapshots.backend, snapshots.keys
        self._most_bare_items = most_bare_items
        self._trimmed, self._untrimmed, self._trim_at = "", "", 0.0  # snapshots, by name
        self._review_at, self._reviewed_size = 0.0, 0

    async def compact(self, follower: Follower) -> None:
        """A worker's regular round. It writes a snapshot if one is due and no other process is at it."""
        stamp, head = await self._snapshots.head()
        current = head.current
        if not (head.is_upgraded and follower.is_following and current.edition == follower.snapshot.edition):
            return
        if current.name != self._untrimmed:
            self._untrimmed, self._trim_at = current.name, monotonic() + TRIM_WAIT_S
        elif monotonic() >= self._trim_at:
            await self._trim(current)
        erased_since = _first_erasure(follower, current)
        wait_s = np.clip(current.size * ERASURE_WAIT_S_A_BYTE, *ERASURE_WAITS_S)
        is_due = _has_outgrown(follower, current) or (erased_since and monotonic() >= erased_since + wait_s)
        # Until there is a snapshot, a lost log looks like a new store, and hidden items would return.
        items = follower.catalog.items
        is_due = is_due or (not current.name and (items.has_deleted or AVAILABLE in items.columns))
        if head.is_claimed() or not (is_due or self._has_many_to_forget(follower)):
            return
        with suppress(Conflict):
            async with self._snapshots.claiming(stamp, head) as claim:
                await self._mark(claim, follower)
                if _first_erasure(follower, current) and await self._backlogs(current):
                    await self._fold(claim, Follower(self._snapshots), lambda _: None)
                else:
                    await self._save_live(claim, follower)

    async def fold(self, follower: Follower, on_progress: Callable[[str, float], None], always: bool = False) -> None:
        """Counts what waits in the backlog into a new snapshot. The follower is of no use afterwards."""
        while True:
            stamp, head = await self._snapshots.head()
            if not (always or follower.has_gap or await self._backlogs(head.current)):
                return await self._trim(head.current, BACKLOG)
            if not head.is_claimed():
                with suppress(Conflict):
                    async with self._snapshots.claiming(stamp, head) as claim:
                        return await self._fold(claim, follower, lambda done: on_progress("Counting", done))
            on_progress("Waiting for another snapshot", 0)
            await asyncio.sleep(0.1)

    async def _fold(self, claim: Claim, follower: Follower, on_progress: Callable[[float], None]) -> None:
        current = claim.head.current
        try:
            await self._mark(claim, follower)
            if not follower.is_following or follower.snapshot.edition != current.edition:
                await follower.close()
                await (follower := Follower(self._snapshots, follower.salvages)).load(current)
            if not follower.is_following:
                raise Conflict("the snapshot was replaced while it was read")
        finally:
            await follower.close()
        chosen, others = list[Run](), list[Change]()
        backlogs = await self._backlogs(current)
        for log, cursor in backlogs.items():
            follower.cursors[log] = await self._read_backlog(claim, log, cursor, chosen, others)
        await follower.counter.count_in_bulk(chosen, on_progress)
        await follower.counter.count_reports(others)
        kept = has_state(follower.catalog)
        chunks = await asyncio.to_thread(chunks_of, follower.catalog, kept)
        cursors = {log: cursor for log, cursor in follower.cursors.items() if cursor != ANYWHERE}
        await claim.save(
            chunks, int(kept.sum()), cursors, claim.name if backlogs or follower.has_gap else current.edition
        )
        await self._trim(claim.head.current)

    async def _save_live(self, claim: Claim, follower: Follower) -> None:
        async with follower.turn:
            if not follower.is_following:
                return
            cursors = {log: cursor for log, cursor in follower.cursors.items() if cursor != ANYWHERE}
            gone, kept = self._forgettable(follower), has_state(follower.catalog)
            if gone is not None:
                kept &= ~gone
            chunks = await asyncio.to_thread(lambda: chunks_of(frozen(follower.catalog), kept))
            follower.has_gap = False
        await claim.save(chunks, int(kept.sum()), cursors, follower.snapshot.edition if gone is None else claim.name)

    async def _mark(self, claim: Claim, follower: Follower) -> None:
        """Catches up behind a marker, so that the snapshot includes no entry which a failover could still lose."""
        await self._backend.commit([appending(log, [Marker(claim.name)]) for log in self._keys.logs(CHANGES)])
        if follower.is_following:
            await follower.catch_up()

    async def _backlogs(self, snapshot: Snapshot) -> dict[bytes, Cursor]:
        """The backlogs that have entries which the snapshot lacks, each with where to read on."""

        async def unread_from(log: bytes) -> Cursor | None:
            cursor = snapshot.cursors.get(log, START)
            if cursor != START and not await holds(self._backend, log, cursor):
                cursor = START
            entries = await self._backend.entries(log, cursor[0])
            return (ANYWHERE if cursor == START else cursor) if len(entries) > (cursor != START) else None

        logs = self._keys.logs(BACKLOG)
        cursors = await asyncio.gather(*map(unread_from, logs))
        return {log: cursor for log, cursor in zip(logs, cursors, strict=True) if cursor}

    async def _read_backlog(
        self, claim: Claim, log: bytes, cursor: Cursor, chosen: list[Run], others: list[Change]
    ) -> Cursor:
        """Up to a new marker. A trim keeps the cursor's own entry, which must therefore hold nobody's events."""
        marker = Marker(claim.name)
        await self._backend.commit([appending(log, [marker])])
        async with aclosing(pages_after(self._backend, log, cursor)) as pages:
            async for page in pages:
                for entry in page:
                    if (changes := changes_in(entry)) == [marker]:
                        return cursor_of(entry)
                    chosen += [change.run for change in changes if isinstance(change, Chosen)]
                    others += [change for change in changes if not isinstance(change, Chosen)]
        raise CursorLost(f"the store did not keep the end of {log.decode()}")

    async def _trim(self, snapshot: Snapshot, only: bytes = b"") -> None:
        async def trim(log: bytes, cursor: Cursor) -> None:
            if await holds(self._backend, log, cursor):  # or else the log was lost, and has begun again
                await self._backend.trim(log, cursor[0])

        if self._trimmed != snapshot.name:
            logs = [trim(log, cursor) for log, cursor in snapshot.cursors.items() if log.endswith(only)]
            for fault in await asyncio.gather(*logs, return_exceptions=True):
                if isinstance(fault, BaseException):
                    raise fault
            self._trimmed = "" if only else snapshot.name

    def _has_many_to_forget(self, follower: Follower) -> bool:
        size = follower.catalog.links.size
        if monotonic() < self._review_at and size < self._reviewed_size * (1 + LEAST_SHARE):
            return False
        self._review_at, self._reviewed_size = monotonic() + size / _ROWS_REVIEWED_A_SECOND, size
        return self._forgettable(follower) is not None

    def _forgettable(self, follower: Follower) -> Flags | None:
        return forgettable(follower.catalog, follower.in_models, self._most_bare_items)


def _first_erasure(follower: Follower, snapshot: Snapshot) -> float | None:
    """When the follower read the first deletion of a user that the snapshot does not include."""
    for log, (position, _) in list(follower.erasures.items()):
        if position <= snapshot.cursors.get(log, START)[0]:
            del follower.erasures[log]
    return min((since for _, since in follower.erasures.values()), default=None)


def _has_outgrown(follower: Follower, snapshot: Snapshot) -> bool:
    """So the work of snapshots is in proportion to the events."""
    grown = sum(cursor[0] - snapshot.cursors.get(log, START)[0] for log, cursor in follower.cursors.items())
    return follower.has_gap or grown > max(COMPACT_FROM_BYTES, snapshot.size)
