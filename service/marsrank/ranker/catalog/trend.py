"""The item trend: decayed counts of each item's events at several rates, and of those that were first choices."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import LINKED_EVENTS, Activity
from marsrank.ranker.kernels import kernel

# Stores hold counts at these half-lives, so changing them is a change of the store format.
HALF_LIVES_DAYS = (1 / 24, 1 / 3, 2.0, 14.0, 120.0, float("inf"))
RATES_PER_MS = np.log(2) / (np.array(HALF_LIVES_DAYS) * DAY_MS)
RATES = len(HALF_LIVES_DAYS)
# A first choice is an event of its user's first moment. They are few, so they are counted at only these rates.
FIRST_RATES = HALF_LIVES_DAYS.index(14.0), HALF_LIVES_DAYS.index(120.0)


def decay(age_ms: Ints | int) -> Floats:
    """What is left of one event at each rate: [...] -> [..., RATES]."""
    left: Floats = np.exp(np.multiply.outer(age_ms, -RATES_PER_MS))
    return left


# Forward decay doubles a new event's weight every hour at the fastest rate, and float64 ends after 42 days of that.
REBASE_AFTER_MS = 7 * DAY_MS


class Trend:
    """By catalogue row. Counts are as of `reference_ms`: times `left()`, they are as of the newest event."""

    def __init__(self) -> None:
        self.size = 1  # row 0 is every item never heard of, and stays zero
        self.counts: Floats = np.zeros((64, RATES))
        self.first_ms: Ints = np.zeros(64, np.int64)  # 0 for an item with no event
        self.totals: Floats = np.zeros(RATES)
        self.first_choices: Floats = np.zeros((64, len(FIRST_RATES)))
        self.first_totals: Floats = np.zeros(len(FIRST_RATES))
        self.reference_ms = self.newest_ms = self.revision = 0
        self.watchers: list[Callable[[Ints], None]] = []  # told the rows that gained counts

    def add_items(self, count: int) -> None:
        self.reserve(self.size + count)
        self.size += count

    def reserve(self, size: int) -> None:
        """Makes room for this many rows. The old arrays are only read, so this may run beside their readers."""
        if size > len(self.counts):
            tables: list[NDArray[Any]] = [self.counts, self.first_ms, self.first_choices]
            longer = [np.zeros((size * 5 // 4, *table.shape[1:]), table.dtype) for table in tables]
            for new, old in zip(longer, tables, strict=True):
                new[: self.size] = old[: self.size]
            self.counts, self.first_ms, self.first_choices = longer

    def copy(self) -> "Trend":
        still = copy(self)
        still.counts, still.first_ms = self.counts[: self.size].copy(), self.first_ms[: self.size].copy()
        still.first_choices = self.first_choices[: self.size].copy()
        still.totals, still.first_totals = self.totals.copy(), self.first_totals.copy()
        return still

    def count(self, activity: Activity, rows: Ints) -> None:
        """`rows` are the catalogue rows of the activity's item ids."""
        counted = activity.counted
        events = rows[activity.items[counted]], activity.times_ms[counted], activity.weights[counted]
        self.count_events(*events, _are_first(counted, activity.before, activity.times_ms))

    def count_events(self, rows: Ints, times_ms: Ints, weights: Floats, are_first: Flags | None = None) -> None:
        """One entry an event, in any order. A negative weight takes an event back."""
        if len(rows):
            self._advance(int(times_ms.max()))
            events = np.array(rows, np.int32), np.array(times_ms, np.int64), np.array(weights, np.float32)
            are_first = np.zeros(len(rows), bool) if are_first is None else are_first
            tables = self.counts, self.totals, self.first_ms, self.first_choices, self.first_totals
            _count(*tables, self.reference_ms, *events, are_first)
            self._announce(events[0])

    def merge(
        self, rows: Ints, counts: Floats, first_ms: Ints, as_of_ms: int, newest_ms: int, firsts: Floats | None = None
    ) -> None:
        """Adds the counts of distinct rows from a snapshot, which are as of `as_of_ms`."""
        self._advance(newest_ms)
        left = decay(self.reference_ms - as_of_ms)
        added = counts * left
        self.counts[rows] += added
        self.totals += added.sum(axis=0)
        if firsts is not None:
            added = firsts * left.take(FIRST_RATES)
            self.first_choices[rows] += added
            self.first_totals += added.sum(axis=0)
        held = self.first_ms[rows]
        self.first_ms[rows] = np.where((held > 0) & (first_ms > 0), np.minimum(held, first_ms), held + first_ms)
        self._announce(rows)

    def restore_totals(self, totals: Floats, newest_ms: int) -> None:
        """Sets the totals as of the newest event. They include the events of items that have since been forgotten."""
        if newest_ms:
            self._advance(newest_ms)
            self.totals = totals / self.left(newest_ms)

    def left(self, at_ms: int | None = None) -> Floats:
        return decay((at_ms or self.newest_ms) - self.reference_ms)

    def rewind(self, to_ms: int) -> None:
        """Takes the newest event, which came under a clock that was ahead, to have happened at this time."""
        if self.newest_ms > to_ms:
            self.reference_ms -= self.newest_ms - to_ms
            self.newest_ms = to_ms
            np.minimum(self.first_ms, to_ms, out=self.first_ms)
            self.revision += 1

    def _announce(self, rows: Ints) -> None:
        for watcher in self.watchers:
            watcher(rows)

    def _advance(self, at_ms: int) -> None:
        if at_ms > self.reference_ms + REBASE_AFTER_MS:
            left = decay(at_ms - self.reference_ms)
            self.counts[: self.size] *= left
            self.totals *= left
            self.first_choices[: self.size] *= left.take(FIRST_RATES)
            self.first_totals *= left.take(FIRST_RATES)
            self.reference_ms = at_ms
        self.newest_ms = max(self.newest_ms, at_ms)
        self.revision += 1


@kernel
def _are_first(counted: Ints, before: Ints, times_ms: Ints) -> Flags:
    """Only a run with few entries before the event is sure to start where the history does."""
    are_first = np.empty(len(counted), np.bool_)
    for event, entry in enumerate(counted):
        are_first[event] = before[entry] < LINKED_EVENTS and times_ms[entry - before[entry]] == times_ms[entry]
    return are_first


@kernel
def _count(
    counts: Floats,
    totals: Floats,
    first_ms: Ints,
    first_choices: Floats,
    first_totals: Floats,
    reference_ms: int,
    rows: Ints,
    times_ms: Ints,
    weights: Floats,
    are_first: Flags,
) -> None:
    gains, gains_ms = np.empty(RATES), -1
    for event, row in enumerate(rows):
        if times_ms[event] != gains_ms:
            gains_ms = times_ms[event]
            for rate in range(RATES):
                gains[rate] = np.exp((gains_ms - reference_ms) * RATES_PER_MS[rate])
        for rate in range(RATES):
            added = max(weights[event] * gains[rate], -counts[row, rate])
            counts[row, rate] += added
            totals[rate] += added
        if are_first[event]:
            for column, rate in enumerate(FIRST_RATES):
                added = max(weights[event] * gains[rate], -first_choices[row, column])
                first_choices[row, column] += added
                first_totals[column] += added
        if not first_ms[row] or gains_ms < first_ms[row]:
            first_ms[row] = gains_ms
