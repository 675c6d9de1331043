"""Lets a worker's answers show what was written through it, without waiting for the next poll of the change log.

Counting one request's events costs more than storing them. So a write waits for that only while writes are few. After
many, the next read waits, and counts them together. If none comes, the poll does. A worker that is busy
with other requests does this only now and then, since each time breaks up its batches and outdates its popular lists.
"""

from contextlib import suppress
from math import inf
from time import monotonic

from marsrank.store.catalog.replica import Replica
from marsrank.store.deadline import Limit
from marsrank.store.errors import StoreError

WRITES_IN_A_ROW, ONE_MORE_EVERY_S = 20, 0.1
BUSY_READ_WAITS_EVERY_S = 0.1


class OwnWrites:
    def __init__(self, replica: Replica) -> None:
        self.written = self.counted = 0  # requests
        self._replica, self._spent_until = replica, -inf
        self._due, self._due_at = 0, -inf  # the writes that reads must see, and when that was set

    def write_waits(self) -> bool:
        """Notes a write, and takes a token from a bucket if there is one."""
        self.written += 1
        now = monotonic()
        spent_until = max(self._spent_until + ONE_MORE_EVERY_S, now - (WRITES_IN_A_ROW - 1) * ONE_MORE_EVERY_S)
        if spent_until <= now:
            self._spent_until = spent_until
        return spent_until <= now

    def read_waits(self, is_alone: bool = True) -> bool:
        if self.counted < self.written and (is_alone or monotonic() > self._due_at + BUSY_READ_WAITS_EVERY_S):
            self._due, self._due_at = self.written, monotonic()
        return self.counted < self._due

    async def catch_up(self, limit: Limit) -> None:
        """If it fails or is slow, the poll makes up for it."""
        written = self.written
        if self._replica.is_loaded:
            with suppress(StoreError):
                async with limit:
                    await self._replica.catch_up(only_catalog=True)
        self.note_counted(written)

    def note_counted(self, written: int) -> None:
        self.counted = max(self.counted, written)
