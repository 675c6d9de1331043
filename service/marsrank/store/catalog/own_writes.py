"""Lets a worker's answers show what was written through it, without waiting for the next poll of the change log.

Counting one request's events costs more than storing them. So a write waits for that only while writes are few. After
many, the next read waits. A worker that is busy with both leaves it to the poll, which counts many together.
"""

from contextlib import suppress
from math import inf
from time import monotonic

from marsrank.store.catalog.replica import Replica
from marsrank.store.deadline import Limit
from marsrank.store.errors import StoreError

WRITES_IN_A_ROW, READS_IN_A_ROW, ONE_MORE_EVERY_S = 20, 300, 0.1


class Allowance:
    """A bucket of tokens."""

    def __init__(self, most: int) -> None:
        self._most, self._spent_until = most, -inf

    def take(self) -> bool:
        now = monotonic()
        spent_until = max(self._spent_until + ONE_MORE_EVERY_S, now - (self._most - 1) * ONE_MORE_EVERY_S)
        if spent_until <= now:
            self._spent_until = spent_until
        return spent_until <= now


class OwnWrites:
    def __init__(self, replica: Replica) -> None:
        self.written = self.counted = 0  # requests
        self._replica, self._writes, self._reads = replica, Allowance(WRITES_IN_A_ROW), Allowance(READS_IN_A_ROW)

    def write_waits(self) -> bool:
        """Notes a write."""
        self.written += 1
        return self._writes.take()

    def read_waits(self) -> bool:
        return self.counted < self.written and self._reads.take()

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
