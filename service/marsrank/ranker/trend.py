"""The item trend: decayed counts of each item's events at several rates, and the model inputs made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS

# Stores hold counts at these half-lives, so changing them is a change of the store format.
HALF_LIVES_DAYS = (1 / 24, 1 / 3, 2.0, 14.0, 120.0, float("inf"))
RATES_PER_MS = np.log(2) / (np.array(HALF_LIVES_DAYS) * DAY_MS)
RATES = len(HALF_LIVES_DAYS)


def decay(age_ms: Ints | int) -> Floats:
    """What is left of one event at each rate: [...] -> [..., RATES]."""
    left: Floats = np.exp(np.multiply.outer(age_ms, -RATES_PER_MS))
    return left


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
