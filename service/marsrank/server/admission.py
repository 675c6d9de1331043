"""Knows how much scoring is waiting, and when more work would only wait."""

import time

from marsrank.ranker.ranker import candidates_of
from marsrank.ranker.requests.query import Query

# A request costs about as much as this many more candidates. So does a run of a graph, which queued requests share.
REQUEST_UNITS, RUN_UNITS = 200, 400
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
        self._short_until = 0.0

    @property
    def overloaded(self) -> bool:
        queue_s = self._backlog * self._unit_s
        if queue_s > self._max_queue_s:
            self._short_until = time.monotonic() + SHORT_QUEUE_FOR_S
            return True
        return queue_s > self._max_queue_s * SHORT_QUEUE_SHARE and time.monotonic() < self._short_until

    def admit(self, units: int) -> None:
        self.in_flight += 1
        self._backlog += units

    def release(self, requests: int, units: int) -> None:
        self.in_flight -= requests
        self._backlog -= units

    def measured(self, requests: int, units: int, seconds: float) -> None:
        unit_s = (seconds + requests * AROUND_SCORING_S) / (units + RUN_UNITS)
        self._unit_s += (unit_s - self._unit_s) * 0.05

    def units_in(self, seconds: float) -> float:
        return seconds / self._unit_s
