"""Chooses the few hundred items of the catalogue that a model scores for one user."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.kernels import kernel
from marsrank.ranker.lists.alike import Alike
from marsrank.ranker.lists.candidates import Candidates, LinkWeighting, Scored
from marsrank.ranker.lists.exploration import PROVEN, SAMPLED, Explorer
from marsrank.ranker.lists.filters import NO_FILTER, Filter
from marsrank.ranker.lists.plain import PlainLists
from marsrank.ranker.lists.popular import DEEP, MOST_LISTS_A_FILTER, Popular, Selection
from marsrank.ranker.lists.reasons import reasons
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.lists.similar import FILLER_SCORE, Similar
from marsrank.ranker.lists.titles import Titles
from marsrank.ranker.model.model import Model, UserStates
from marsrank.ranker.model.neighbours import EXACT_UP_TO, SEARCH_BREADTH, CompactVectors, matches
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import DEFAULT_TOP_K, ListRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.spelling import CATEGORY
from marsrank.ranker.usual_kernels import helpers_compile
from marsrank.ranker.word_numbers import WordNumbers

# How many rows each source adds to those of the sources before it, for a list of up to QUOTAS_SERVE items.
OWN, STRONG_LINKS, CLOSE_LINKS, SECOND_HOP, POPULAR, OF_CATEGORY, NEIGHBOURS, NEWEST = 200, 70, 30, 10, 60, 15, 60, 8
OF_TASTE = 30  # by declared vectors
QUOTAS_SERVE = 25
POPULAR_WITHOUT_LINKS = 200
BOOSTED_SHARE = 0.3  # of the quotas, again, for each boost
BY_ATTRIBUTE = 60  # more from each of its sources, for boosts by an attribute
WHOLE_UP_TO, WHOLE_BOOSTED_UP_TO = 400, 60  # a filter's or a boost's selection of this size is scored whole

LINKS = LinkWeighting(np.array([1.0, 2.0, 0.5]), prior=1.0, power=0.5)
LINKED_EVENTS = 10  # the newest
HOP_FROM = 4
CATEGORIES = 3
# An index holds the items that training knew. This many of the newest rows are compared one by one.
NEWEST_COMPARED = 512


class UserSources(NamedTuple):
    """What one user's sources offer, before any rule."""

    own: Ints
    linked: Ints
    strength: Floats  # of the links
    closeness: Floats  # the same, discounted by each item's popularity
    of_categories: Ints
    interest: Floats | None
    matches: Floats | None  # with every row, in a small catalogue
    neighbours: Ints | None  # from the index, in a large one
    taste: Floats | None  # the declared vectors of the newest events, summed


