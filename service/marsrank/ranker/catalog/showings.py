"""How often each item has been looked at in reported lists, and clicked there."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import UNKNOWN_PLACE
from marsrank.ranker.catalog.items import with_room

# By place from 0, how often it is looked at beside the first: the usual discount of NDCG.
LOOKS = np.append(1 / np.log2(2 + np.arange(UNKNOWN_PLACE)), 0.45).astype(np.float32)
_PLACES = {str(place): place for place in range(UNKNOWN_PLACE)}
# Past this many clicks the totals are halved, so that the lists' click rate is a recent one.
_RECENT_CLICKS = 20_000
_PRIOR_CLICKS, _PRIOR_LOOKS = 1.0, 50.0


def places_of(texts: Sequence[str]) -> bytes:
    return bytes(map(_PLACES.get, texts, repeat(UNKNOWN_PLACE)))


class Showings:
    """By catalogue row. A showing counts as a look in part, by its place, and a click counts as a whole one."""

    def __init__(self) -> None:
        self.counts: Floats = np.zeros((64, 2), np.float32)  # looks, clicks
        self.totals: Floats = np.zeros(2)
        self.newest_ms = self.revision = 0

    def reserve(self, size: int) -> None:
        self.counts = with_room(self.counts, size)

    @property
    def click_rate(self) -> float:
        """Of all lists, for each look."""
        looks, clicks = self.totals.tolist()
        return float((clicks + _PRIOR_CLICKS) / (max(looks, 0) + _PRIOR_LOOKS))

    def count_skips(self, rows: Ints, times_ms: Ints, weights: Floats, places: Ints) -> None:
        """A negative weight takes one back."""
        looks = weights * LOOKS[places]
        np.add.at(self.counts[:, 0], rows, looks)
        self.totals[0] += looks.sum()
        self.newest_ms, self.revision = max(self.newest_ms, int(times_ms.max())), self.revision + 1

    def count_clicks(self, rows: Ints) -> None:
        np.add.at(self.counts, rows, 1)
        self.totals += len(rows)
        while self.totals[1] > _RECENT_CLICKS:
            self.totals /= 2
        self.revision += 1
