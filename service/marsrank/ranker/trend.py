"""The item trend: decayed counts of each item's events at several rates, and the model inputs made from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.activity import Activity
from marsrank.ranker.kernels import kernel

# Stores hold counts at these half-lives, so changing them is a change of the store format.
HALF_LIVES_DAYS = (1 / 24, 1 / 3, 2.0, 14.0, 120.0, float("inf"))
RATES_PER_MS = np.log(2) / (np.array(HALF_LIVES_DAYS) * DAY_MS)
RATES = len(HALF_LIVES_DAYS)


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
        self.reference_ms = self.newest_ms = self.revision = 0
        self.watchers: list[Callable[[Ints], None]] = []  # told the rows that gained counts

    def add_items(self, count: int) -> None:
        known, self.size = self.size, self.size + count
        if self.size > len(self.counts):
            counts, first_ms = np.zeros((self.size * 5 // 4, RATES)), np.zeros(self.size * 5 // 4, np.int64)
            counts[:known], first_ms[:known] = self.counts[:known], self.first_ms[:known]
            self.counts, self.first_ms = counts, first_ms

    def count(self, activity: Activity, rows: Ints) -> None:
        """`rows` are the catalogue rows of the activity's item ids."""
        counted = activity.counted
        self.count_events(rows[activity.items[counted]], activity.times_ms[counted], activity.weights[counted])

    def count_events(self, rows: Ints, times_ms: Ints, weights: Floats) -> None:
        """One entry an event, in any order. A negative weight takes an event back."""
        if len(rows):
            self._advance(int(times_ms.max()))
            events = np.array(rows, np.int32), np.array(times_ms, np.int64), np.array(weights, np.float32)
            _count(self.counts, self.first_ms, self.totals, self.reference_ms, *events)
            self._announce(events[0])

    def merge(self, rows: Ints, counts: Floats, first_ms: Ints, as_of_ms: int, newest_ms: int) -> None:
        """Adds the counts of distinct rows from a snapshot or an import, which are as of `as_of_ms`."""
        self._advance(newest_ms)
        added = counts * decay(self.reference_ms - as_of_ms)
        self.counts[rows] += added
        self.totals += added.sum(axis=0)
        held = self.first_ms[rows]
        self.first_ms[rows] = np.where((held > 0) & (first_ms > 0), np.minimum(held, first_ms), held + first_ms)
        self._announce(rows)

    def left(self) -> Floats:
        return decay(self.newest_ms - self.reference_ms)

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
            self.reference_ms = at_ms
        self.newest_ms = max(self.newest_ms, at_ms)
        self.revision += 1


@kernel
def _count(
    counts: Floats, first_ms: Ints, totals: Floats, reference_ms: int, rows: Ints, times_ms: Ints, weights: Floats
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
        if not first_ms[row] or gains_ms < first_ms[row]:
            first_ms[row] = gains_ms


@dataclass(frozen=True)
class Counts:
    """The trend that some events add. Counts of different events add up, in any order."""

    items: Sequence[str]  # distinct
    newest_ms: int
    decayed: Floats  # [items, RATES], as of newest_ms
    first_ms: Ints  # [items], each item's earliest event

    @classmethod
    def of(cls, items: Sequence[str], item_of_event: Ints, times_ms: Ints) -> "Counts":
        """Counts one or more events; each of `items` must be the item of at least one."""
        newest_ms = int(times_ms.max())
        left = decay(newest_ms - times_ms)
        decayed: NDArray[Any] = np.stack([np.bincount(item_of_event, column, len(items)) for column in left.T], axis=1)
        first_ms = np.full(len(items), newest_ms)
        np.minimum.at(first_ms, item_of_event, times_ms)
        return cls(items, newest_ms, decayed, first_ms)


# An item's state is its RATES counts, its first event's time, and 1 if it has any event.
STATE_WIDTH = RATES + 2
# A model reads a share of traffic at each rate, and the item's age in days.
TREND_INPUTS = RATES + 1
# With fewer recent events than this, a recent share leans on the all-time share.
PRIOR_EVENTS = 20.0


def trend_mixing(totals: Floats, newest_ms: Ints | int, traffic: Floats) -> Floats:
    """The matrix that turns item states into model inputs: [..., RATES] -> [..., STATE_WIDTH, TREND_INPUTS].

    Counts and `totals` are as of the newest event. Shares are multiplied by `traffic`, the training log's totals, so
    they read like counts and stay in range when traffic grows or the log is old.
    """
    gain = traffic / (totals + PRIOR_EVENTS)
    mixing = np.zeros((*totals.shape[:-1], STATE_WIDTH, TREND_INPUTS))
    rates = np.arange(RATES)
    mixing[..., rates, rates] = gain
    mixing[..., RATES - 1, :RATES] += gain * PRIOR_EVENTS / np.maximum(totals[..., -1:], 1.0)
    mixing[..., RATES, RATES] = -1 / DAY_MS
    mixing[..., RATES + 1, RATES] = np.divide(newest_ms, DAY_MS)
    return mixing
