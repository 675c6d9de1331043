"""The item trend as a live service would have held it at any moment of the log."""

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.trend import RATES, RATES_PER_MS, STATE_WIDTH, decay
from marsrank_train.data.timeline import Rows

CHUNK = 1 << 18
# Totals are kept for one event in this many, and the rest are added when asked for.
TOTALS_STRIDE = 16
# e^-FORGOTTEN is nothing in float32. Capping steps there keeps the running exponent small enough to be exact.
FORGOTTEN = 80.0


class PastTrend:
    """A moment is named by its `rank`: how many events came before it."""

    def __init__(self, events: Rows, item_count: int) -> None:
        self.by_time = np.argsort(events.time_ms, kind="stable").astype(np.int32)
        self.times_ms = events.time_ms[self.by_time]
        self._span = len(events) + 1
        self._keys = events.item[self.by_time].astype(np.int64)
        self._keys *= self._span
        self._keys += np.arange(len(events), dtype=np.int32)
        self._keys.sort()
        self._item_start = np.searchsorted(self._keys, np.arange(item_count + 1) * self._span)
        has_events = np.diff(self._item_start) > 0
        first = self._keys[np.minimum(self._item_start[:-1], len(events) - 1)] % self._span
        self.first_rank = np.where(has_events, first, len(events))
        self._first_ms = self.times_ms[first]

        # The all-time count is a position in `_keys`, and takes no column.
        self._counts = np.empty((len(events), RATES - 1), np.float32)
        self._totals = np.empty((-(-len(events) // TOTALS_STRIDE), RATES - 1), np.float32)
        total = count = np.zeros(RATES - 1)
        for start in range(0, len(events), CHUNK):
            previous = np.maximum(np.arange(start - 1, min(start + CHUNK, len(events))), 0)
            item, rank = np.divmod(self._keys[previous], self._span)
            counts = _running(np.diff(self.times_ms[rank]), np.diff(item) != 0, count)
            totals = _running(np.diff(self.times_ms[previous]), np.array(False), total)
            self._counts[start : start + CHUNK] = counts
            self._totals[start // TOTALS_STRIDE : (start + CHUNK) // TOTALS_STRIDE] = totals[::TOTALS_STRIDE]
            count, total = counts[-1], totals[-1]

    def rank(self, time_ms: Ints) -> Ints:
        return np.searchsorted(self.times_ms, time_ms)

    def newest_ms(self, rank: Ints) -> Ints:
        return self.times_ms[np.maximum(rank - 1, 0)]

    def totals(self, rank: Ints) -> Floats:
        """[B] -> [B, RATES], as of the newest event."""
        newest_ms = self.newest_ms(rank)
        mark = np.maximum(rank - 1, 0) // TOTALS_STRIDE
        since = mark[:, None] * TOTALS_STRIDE + np.arange(TOTALS_STRIDE)
        left = decay(np.maximum(newest_ms[:, None] - self.times_ms.take(since, mode="clip"), 0))
        left[:, 0, :-1] *= self._totals[mark]
        totals: Floats = (left * (since < rank[:, None])[..., None]).sum(axis=1)
        totals[:, -1] = rank
        return totals

    def states(self, items: Ints, rank: Ints) -> Floats:
        """[B, M] -> [B, M, STATE_WIDTH], as of the newest event."""
        end = self._end(items, rank)
        all_time = end - self._item_start[items]
        exists = all_time > 0
        last_ms = self.times_ms[self._keys[end - 1] % self._span]
        states = np.empty((*items.shape, STATE_WIDTH))
        left = decay((self.newest_ms(rank)[:, None] - last_ms) * exists)
        np.multiply(self._counts[end - 1], left[..., :-1], out=states[..., : RATES - 1])
        states[..., RATES - 1] = all_time
        states[..., RATES] = self._first_ms[items]
        states[..., RATES + 1] = 1
        states[~exists] = 0
        return states

    def last_event(self, items: Ints, rank: Ints) -> Ints:
        """Each item's newest event before the moment, as a row of the log. The items must have one."""
        event: Ints = self.by_time[self._keys[self._end(items, rank) - 1] % self._span]
        return event

    def _end(self, items: Ints, rank: Ints) -> Ints:
        wanted = (items.astype(np.int64) * self._span + rank[:, None]).ravel()
        # A binary search for keys in order stays in the cache.
        order = np.argsort(wanted)
        end = np.empty_like(wanted)
        end[order] = np.searchsorted(self._keys, wanted[order])
        return end.reshape(items.shape)


def _running(gaps_ms: Ints, restarts: Flags, carried: Floats) -> Floats:
    """count[i] = count[i - 1] * decay(gap[i]) + 1 for all i at once, in logarithms."""
    steps = np.where(restarts[..., None], FORGOTTEN, np.minimum(gaps_ms[:, None] * RATES_PER_MS[:-1], FORGOTTEN))
    exponent = np.cumsum(steps, axis=0)
    counts: Floats = np.exp(np.logaddexp.accumulate(exponent, axis=0) - exponent) + carried * np.exp(-exponent)
    return counts
