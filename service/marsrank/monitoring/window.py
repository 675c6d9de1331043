"""A sliding window of counts, summed over workers."""

import time
from pathlib import Path

from marsrank.arrays import Floats
from marsrank.monitoring.tally import Tally

SLOTS = 12


class Window:
    """A ring of time slots, and a last row that never empties. Column 0 says which stretch of time a slot holds."""

    def __init__(self, folder: Path, name: str, size: int, window_s: float) -> None:
        self.tally = Tally(folder, name, (SLOTS + 1, 1 + size))
        self._slot_s = window_s / SLOTS

    def add(self, counts: Floats) -> None:
        stretch = self._stretch()
        slot = self.tally.own[stretch % SLOTS]
        if slot[0] != stretch:
            slot[1:] = 0
            slot[0] = stretch
        slot[1:] += counts
        self.tally.own[SLOTS, 1:] += counts

    def recent(self) -> Floats:
        oldest = self._stretch() - SLOTS + 1
        counts = [ring[ring[:, 0] >= oldest, 1:].sum(axis=0) for ring in self.tally.of_each_worker()]
        total: Floats = sum(counts[1:], counts[0])
        return total

    def ever(self) -> Floats:
        return self.tally.total()[SLOTS, 1:]

    def _stretch(self) -> int:
        return int(time.time() / self._slot_s)
