"""A worker's table of items: their trend and attributes, independent of any model."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.trend import RATES, Counts, decay

FIRST_MS = RATES
HAS_EVENTS = RATES + 1
COLUMNS = RATES + 2

# Forward decay doubles a new event's weight every hour at the fastest rate, and float64 ends after 42 days of that.
_REBASE_AFTER_MS = 7 * DAY_MS


class Catalog:
    """Rows are only ever added. Row 0 stands for every item never heard of, and stays zero."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.ids: list[str] = [""]
        self.trend: Floats = np.zeros((64, COLUMNS))  # counts as of reference_ms, then FIRST_MS and HAS_EVENTS
        self.totals: Floats = np.zeros(RATES)
        self.reference_ms = 0
        self.newest_ms = 0
        self.revision = 0
        self.attribute_codes: Ints = np.zeros(64, np.int32)
        self.attribute_texts: list[str] = ["{}"]  # code 0: none set
        self.watchers: list[Callable[[Ints], None]] = []
        self._codes: dict[str, int] = {}

    def add(self, items: Sequence[str]) -> Ints:
        """The items' rows; an item that has none gets an empty one."""
        known = len(self.ids)
        rows = _number(items, self.rows, self.ids)
        if len(self.ids) > known:
            self.trend = with_room(self.trend, len(self.ids))
            self.attribute_codes = with_room(self.attribute_codes, len(self.ids))
            self.revision += 1
        return rows

    def intern(self, attribute_texts: Sequence[str]) -> Ints:
        return _number(attribute_texts, self._codes, self.attribute_texts)

    def apply_counts(self, counts: Counts) -> None:
        rows = self.add(counts.items)
        if counts.newest_ms > self.reference_ms + _REBASE_AFTER_MS:
            self._rebase(counts.newest_ms)
        added = counts.decayed * decay(self.reference_ms - counts.newest_ms)
        touched = self.trend.take(rows, axis=0)
        touched[:, :RATES] += added
        first_ms = np.minimum(touched[:, FIRST_MS], counts.first_ms)
        touched[:, FIRST_MS] = np.where(first_ms, first_ms, counts.first_ms)
        touched[:, HAS_EVENTS] = 1.0
        self.trend[rows] = touched
        self.totals = self.totals + added.sum(axis=0)
        self.newest_ms = max(self.newest_ms, counts.newest_ms)
        self.revision += 1

    def set_attributes(self, items: Sequence[str], texts: Sequence[str]) -> None:
        rows, codes = self.add(items), self.intern(texts)
        changed = rows[self.attribute_codes[rows] != codes]
        self.attribute_codes[rows] = codes
        self._announce(changed)

    def replace(self, trend: Floats, attribute_codes: Ints, reference_ms: int, newest_ms: int) -> None:
        """Takes over a reloaded state that uses this catalogue's rows and codes. Rows that it lacks become empty."""
        size = len(self.ids)
        capacity = max(size, len(trend), len(attribute_codes))
        trend, attribute_codes = _padded(trend, capacity), _padded(attribute_codes, capacity)
        changed = np.flatnonzero(attribute_codes[:size] != self.attribute_codes[:size])
        self.trend, self.attribute_codes = trend, attribute_codes
        self.totals = np.einsum("ij->j", trend[:size])[:RATES]
        self.reference_ms, self.newest_ms = reference_ms, newest_ms
        self.revision += 1
        self._announce(changed)

    def _rebase(self, reference_ms: int) -> None:
        left = decay(reference_ms - self.reference_ms)
        self.trend[: len(self.ids), :RATES] *= left
        self.totals = self.totals * left
        self.reference_ms = reference_ms

    def _announce(self, changed_rows: Ints) -> None:
        if len(changed_rows):
            self.revision += 1
            for watcher in self.watchers:
                watcher(changed_rows)


def with_room(table: NDArray[Any], rows: int) -> NDArray[Any]:
    return table if rows <= len(table) else _padded(table, max(rows, len(table) * 3 // 2))


def _padded(table: NDArray[Any], rows: int) -> NDArray[Any]:
    if rows == len(table):
        return table
    padded = np.zeros((rows, *table.shape[1:]), table.dtype)
    padded[: len(table)] = table
    return padded


def _number(texts: Sequence[str], numbers: dict[str, int], listed: list[str]) -> Ints:
    """Each text's place in `listed`, which is never 0; new texts go to its end."""
    found = np.fromiter(map(numbers.get, texts, repeat(0)), np.int64, len(texts))
    if found.all():
        return found
    missing = np.flatnonzero(found == 0)
    absent = [texts[place] for place in missing.tolist()]
    new = dict.fromkeys(absent)
    numbers.update(zip(new, range(len(listed), len(listed) + len(new)), strict=True))
    listed.extend(new)
    found[missing] = np.fromiter(map(numbers.__getitem__, absent), np.int64, len(absent))
    return found
