"""Writes counts and item attributes to the change log, each at most once."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from marsrank.events import Event
from marsrank.ranker.trend import Counts
from marsrank.store import changes
from marsrank.store.backend import Backend
from marsrank.store.keys import Keys
from marsrank.store.single_flight import SingleFlight
from marsrank.store.snapshots import Snapshots

_MOST_WAITING_ROWS = 2_000_000


class _Writer:
    """Numbers its entries, and has one under way at a time: so the log can tell a repeat by its number."""

    def __init__(self) -> None:
        self.name = os.urandom(8)
        self._number_us = 0

    def next_number(self) -> int:
        self._number_us = max(self._number_us + 1, time.time_ns() // 1000)
        return self._number_us


class Publisher:
    def __init__(self, backend: Backend, keys: Keys, snapshots: Snapshots) -> None:
        self._backend, self._log, self._snapshots = backend, keys.log, snapshots
        self._counts_writer, self._items_writer = _Writer(), _Writer()
        self._flushes, self._items_turn = SingleFlight(), asyncio.Lock()
        self._waiting: deque[changes.Counted] = deque()
        self._waiting_rows = 0
        self._events: list[Event] = []
        self._unanswered: tuple[int, bytes] | None = None
        self._format_marked = False

    def count_events(self, events: Sequence[Event]) -> None:
        """Concurrent writes are summed in one go, at the next `flush`."""
        self._events += events
        if len(self._events) >= changes.ROWS_AT_ONCE:
            self._sum_events()

    def count(self, counts: Counts) -> None:
        """Keeps the counts until a `flush` succeeds. In a very long outage, counts are lost rather than memory."""
        if self._waiting_rows < _MOST_WAITING_ROWS:
            self._waiting.extend(changes.in_pieces(counts))
            self._waiting_rows += len(counts.items)

    async def flush(self) -> None:
        await self._flushes.join(self._flush)

    async def describe(self, attributes: Mapping[str, str], abandoned: Callable[[], bool] = lambda: False) -> None:
        """Not kept if it fails: landing late, it could undo a newer change."""
        body = changes.encode([changes.Described(list(attributes), list(attributes.values()))])
        async with self._items_turn:
            if not abandoned():
                await self._append(self._items_writer, self._items_writer.next_number(), body)

    async def _flush(self) -> None:
        self._sum_events()
        while self._unanswered or self._waiting:
            self._unanswered = self._unanswered or (self._counts_writer.next_number(), self._next_body())
            await self._append(self._counts_writer, *self._unanswered)
            self._unanswered = None

    def _sum_events(self) -> None:
        if self._events:
            events, self._events = self._events, []
            self.count(changes.count_events(events))

    def _next_body(self) -> bytes:
        taken, rows = [], 0
        while self._waiting and rows < changes.ROWS_AT_ONCE:
            taken.append(self._waiting.popleft())
            rows += len(taken[-1].items)
        self._waiting_rows -= rows
        return changes.encode(taken)

    async def _append(self, writer: _Writer, number_us: int, body: bytes) -> None:
        if not self._format_marked:
            await self._snapshots.mark_format()
            self._format_marked = True
        await self._backend.append(self._log, writer.name, number_us, body)
