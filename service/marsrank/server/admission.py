"""Knows how much scoring is waiting, and when more work would only wait."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from marsrank.ranker.ranker import candidates_of
from marsrank.ranker.requests.query import Query

# A request costs about as much as this many more candidates. So does a run of a graph, which queued requests share.
REQUEST_UNITS, RUN_UNITS = 200, 400
FIRST_UNIT_S = 1e-6
# Roughly what HTTP and the store add to a request's scoring.
AROUND_SCORING_S = 0.00013
# A run moves a price by at least this share of its error. One that takes LONG_RUN_S moves it by half.
LEAST_STEP, LONG_RUN_S = 0.05, 0.025
MOST_SURPRISE = 8  # a run that is slower still has met something that happens once
SHARE_SPAN_S = 0.5  # of scoring, over which the worker's share of a core is averaged
MOST_SHAPES = 4096
# The full queue is for bursts. Once it has overflowed, it is kept short until a while after it has emptied: in a
# lasting overload, a long one only makes every answer late, and outgrows the CPU's caches.
SHORT_QUEUE_SHARE = 0.125
SHORT_QUEUE_FOR_S = 10.0

Shape = tuple[object, ...]


@dataclass(eq=False, slots=True)
class Price:
    """What a unit of work has lately cost in requests of one shape."""

    unit_s: float = FIRST_UNIT_S
    runs: float = 0  # that it was learnt from
    waiting: int = 0  # units


class Work(Struct, gc=False):
    price: Price
    units: int  # about one for each candidate

    @property
    def seconds(self) -> float:
        return self.units * self.price.unit_s


def shape_of(query: Query) -> Shape:
    """Requests of one shape cost about the same for a candidate. It is empty for a score or a list with few rules."""
    sizes: list[int] = [query.explain]
    if rules := query.rules:
        listed, filters = query.top_k or len(query.items), (rules.filter, *query.shelf_filters)
        sizes += (
            listed // 32,
            len(query.items) // 16 if query.kind == "similar" else 0,
            len(rules.exclude or ()) // 256,
            sum(map(len, filter(None, filters))) // 2,
            len(rules.boost or ()),
            sum(len(boost.filter or ()) for boost in rules.boost or ()),
            len(rules.max_per or ()) + bool(rules.max_per_category),
            len(rules.fields or ()),
            bool(rules.variety),
            bool(rules.because),
        )
    return (query.kind, query.plain, *map(int.bit_length, sizes)) if any(sizes) else ()


class AdmissionControl:
    """A rule's cost depends on the catalogue, so it is measured: each shape of request has a price of its own."""

    def __init__(self, max_queue_ms: float) -> None:
        self._max_queue_s = max_queue_ms / 1000
        self._short_queue_s = self._max_queue_s * SHORT_QUEUE_SHARE
        self._usual = Price(runs=1 / LEAST_STEP)
        self._prices: dict[Shape, Price] = {}
        self.in_flight = 0
        self._queue_s = self._short_until = 0.0
        self._core_share, self._is_refusing = 1.0, False

    @property
    def overloaded(self) -> bool:
        """Once true, it stays so until half of the short queue is gone. A queue that stood at its limit would have room
        whenever headers are read, and none when the bodies are, where a refusal costs three times as much."""
        wait_s = self._queue_s / self._core_share
        if wait_s > self._max_queue_s:
            self._short_until = math.inf
        limit_s = self._short_queue_s / 2 if self._is_refusing else self._short_queue_s
        self._is_refusing = wait_s > limit_s and time.monotonic() < self._short_until
        return self._is_refusing

    def is_too_late(self, waited_s: float) -> bool:
        """Whether to refuse a job whose turn has come, so that those behind it are not late too. The queue can take
        longer than it was counted for: beside many writes, or in the first burst of a costly rule."""
        if waited_s > self._max_queue_s and self._queue_s / self._core_share > self._short_queue_s:
            self._short_until = math.inf
            return True
        return False

    def work_of(self, query: Query) -> Work:
        price = self._usual
        if shape := shape_of(query):
            # The last to be used comes last, so that a caller who keeps changing shapes pushes out no common one.
            price = self._prices[shape] = self._prices.pop(shape) if shape in self._prices else Price()
            if len(self._prices) > MOST_SHAPES:
                del self._prices[next(iter(self._prices))]
        return Work(price, REQUEST_UNITS + candidates_of(query))

    def admit(self, work: Work) -> None:
        self.in_flight += 1
        work.price.waiting += work.units
        self._queue_s += work.seconds

    def release(self, works: Sequence[Work]) -> None:
        self.in_flight -= len(works)
        for work in works:
            work.price.waiting -= work.units
            self._queue_s -= work.seconds
        if not self.in_flight:
            self._queue_s = 0.0  # so that rounding errors do not add up
            self._short_until = min(self._short_until, time.monotonic() + SHORT_QUEUE_FOR_S)

    def ran(self, cpu_s: float, clock_s: float) -> None:
        """Prices are CPU time. Under a quota or on a crowded host, the same work keeps callers waiting for longer."""
        self._core_share += (min(cpu_s, clock_s) - self._core_share * clock_s) / (SHARE_SPAN_S + clock_s)

    def measured(self, works: Sequence[Work], seconds: float) -> None:
        """Learns from jobs that ran together. What is still waiting is counted anew, at the new prices."""
        expected_s = sum([work.seconds for work in works]) + RUN_UNITS * self._usual.unit_s
        ratio = (seconds + len(works) * AROUND_SCORING_S) / expected_s
        step = max(LEAST_STEP, min(max(seconds, expected_s) / LONG_RUN_S, 1) / 2)
        for price in {work.price for work in works}:
            error = (min(ratio, MOST_SURPRISE) if price.runs else ratio) - 1
            price.runs += 1
            change = price.unit_s * error * max(step, 1 / price.runs)
            price.unit_s += change
            self._queue_s += price.waiting * change
