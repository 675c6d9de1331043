"""Shares the event loop among scoring jobs, and knows when more work would only wait."""

import asyncio
import time
from collections import deque

from marsrank.ranker.query import Query
from marsrank.ranker.ranker import candidates_of

# After this much scoring the loop looks at its sockets again, so that refusals and store replies stay quick.
# With 2 ms, large requests run one at a time on cold caches, and cost a sixth more.
SLICE_S = 0.008
# A request costs about as much as this many more candidates. So does a run of a graph, which queued requests share.
REQUEST_UNITS, RUN_UNITS = 200, 400
# A job of this size lets the others that are ready go first.
LARGE_UNITS = 2000
# Roughly what HTTP and the store add to a request's scoring.
AROUND_SCORING_S = 0.00013
# The full queue is for bursts. Once it has overflowed, it is kept short for a while: in a lasting overload, a long one
# only makes every answer late, and outgrows the CPU's caches.
SHORT_QUEUE_SHARE = 0.125
SHORT_QUEUE_FOR_S = 10.0


def work_of(query: Query) -> int:
    """A query's cost, in candidates."""
    return REQUEST_UNITS + candidates_of(query)


class AdmissionControl:
    """Work is counted in units of one candidate, at the CPU cost that recent jobs had."""

    def __init__(self, max_queue_ms: float) -> None:
        self._max_queue_s = max_queue_ms / 1000
        self._unit_s = 1e-6
        self.in_flight = self._backlog = 0
        self._spent_s = self._short_until = 0.0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def overloaded(self) -> bool:
        queue_s = self._backlog * self._unit_s
        if queue_s > self._max_queue_s:
            self._short_until = time.monotonic() + SHORT_QUEUE_FOR_S
            return True
        return queue_s > self._max_queue_s * SHORT_QUEUE_SHARE and time.monotonic() < self._short_until

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    def admit(self, units: int) -> None:
        self.in_flight += 1
        self._backlog += units

    def release(self, units: int) -> None:
        self.in_flight -= 1
        self._backlog -= units
        if not self._backlog:
            self._spent_s = 0.0

    def measured(self, requests: int, units: int, seconds: float) -> None:
        unit_s = (seconds + requests * AROUND_SCORING_S) / (units + RUN_UNITS)
        self._unit_s += (unit_s - self._unit_s) * 0.05

    def turn(self, units: int) -> asyncio.Future[None] | None:
        """None if the job may run now; otherwise wait for the future."""
        if units < LARGE_UNITS and self._spent_s < SLICE_S:
            self._spent_s += units * self._unit_s
            return None
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._next_slice)
        self._waiting.append((units, loop.create_future()))
        return self._waiting[-1][1]

    def _next_slice(self) -> None:
        self._spent_s = 0.0
        while self._waiting and self._spent_s < SLICE_S:
            units, future = self._waiting.popleft()
            if not future.done():
                self._spent_s += units * self._unit_s
                future.set_result(None)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._next_slice)
