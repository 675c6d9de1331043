"""The item trend: decayed counts of each item's events at several rates, and the model inputs made from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from marsrank.contract.arrays import Floats, Ints
from marsrank.contract.events import DAY_MS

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
        decayed = np.stack([np.bincount(item_of_event, column, len(items)) for column in left.T], axis=1)
        first_ms = np.full(len(items), newest_ms)
        np.minimum.at(first_ms, item_of_event, times_ms)
        return cls(items, newest_ms, decayed, first_ms)
