"""The items that go with a product or a basket more often than their popularity explains."""

from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import FRESH, NEAR, WIDEST, LinkSums, LinkTable, link_adder, link_total, links_left
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.lists.candidates import Scored

# The constants were chosen on the last training baskets of two shops, and on how often one item leads many pages in
# two logs of reviews. loadtest/bench/similar.py measures both.
FRESH_WEIGHT, PRIOR_LINKS = 0.1, 80.0
# A link loses this many times what chance would give it. A little is left, which orders those that have no more.
CHANCE_WEIGHT, LEAST_LEFT = 1.25, 0.02
CHANCE_RATE = HALF_LIVES_DAYS.index(120.0)  # the nearest to the links' own half-life
SHARPNESS = 2.5  # a basket's links are summed at this power, so that one strong link beats many weak ones
# An item's counts at each of the trend's rates, plus a prior, are raised to these powers. Together they discount an
# item that is popular anyway, and favour one that is on the rise.
COUNT_PRIORS = np.array([1.0, 1.0, 1.5, 1.0, 10.0, 1.0])
COUNT_POWERS = np.array([0.0, 0.04, 0.06, 0.2, -0.47, 0.0])


class Companions:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._sums: Floats = np.zeros(1)  # by row; all 0 between calls

    def of(self, basket: Ints) -> Scored:
        """The best has a score of 1."""
        trend, self._sums = self._catalog.trend, with_room(self._sums, self._catalog.links.size)
        sources = np.unique(basket) if len(basket) > 1 else basket
        of_event = CHANCE_WEIGHT / max(trend.totals[CHANCE_RATE], 1e-30)
        table = self._catalog.links.table
        rows, sums = _beyond_chance(table, trend.newest_ms, sources, trend.counts, of_event, self._sums)
        counts = np.maximum(trend.counts.take(rows, axis=0), 0) * trend.left() + COUNT_PRIORS
        scores = np.exp(np.log(sums) / SHARPNESS + np.einsum("nk,k->n", np.log(counts), COUNT_POWERS))
        return rows, scores / scores.max(initial=1e-30)


@inner_kernel
def _worth(terms: tuple[Floats, float, float, float], row: int, near: Any, fresh: Any, _: Any) -> Any:
    """By chance, a neighbour would have the share of a source's links that it has of all events."""
    counts, by_chance, of_near, of_fresh = terms
    if not near > 0:
        return 0.0
    left = max(1 - counts[row, CHANCE_RATE] * by_chance / near, LEAST_LEFT)
    link = (near * of_near + max(fresh, 0) * of_fresh) * left
    return link * link * np.sqrt(link)  # ** SHARPNESS, several times quicker


_add_beyond_chance = link_adder(_worth)


@kernel
def _beyond_chance(
    table: LinkTable, at_ms: int, sources: Ints, counts: Floats, of_event: float, sums: Floats
) -> tuple[Ints, Floats]:
    rows, found = np.empty(len(sources) * WIDEST + 1, np.int32), 0
    for source in sources:
        if source <= 0:
            continue
        slow, fast = links_left(table, source, at_ms, NEAR), links_left(table, source, at_ms, FRESH)
        total = link_total(table, source, NEAR)
        of_near = slow / (total * slow + PRIOR_LINKS)
        of_fresh = FRESH_WEIGHT * fast / (link_total(table, source, FRESH) * fast + PRIOR_LINKS)
        terms = counts, total * of_event, of_near, of_fresh
        found = _add_beyond_chance(table, source, terms, 1.0, LinkSums(sums, rows), found)
    scores = np.empty(found)
    for place in range(found):
        scores[place], sums[rows[place]] = sums[rows[place]], 0
    return rows[:found], scores
