"""The plain lists, which need no model: trending, neighbours and buying again. Arms show them, and `evaluate` measures
a model against them."""

from collections import Counter

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import NEAR, WIDEST, LinkSums, LinkTable, add_links, links_left
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS, RATES
from marsrank.ranker.kernels import kernel
from marsrank.ranker.lists.candidates import Candidates, Scored
from marsrank.ranker.lists.popular import DEPTH, Popular
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.requests.messages import DEFAULT_TOP_K
from marsrank.ranker.requests.query import PlainList, Query
from marsrank.ranker.routes import MODEL_EVENTS

# A list has several forms. Trending has one for each half-life. Neighbours weigh newer events more, or all alike.
# Buying again goes by how often or by how lately the user had an item.
NEWER_FIRST, ALL_ALIKE = HOW_OFTEN, HOW_LATELY = 0, 1
FORMS: dict[PlainList, int] = {"trending": RATES, "neighbours": 2, "buy_again": 2}
# The form of trending that an arm shows, and that fills the other lists when they are short.
USUAL_TREND = HALF_LIVES_DAYS.index(14.0)
LEAST_SCORE, FILLER_SHARE = 1e-9, 1e-3
_NOTHING: Scored = np.zeros(0, np.int32), np.zeros(0, np.float32)


class Trending(Popular):
    """Goes by the events at one half-life alone."""

    def __init__(self, catalog: Catalog, rate: int) -> None:
        super().__init__(catalog, None)
        self._rate, self.candidates = rate, Candidates(catalog, self)

    def popularity(self, rows: Ints) -> Floats:
        trend = self._catalog.trend
        counts = np.maximum(trend.counts[rows, self._rate] * trend.left()[self._rate], 1e-290)
        popularity: Floats = counts * (1 + self._catalog.links.hashes[rows] * 1e-21)
        return popularity


class PlainLists:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._trending: dict[int, Trending] = {}  # made on first use, since each follows every event
        self._sums: Floats = np.zeros(1)  # by row; all 0 between calls

    def close(self) -> None:
        for trending in self._trending.values():
            trending.close()

    def warm_up(self) -> None:
        self._neighbours(_NOTHING[0], NEWER_FIRST)

    def scored(self, query: Query, rules: Rules, form: int | None = None) -> Scored:
        """Rows that the rules allow, best first, and enough to fill the list. No form means the one that arms show."""
        top_k, trending = query.top_k or DEFAULT_TOP_K, self._trending_for(query, form)
        own, candidates, selection = self._personal(query, form), trending.candidates, trending.select(rules.filter)
        candidates.start(rules.excluded)
        if rules.only is not None:
            candidates.take(rules.only, len(rules.only), trending.mask(selection, rules.only))
        else:
            candidates.take_best(*own, top_k + DEPTH * rules.reorders, trending.mask(selection, own[0]))
            favoured = [rules.filter.favoured_by(*boost) for boost in rules.boosts.by_filter]
            for part in map(trending.select, [rules.filter, *favoured] if rules.reorders else ()):
                leaders = trending.leaders(part).rows
                candidates.take(leaders, DEPTH, trending.mask(part, leaders))
            candidates.fill(selection, rules, top_k)
        rows = candidates.rows[np.argsort(-trending.popularity(candidates.rows))]
        scores = self._scores(trending, own, rows)
        order = np.argsort(-scores, kind="stable")
        return rows[order], scores[order]

    def scores(self, query: Query, rows: Ints) -> Floats:
        """Of the candidates that were sent."""
        return self._scores(self._trending_for(query, None), self._personal(query, None), rows.clip(0))

    def _scores(self, trending: Trending, own: Scored, rows: Ints) -> Floats:
        scores = trending.popularity(rows) + LEAST_SCORE
        if len(own[0]):
            personal = trending.candidates.values_at(rows, *own)
            filler = scores / scores.max(initial=1) * own[1].min() * FILLER_SHARE
            scores = np.where(personal > 0, personal, filler)
        return scores.astype(np.float32)

    def _trending_for(self, query: Query, form: int | None) -> Trending:
        rate = USUAL_TREND if form is None or query.plain != "trending" else form
        if rate not in self._trending:
            self._trending[rate] = Trending(self._catalog, rate)
        return self._trending[rate]

    def _personal(self, query: Query, form: int | None) -> Scored:
        """Distinct rows, and their float32 scores."""
        find, newest_first = self._catalog.items.find, query.history.items[::-1]
        if query.plain == "neighbours" and query.kind == "similar":
            return self._neighbours(find(list(dict.fromkeys(query.items))), ALL_ALIKE)
        if query.plain == "neighbours":
            return self._neighbours(find(newest_first[:MODEL_EVENTS]), form or NEWER_FIRST)
        if query.plain != "buy_again":
            return _NOTHING
        times = Counter(newest_first)
        rows, lateness = find(list(times)).astype(np.int32), np.linspace(1, 0, len(times) + 2)[1:-1]
        scores = lateness if form == HOW_LATELY else np.array(list(times.values())) + lateness
        return rows[rows > 0], scores[rows > 0].astype(np.float32)

    def _neighbours(self, sources: Ints, form: int) -> Scored:
        catalog = self._catalog
        self._sums = with_room(self._sums, len(catalog.items.ids))
        weights = 1 / np.arange(1, len(sources) + 1) if form == NEWER_FIRST else np.ones(len(sources))
        trend, rows = catalog.trend, sources.astype(np.int32)
        return _cosines(catalog.links.table, trend.counts, rows, weights, trend.newest_ms, self._sums)


@kernel
def _cosines(table: LinkTable, counts: Floats, sources: Ints, weights: Floats, now_ms: int, sums: Floats) -> Scored:
    """The items j that are linked to some sources i, each with its weighted sum of near ÷ √(count_i · count_j)."""
    rows, found = np.empty(len(sources) * WIDEST + 1, np.int32), 0
    own = LinkSums(sums, rows)
    for place, row in enumerate(sources):
        gain = links_left(table, row, now_ms, NEAR) / np.sqrt(max(counts[row, -1], 1.0))
        found = add_links(table, row, (gain, 0.0, 0.0), weights[place], own, found)
    scores = np.empty(found, np.float32)
    for place in range(found):
        row = rows[place]
        scores[place], sums[row] = sums[row] / np.sqrt(max(counts[row, -1], 1.0)), 0
    return rows[:found], scores
