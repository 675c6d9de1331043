"""The plain lists that a model has to beat. They read the same live catalogue as it does, and need no training."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import NEAR, WIDEST, LinkSums, LinkTable, add_links, links_left
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS, RATES
from marsrank.ranker.kernels import kernel
from marsrank.ranker.routes import MODEL_EVENTS
from marsrank.versions.quality import TOP

TRENDING, NEIGHBOURS, BUY_AGAIN = "trending", "neighbours", "buy again"
# A short list is filled from the trending one at this half-life.
FILLER = HALF_LIVES_DAYS.index(14.0)
EMPTY = -1


class PlainLists:
    """A list has several forms, of which the best counts.

    Trending has one for each half-life. Neighbours weigh newer events more, or all alike. Buying again goes by how
    often or by how lately the user had an item.
    """

    def __init__(self, catalog: Catalog, leave_seen_out: bool, stored_events: int) -> None:
        self._catalog, self._leave_seen_out = catalog, leave_seen_out
        self._depth = TOP + stored_events * leave_seen_out
        self._leaders: list[Ints] = [np.zeros(0, np.int32)] * RATES  # the top of the trend at each half-life, in order
        # Only an item that had an event can have overtaken another, so no request has to read the whole trend.
        self._counted: list[Ints] = [np.flatnonzero(catalog.trend.first_ms)]
        catalog.trend.watchers.append(self._counted.append)
        self._scratch: Floats = np.zeros((0, 2))

    def answer(self, past: Ints) -> dict[str, list[list[int]]]:
        """The forms of each list, for a user whose items are these catalogue rows, newest first."""
        catalog, had = self._catalog, past.tolist()
        self._update_leaders()
        seen = set(had if self._leave_seen_out else ())

        def top(*sources: Iterable[int]) -> list[int]:
            found: list[int] = []
            for row in chain(*sources):
                if row not in seen and row not in found and catalog.items.listed[row]:
                    found.append(row)
                    if len(found) == TOP:
                        break
            return found + [EMPTY] * (TOP - len(found))

        depth = TOP + len(seen)
        trending = [top(leaders[:depth].tolist()) for leaders in self._leaders]
        filler = [row for row in trending[FILLER] if row != EMPTY]
        trend, self._scratch = catalog.trend, with_room(self._scratch, len(catalog.items.ids))
        rows, sums = _linked(catalog.links.table, trend.counts, past[:MODEL_EVENTS], trend.newest_ms, self._scratch)
        neighbours = (rows[np.argsort(-form)[:depth]].tolist() for form in sums.T * catalog.items.listed[rows])
        lists = {TRENDING: trending, NEIGHBOURS: [top(form, filler) for form in neighbours]}
        if not self._leave_seen_out:
            lists[BUY_AGAIN] = [top([row for row, _ in Counter(had).most_common()], filler), top(had, filler)]
        return lists

    def _update_leaders(self) -> None:
        if self._counted:
            counted = np.unique(np.concatenate(self._counted))
            self._counted.clear()
            counted = counted[self._catalog.items.listed[counted]]
            for rate, leaders in enumerate(self._leaders):
                rows = np.concatenate(
                    [leaders[counted.searchsorted(leaders, "right") == counted.searchsorted(leaders)], counted]
                )
                order = np.argsort(-self._catalog.trend.counts[rows, rate], kind="stable")
                self._leaders[rate] = rows[order[: self._depth]]


@kernel
def _linked(table: LinkTable, counts: Floats, past: Ints, now_ms: int, sums: Floats) -> tuple[Ints, Floats]:
    """The items linked to a history, each with two sums of near ÷ √(count_i · count_j): over i's position, and plain.

    `sums` is scratch space for every item, and is left at zero.
    """
    rows, found = np.empty(len(past) * WIDEST + 1, np.int32), 0
    for form in range(2):  # both find the same rows
        own, found = LinkSums(sums[:, form], rows, False), 0
        for position, row in enumerate(past):
            weight = links_left(table, row, now_ms, NEAR) / np.sqrt(max(counts[row, -1], 1.0))
            found = add_links(table, row, (weight, 0.0, 0.0), 1.0 if form else 1 / (position + 1), own, found)
    rows = rows[:found]
    totals = sums[rows] / np.sqrt(np.maximum(counts[:, -1][rows], 1.0))[:, None]
    sums[rows] = 0
    return rows, totals
