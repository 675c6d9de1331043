"""What goes with a product or a basket: by links where there are events, and by the items' descriptions where not."""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.lists.alike import Alike
from marsrank.ranker.lists.candidates import Candidates, Scored
from marsrank.ranker.lists.companions import Companions
from marsrank.ranker.lists.filters import MAX_CHOICES, Filter
from marsrank.ranker.lists.popular import Popular, Selection
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.lists.titles import Titles
from marsrank.ranker.requests.messages import DEFAULT_TOP_K
from marsrank.ranker.requests.query import Query
from marsrank.ranker.spelling import CATEGORY, TITLE, value_parts

HAD_BEFORE_GAIN = 1.2

# An item with this many events is judged half by its links, and half by its description.
HALF_KNOWN_EVENTS = 2.0
WELL_KNOWN_EVENTS = 10.0
MOST_DESCRIBED_ITEMS = 4
TITLE_SHARE = 0.7  # beside the category
VECTOR_SHARE = 0.6  # beside both
# Popular items fill what is left of a list, with scores below all others.
FILLER_SCORE = 1e-9


class Description(NamedTuple):
    title: object
    categories: list[str]
    vector: Floats | None


def filler_places(scores: Floats, explored: list[int]) -> list[int]:
    """Of a list, from its scores before any rule."""
    return [place for place, score in enumerate(scores.tolist()) if score <= FILLER_SCORE and place not in explored]


class Similar:
    def __init__(
        self, catalog: Catalog, popular: Popular, candidates: Candidates, titles: Titles, alike: Alike | None
    ) -> None:
        self._catalog, self._popular, self._candidates, self._titles = catalog, popular, candidates, titles
        self._alike, self._companions = alike, Companions(catalog)

    def scored(self, query: Query, rules: Rules) -> Scored:
        """Rows that the rules allow, and scores above 0. Without a user, the best has at most 1."""
        top_k, selection = query.top_k or DEFAULT_TOP_K, self._popular.select(rules.filter)
        basket = self._catalog.items.find(query.items).astype(np.int32)
        events = self._catalog.trend.counts[basket, -1].clip(0)
        trust = events / (events + HALF_KNOWN_EVENTS)

        rows, scores = self._companions.of(basket)
        scores *= trust.mean()
        little_known = np.argsort(events, kind="stable")[:MOST_DESCRIBED_ITEMS]
        if np.count_nonzero(self._popular.mask(selection, rows)[rows]) >= top_k + len(basket):
            little_known = little_known[events[little_known] < WELL_KNOWN_EVENTS]
        if len(little_known):
            parts = [(rows, scores)]
            for place in little_known.tolist():
                own = query.item_features[place] if query.item_features else {}
                alike, likeness = self._by_description(basket[place : place + 1], own, rules, selection, top_k)
                parts.append((alike, likeness * (1 - trust[place]) / len(basket)))
            rows, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
            scores = np.bincount(places, np.concatenate([part[1] for part in parts]), len(rows)).astype(np.float64)
        if query.history.items and not rules.leaves_seen_out:
            scores = scores * self._had_before(query.history.items, rows)

        candidates, scores = self._candidates, scores.astype(np.float32)
        candidates.start(rules.excluded)
        if rules.only is not None:
            candidates.take(rules.only, len(rules.only), self._popular.mask(selection, rules.only))
        else:
            count = len(rows) if rules.reorders else top_k
            candidates.take_best(rows, scores, count, self._popular.mask(selection, rows))
            candidates.fill(selection, rules, top_k)
        chosen = candidates.rows.copy()
        own, popularity = candidates.values_at(chosen, rows, scores), self._popular.popularity(chosen)
        filler = FILLER_SCORE * popularity / (1 + popularity)
        return chosen, (own + FILLER_SCORE * (own > 0) * 2 + filler).astype(np.float32)

    def barely_scored(self, query: Query, rows: Ints) -> Scored:
        """Those of some rows that are like the basket's first item, with tiny scores in proportion to how much."""
        likeness = self._likeness(self.first_item(query), rows)
        return rows[likeness > 0], (FILLER_SCORE**2 * likeness[likeness > 0]).astype(np.float32)

    def first_item(self, query: Query) -> Description:
        own = query.item_features[0] if query.item_features else {}
        return self._description(self._catalog.items.find(query.items[:1]), own)

    def _description(self, row: Ints, own: dict[str, object]) -> Description:
        items = self._catalog.items
        title, category = (
            items.column(name, row)[0] if own.get(name) is None else own[name] for name in (TITLE, CATEGORY)
        )
        categories = [] if category is None else value_parts(CATEGORY, category)[:MAX_CHOICES]
        vector = self._alike.vectors(row, [own])[0] if self._alike else None
        return Description(title, categories, vector if vector is not None and vector.any() else None)

    def _likeness(self, description: Description, rows: Ints) -> Floats:
        title, categories, vector = description
        likeness = (1 - TITLE_SHARE) * Filter.parse(CATEGORY, {CATEGORY: categories}).matches(self._catalog.items, rows)
        if title is not None:
            likeness = likeness + TITLE_SHARE * self._titles.cosines(title, rows)
        if self._alike and vector is not None:
            likeness = (1 - VECTOR_SHARE) * likeness + VECTOR_SHARE * self._alike.to(vector, rows).clip(0, 1)
        return likeness

    def _by_description(
        self, row: Ints, own: dict[str, object], rules: Rules, selection: Selection, top_k: int
    ) -> Scored:
        candidates, popular = self._candidates, self._popular
        title, categories, vector = description = self._description(row, own)
        same_category = Filter.parse(CATEGORY, {CATEGORY: categories})
        candidates.start(rules.excluded)
        if categories:
            rows = popular.of_categories(row, len(categories))
            candidates.take(rows, top_k + 20, popular.mask(selection, rows))
            if candidates.count < top_k or CATEGORY in own:
                narrower = popular.select(rules.filter.within(same_category))
                rows = popular.leaders(narrower).rows
                candidates.take(rows, top_k + 20, popular.mask(narrower, rows))
        if title is not None:
            rows, scores = self._titles.sharing(title)
            candidates.take_best(rows, scores, top_k + 60, popular.mask(selection, rows))
        if self._alike and vector is not None:
            rows = np.arange(len(self._catalog.items.ids), dtype=np.int32)
            candidates.take_best(rows, self._alike.to_all(vector, len(rows)), top_k + 60, popular.mask(selection))
        rows = candidates.rows.copy()
        likeness = self._likeness(description, rows)
        rows, likeness = rows[likeness > 0], likeness[likeness > 0]
        # Among items that are equally alike, the popular come first.
        popularity = popular.popularity(rows)
        return rows, likeness * (0.95 + 0.05 * popularity / popularity.max(initial=1e-30))

    def _had_before(self, past_items: list[str], rows: Ints) -> Floats:
        """A factor for each row, which grows with the number of times that the user has had it."""
        had, times = np.unique(self._catalog.items.find(past_items), return_counts=True)
        factors: Floats = 1 + HAD_BEFORE_GAIN * np.sqrt(self._candidates.values_at(rows, had, times.astype(np.float32)))
        return factors
