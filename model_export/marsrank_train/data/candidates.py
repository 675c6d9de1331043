"""What an example's user chooses from: the rows that were shown, or one positive and sampled negatives."""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank_train.data.examples import Examples
from marsrank_train.data.past_trend import PastTrend
from marsrank_train.data.timeline import Impressions

# A popular negative is one of the events at the example's time, or of this many after it.
FOLLOWING_EVENTS = 200


class Candidates(NamedTuple):
    rows: Ints  # [B, N]; a negative is a row too, so it brings feature values just as its positive does
    labels: Floats
    real: Flags  # False for padding, and for a negative that turned out to be the user's own choice


def shown_candidates(impressions: Impressions, first: Ints, count: Ints) -> Candidates:
    offsets = np.arange(count.max())
    real = offsets < count[:, None]
    rows = first[:, None] + offsets * real
    return Candidates(rows, impressions.label[rows].astype(np.float32), real)


class NegativeSampler:
    """Half from the items that exist by then, half from what others chose at or just after that time.

    Negatives from the recent past would already show in the trend, and a model would learn to spot them.
    """

    def __init__(self, examples: Examples, trend: PastTrend) -> None:
        self._examples, self._trend = examples, trend
        self._by_debut = np.argsort(trend.first_rank, kind="stable")
        self._debuts = trend.first_rank[self._by_debut]
        self._chosen: Ints = trend.by_time
        self._chosen_ms = trend.times_ms
        if len(examples) < len(examples.rows):
            self._chosen = examples.row[np.argsort(examples.time_ms(), kind="stable")]
            self._chosen_ms = examples.rows.time_ms[self._chosen]

    def draw(self, examples: Ints, negatives: int, until_ms: int, random: np.random.Generator) -> Candidates:
        """Column 0 is the positive, then the uniform half, then the popular half. No row is from `until_ms` on."""
        rows, positive = self._examples.rows, self._examples.row[examples]
        at_ms = rows.time_ms[positive]
        # The log's first moment has nothing before it, and makes do with its first event.
        rank = np.maximum(self._trend.rank(at_ms), 1)
        existing = np.searchsorted(self._debuts, rank)
        picks = random.integers(existing[:, None], size=(len(examples), negatives // 2))
        uniform = self._trend.last_event(self._by_debut[picks], rank)

        start = np.searchsorted(self._chosen_ms, at_ms)
        stop = np.searchsorted(self._chosen_ms, at_ms, side="right") + FOLLOWING_EVENTS
        stop = np.minimum(stop, np.searchsorted(self._chosen_ms, until_ms))
        shape = (len(examples), negatives - negatives // 2)
        popular = self._chosen[random.integers(start[:, None], stop[:, None], size=shape)]

        drawn = np.concatenate([positive[:, None], uniform, popular], axis=1)
        real = rows.item[drawn] != rows.item[positive][:, None]
        real[:, -shape[1] :] &= rows.user[popular] != rows.user[positive][:, None]
        real[:, 0] = True
        labels = np.zeros(drawn.shape, np.float32)
        labels[:, 0] = 1
        return Candidates(drawn, labels, real)