class Shortlister:
    """It follows the catalogue by itself. It is not thread-safe."""

    def __init__(self, catalog: Catalog, model: Model) -> None:
        self._catalog, self._model, self.explorer = catalog, model, Explorer(catalog, model)
        self._popular = Popular(catalog, model.trained_shares)
        self._candidates = Candidates(catalog, self._popular)
        self.titles = Titles(catalog.items)
        self.alike = Alike(model.item_features) if model.item_features.group.vectors else None
        self._similar = Similar(catalog, self._popular, self._candidates, self.titles, self.alike)
        self.plain_lists = PlainLists(catalog)
        self._all_rows = np.arange(EXACT_UP_TO + 1, dtype=np.int32)
        self._compact: CompactVectors | None = None
        self._compact_at_edit = -1

    def shortlist(self, users: UserStates, queries: Sequence[Query], rules: Sequence[Rules]) -> Ints:
        """int32 [B, N], padded with 0: distinct rows that each query's rules allow, and enough to fill its list."""
        selections = [self._popular.select(own.filter) for own in rules]
        scales = {
            user: max(1, top_k / QUOTAS_SERVE)
            for user, top_k in enumerate(query.top_k or DEFAULT_TOP_K for query in queries)
            if rules[user].only is None and not self._is_whole(selections[user], max(WHOLE_UP_TO, top_k))
        }
        sources = self._sources(users, queries, rules, scales)
        lists = [
            self._for_user(query, rules[user], selections[user], sources.get(user), scales.get(user, 0))
            for user, query in enumerate(queries)
        ]
        rows = np.zeros((len(lists), max(1, *map(len, lists))), np.int32)
        for user, chosen in enumerate(lists):
            rows[user, : len(chosen)] = chosen
        return rows

    def similar(self, query: Query, rules: Rules) -> Scored:
        rows, scores = self._similar.scored(query, rules)
        if not rules.explored_places:
            return rows, scores
        taste = self._similar.first_item(query).vector if self.alike else None
        new, likeness = self._similar.barely_scored(query, self._newcomers_beside(rows, query, rules, taste))
        return np.concatenate((rows, new)), np.concatenate((scores, likeness))

    def plain(self, query: Query, rules: Rules) -> Scored:
        rows, scores = self.plain_lists.scored(query, rules)
        if not rules.explored_places:
            return rows, scores
        new = self._newcomers_beside(rows, query, rules)
        return np.concatenate((rows, new)), np.concatenate((scores, np.full(len(new), FILLER_SCORE**2, np.float32)))

    def warm_up(self) -> Iterator[None]:
        """Makes the lists and compiles the kernels that a first request would wait for, in short steps."""
        items = self._catalog.items
        WordNumbers().of([""], 1)
        yield from self.titles.build()
        yield from self._popular.warm_up()
        rows = self._all_rows[:1]
        self._popular.of_categories(rows, CATEGORIES)
        _closeness(rows, weights := _link_weights(np.zeros(1, np.float32)), self._catalog.trend.counts)
        self._candidates.linked(rows, weights, LINKS)
        self._candidates.start(rows[:0])
        self._candidates.take_best(rows, weights, 1, items.listed)
        if (vectors := self._model.item_vectors) is not None:
            interest = np.zeros(vectors.shape[1], np.float32)
            self._matches(rows, interest)
            CompactVectors(len(interest)).matches(interest, 0)
        yield
        if helpers_compile():
            return
        history = History.of((0, item, "") for item in items.ids[1:3])
        history.skipped = history[:]
        request = ListRequest(fatigue=True, variety=1, max_per_category=1)
        query = Query(None, [""], 0, history=history, kind="similar", top_k=2, rules=request)
        rules = Rules(query, self._catalog, repeats=True, titles=self.titles, alike=self.alike)
        rules.pick(*self.similar(query, rules))
        yield
        sent = Query(None, [""], 0, kind="rank", rules=ListRequest(exclude=[""]))
        Rules(sent, self._catalog, repeats=True).pick(self._all_rows[:1], np.ones(1, np.float32))
        reasons(query, rules, [""], np.zeros(1, np.int32), [], self._catalog, self.titles)
        self.plain_lists.warm_up()
        self.explorer.warm_up()
        yield
        Filter.parse("", {CATEGORY: {"not": "", "gt": 0}}).mask(ItemTable())

    def close(self) -> None:
        self._popular.close()
        self.titles.close()
        self.plain_lists.close()

    def _for_user(
        self, query: Query, rules: Rules, selection: Selection, sources: UserSources | None, scale: float
    ) -> Ints:
        top_k, candidates = query.top_k or DEFAULT_TOP_K, self._candidates
        candidates.start(rules.excluded)
        if sources is None:
            self._take_all(self._popular.leaders(selection).rows if rules.only is None else rules.only, selection)
        else:
            self._gather(sources, selection, scale)
            for boost, factor in rules.boosts.by_filter:
                favoured = self._popular.select(rules.filter.favoured_by(boost, factor))
                if self._is_whole(favoured, round(WHOLE_BOOSTED_UP_TO * scale)):
                    self._take_all(self._popular.leaders(favoured).rows, favoured)
                else:
                    self._gather(sources, favoured, scale * BOOSTED_SHARE)
            if rules.boosts.by_attribute:
                self._gather_boosted(sources, selection, rules, scale)
            candidates.fill(selection, rules, top_k)
            if rules.explored_places:
                self._take_newcomers(query, selection, sources.taste)
        return candidates.rows.copy()

    def _newcomers_beside(self, rows: Ints, query: Query, rules: Rules, taste: Floats | None = None) -> Ints:
        self._candidates.start(np.concatenate((rules.excluded, rows)))
        self._take_newcomers(query, self._popular.select(rules.filter), taste)
        return self._candidates.rows.copy()

    def _take_newcomers(self, query: Query, selection: Selection, taste: Floats | None) -> None:
        offered = self.explorer.offered(query)
        mask = self._popular.mask(selection, *offered)
        for rows, count in zip(offered, (PROVEN, SAMPLED), strict=True):
            self._candidates.take(rows, count, mask)
        if self.alike and taste is not None:
            self._candidates.take_best(offered[1], self.alike.to(taste, offered[1]), SAMPLED // 2, mask)

    def _is_whole(self, selection: Selection, most: int) -> bool:
        leaders = self._popular.leaders(selection)
        return leaders.complete and len(leaders.rows) <= most

    def _take_all(self, rows: Ints, selection: Selection) -> None:
        self._candidates.take(rows, len(rows), self._popular.mask(selection, rows))

    def _sources(
        self, users: UserStates, queries: Sequence[Query], rules: Sequence[Rules], scales: dict[int, float]
    ) -> dict[int, UserSources]:
        """Of the users who have a scale. The vectors are searched for all of them in a row, while they are cached."""
        size, index, sources = len(self._catalog.items.ids), self._model.item_index, {}
        interests = None if users.interest is None else np.ascontiguousarray(users.interest, np.float32)
        of_all, neighbours = dict[int, Floats](), dict[int, Ints]()
        if interests is not None and size <= len(self._all_rows):
            of_all = {user: self._matches_of_all(interests[user], size) for user in scales}
        elif interests is not None and index is not None:
            for scale in set(scales.values()):
                alike = [user for user in scales if scales[user] == scale]
                neighbours.update(
                    zip(alike, index.search(interests[alike], round(SEARCH_BREADTH * scale)), strict=True)
                )
        for user in scales:
            events = np.ascontiguousarray(users.event_rows[user], np.int32)
            weights = _link_weights(np.ascontiguousarray(users.event_weights[user, :LINKED_EVENTS], np.float32))
            linked, strength = self._candidates.linked(events[:LINKED_EVENTS], weights, LINKS)
            sources[user] = UserSources(
                events[:0] if rules[user].leaves_seen_out else rules[user].event_rows(len(queries[user].history.items)),
                linked,
                strength,
                _closeness(linked, strength, self._catalog.trend.counts),
                self._popular.of_categories(events, CATEGORIES),
                None if interests is None else interests[user],
                of_all.get(user),
                neighbours.get(user),
                self.alike.taste(events) if self.alike else None,
            )
        return sources

    def _gather(self, sources: UserSources, selection: Selection, scale: float) -> None:
        candidates, size = self._candidates, len(self._catalog.items.ids)
        popular = self._popular.leaders(selection).rows
        newest = np.arange(size - 1, max(0, size - 1 - NEWEST_COMPARED), -1, dtype=np.int32)
        offered = [sources.own, sources.linked, popular, sources.of_categories, newest]
        if sources.matches is not None or sources.neighbours is not None:
            offered.append(self._all_rows[:size] if sources.neighbours is None else sources.neighbours)
        mask = self._popular.mask(selection, *offered)
        candidates.take(sources.own, round(OWN * scale), mask)
        if len(sources.linked):
            first = candidates.count
            candidates.take_best(sources.linked, sources.closeness, round(CLOSE_LINKS * scale), mask)
            closest = candidates.rows[first : first + HOP_FROM].copy()
            candidates.take_best(sources.linked, sources.strength, round(STRONG_LINKS * scale), mask)
            hopped, strength = candidates.linked(closest, np.ones(len(closest), np.float32), LINKS)
            mask = self._popular.mask(selection, hopped)
            candidates.take_best(hopped, strength, round(SECOND_HOP * scale), mask)
        candidates.take(popular, round((POPULAR if len(sources.linked) else POPULAR_WITHOUT_LINKS) * scale), mask)
        candidates.take(sources.of_categories, round(OF_CATEGORY * scale), mask)
        if sources.matches is not None:
            candidates.take_best(self._all_rows[:size], sources.matches, round(NEIGHBOURS * scale), mask)
        elif sources.interest is not None:
            if sources.neighbours is not None:
                candidates.take(sources.neighbours, len(sources.neighbours), mask)
            # An index knows nothing of filters.
            if sources.neighbours is None or selection.filter != NO_FILTER:
                candidates.take_best(
                    popular, self._matches(popular, sources.interest), round(NEIGHBOURS * scale / 2), mask
                )
            candidates.take_best(newest, self._matches(newest, sources.interest), round(2 * NEWEST * scale), mask)
        candidates.take(newest, round(NEWEST * scale), mask)
        if self.alike and sources.taste is not None:
            if size <= len(self._all_rows):
                rows, likeness = self._all_rows[:size], self.alike.to_all(sources.taste, size)
            else:  # the index finds the older items, since the network reads their vectors too
                rows, likeness = newest, self.alike.to(sources.taste, newest)
            candidates.take_best(rows, likeness, round(OF_TASTE * scale), self._popular.mask(selection, rows))

    def _gather_boosted(self, sources: UserSources, selection: Selection, rules: Rules, scale: float) -> None:
        """Draws on the links and the popular items again, as a boost by an attribute reorders them."""
        items, popular, boosts = self._catalog.items, self._popular, rules.boosts

        def boosted(rows: Ints, scores: Floats) -> Floats:
            raised = scores * boosts.attribute_factors(items, items, rows)
            return np.asarray(raised / raised.max(initial=1e-300), np.float32)

        offers = [(sources.linked, boosted(sources.linked, sources.closeness))]
        deep = popular.leaders(popular.select(NO_FILTER), DEEP)
        for leaders in [deep] if selection.filter == NO_FILTER else [deep, popular.leaders(selection)]:
            if boosts.by_attribute not in leaders.boosted:
                if len(leaders.boosted) >= MOST_LISTS_A_FILTER:
                    leaders.boosted.popitem()
                leaders.boosted[boosts.by_attribute] = boosted(leaders.rows, popular.popularity(leaders.rows))
            offers.append((leaders.rows, leaders.boosted[boosts.by_attribute]))
        for rows, scores in offers:
            self._candidates.take_best(rows, scores, round(BY_ATTRIBUTE * scale), popular.mask(selection, rows))

    def _matches_of_all(self, interest: Floats, size: int) -> Floats:
        edits = self._popular.edits
        self._compact = self._compact or CompactVectors(len(interest))
        if self._compact_at_edit != edits.count:
            edited = edits.since(self._compact_at_edit)
            self._compact.update(
                cast(Floats, self._model.item_vectors), self._all_rows[:size] if edited is None else edited
            )
            self._compact_at_edit = edits.count
        return self._compact.matches(interest, size)

    def _matches(self, rows: Ints, interest: Floats) -> Floats:
        return matches(cast(Floats, self._model.item_vectors), rows, interest)


@kernel
def _closeness(rows: Ints, strength: Floats, counts: Floats) -> Floats:
    closeness = np.empty_like(strength)
    for place, row in enumerate(rows):
        closeness[place] = strength[place] / np.sqrt(np.float32(max(counts[row, -1], 0) + 1))
    return closeness


@kernel
def _link_weights(by_time: Floats) -> Floats:
    """The newest events count even when their time weights have faded."""
    weights, heaviest = np.empty_like(by_time), 1e-30
    for weight in by_time:
        heaviest = max(heaviest, weight)
    for back, weight in enumerate(by_time):
        weights[back] = weight / heaviest + 1 / (1 + back)
    return weights
