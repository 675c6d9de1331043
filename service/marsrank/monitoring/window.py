"""A sliding window of counts, summed over workers."""

import time

from marsrank.arrays import Floats
from marsrank.monitoring.tally import Tally, TallyFile

SLOTS = 12


class SlidingWindow:
    """A ring of time slots, and a last row that never empties. Column 0 says which stretch of time a slot holds."""

    def __init__(self, file: TallyFile, name: str, size: int, window_s: float) -> None:
        self._tally = Tally(file, name, (SLOTS + 1, 1 + size))
        self._slot_s = window_s / SLOTS

    def add(self, counts: Floats) -> None:
        stretch, ring = self._stretch(), self._tally.own
        slot = ring[stretch % SLOTS]
        if slot[0] != stretch:
            slot[1:] = 0
            slot[0] = stretch
        slot[1:] += counts
        ring[SLOTS, 1:] += counts

    def recent(self) -> Floats:
        oldest = self._stretch() - SLOTS + 1
        counts = [ring[ring[:, 0] >= oldest, 1:].sum(axis=0) for ring in self._tally.of_each_worker()]
        total: Floats = sum(counts[1:], counts[0])
        return total

    def ever(self) -> Floats:
        return self._tally.total()[SLOTS, 1:]

    def _stretch(self) -> int:
        return int(time.time() / self._slot_s)
