"""The rules of a list: what may be in it, what rises or sinks, and in which order they apply. All lists use these."""

from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import action_name
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import AVAILABLE, ItemTable
from marsrank.ranker.catalog.showings import places_of
from marsrank.ranker.ids import ids_at
from marsrank.ranker.lists.alike import Alike
from marsrank.ranker.lists.boosts import NO_BOOSTS, Boosts
from marsrank.ranker.lists.caps import caps_of, within_caps
from marsrank.ranker.lists.exploration import Explorer
from marsrank.ranker.lists.filters import NO_FILTER, Clock, Filter
from marsrank.ranker.lists.idle_rules import idle_rules
from marsrank.ranker.lists.ordering import best_places
from marsrank.ranker.lists.titles import Titles
from marsrank.ranker.lists.variety import MOST_CANDIDATES, varied
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import DEFAULT_EXPLORE, DEFAULT_TOP_K, BadRequestError, ListRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.spelling import CATEGORY, TITLE, feature_name

_NO_RULES = ListRequest()
_NO_ROWS: Ints = np.zeros(0, np.int32)
_LARGEST_SCORE = float(np.finfo(np.float32).max)


class Picked(NamedTuple):
    places: Ints  # of the list's items among the candidates, best first
    scores: Floats
    explored: list[int]  # places in the list


class Rules:
    """One request's rules. Making them checks them, and raises BadRequestError with the field at fault."""

    def __init__(
        self,
        query: Query,
        catalog: Catalog,
        repeats: bool,
        explorer: Explorer | None = None,
        titles: Titles | None = None,
        alike: Alike | None = None,
    ) -> None:
        """`repeats` says that the training log had repeats, so that seen items stay in by default."""
        request = self.request = query.rules or _NO_RULES
        self._query, self._catalog, self._items = query, catalog, catalog.items
        self._explorer, self._titles, self._alike = explorer, titles, alike
        items, top_k = catalog.items, query.top_k or len(query.items) or DEFAULT_TOP_K
        self.filter, self.boosts = _parse(query, self._now_ms)
        self.warnings = idle_rules(query, request, catalog, alike.declared if alike else ())
        if alike and query.item_features:
            alike.check(query.item_features)
        self.caps = caps_of(request, top_k)
        learns = query.kind == "recommend" and not query.plain
        self.rests = learns if request.fatigue is None else request.fatigue
        share = DEFAULT_EXPLORE * learns if request.explore is None else request.explore
        self.explored_places = explorer.places(query, share, top_k) if explorer and not request.only_seen else 0

        seen = request.exclude_seen
        if seen is None:
            seen = query.kind != "rank" and not (repeats or request.only_seen or query.plain == "buy_again")
        self.leaves_seen_out = seen is True
        ids = list(map(str, request.exclude or ()))
        if seen:
            ids += _seen(query.history, seen)
        if query.kind != "rank":
            ids += query.history.rejected_items()
        if query.kind == "similar":
            ids += query.items
        self._excluded_ids = ids
        self.unavailable: list[str] | None = None  # of the candidates that were sent, once the list is picked
        self.excluded: Ints = items.find(ids).astype(np.int32) if ids and query.kind != "rank" else _NO_ROWS
        self._only_ids = _seen(query.history, request.only_seen)[::-1] if request.only_seen else None
        # With `only_seen`, all the rows that the list may hold, newest first and with repeats.
        self.only: Ints | None = None if self._only_ids is None else items.find(self._only_ids).astype(np.int32)

    @property
    def reorders(self) -> bool:
        """Whether the list may be other than the candidates with the best scores."""
        is_tired = self.rests and self._query.history.skipped
        return bool(self.request.boost or self.caps or self.request.variety or is_tired)

    def pick(self, rows: Ints, scores: Floats) -> Picked:
        """Makes the list of scored candidates.

        For `rank` the rows are those of the request's items, in order. Other lists' rows come from the shortlist, which
        has left out what is excluded or filtered. Row 0 is padding, and ties keep their order.
        """
        items, described = self._items, rows
        if self._query.kind == "rank":
            items, described = self._with_own_values(rows)
            rows = rows * self._allowed(items, described, rows)
        factors, tried = self._factors(items, described, rows), _NO_ROWS
        top_k = min(self._query.top_k or len(rows), len(rows))
        if self._explorer and self.explored_places:
            factors = (rows != 0) * (np.float64(1) if factors is None else factors)
            lifted, tried = self._explorer.lift(self._query, rows, scores, factors, top_k, self.explored_places)
            scores = np.minimum(lifted, _LARGEST_SCORE)
        elif factors is not None:
            scores = np.minimum(scores * factors, _LARGEST_SCORE)
        scores = np.ascontiguousarray(scores, np.float32)
        variety = self.request.variety
        places = best_places(rows, scores, len(rows) if self.caps or variety else top_k)
        scores = scores[places]
        if variety and self._titles:
            best = places[:MOST_CANDIDATES]
            words = self._titles.words_of(rows[best], self._own_values(TITLE, best))
            is_explored = np.isin(best, tried) if len(tried) else np.zeros(len(best), bool)
            vectors = self._vectors(rows, best)
            order, scores = varied(
                items, described[best], words, vectors, scores, is_explored, self.caps, variety, top_k
            )
            places = places[order]
        if self.caps or variety:
            kept = within_caps(items, described[places], self.caps, top_k) if self.caps else np.s_[:top_k]
            places, scores = places[kept], scores[kept]
        wanted = set(tried.tolist())
        explored = [at for at, place in enumerate(places.tolist()) if place in wanted] if wanted else []
        return Picked(places, scores, explored)

    def attributes(self, rows: Ints, places: Ints) -> list[dict[str, Any]]:
        """What `fields` asks for, of the candidates at some places, under the names that it gives."""
        records: list[dict[str, Any]] = [{} for _ in places]
        for name in self.request.fields or ():
            own = self._own_values(feature_name(name), places)
            for at, stored in enumerate(self._items.column(name, rows[places])):
                if (value := own.get(at, stored)) is not None:
                    records[at][name] = value
        return records

    def _now_ms(self, name: str) -> int:
        """Values that came with the candidates are not in the column, so `rank` takes the moment as it is."""
        now_ms, column = self._query.t_now_ms, self._items.columns.get(name)
        return column.steady_moment(now_ms) if column and self._query.kind != "rank" else now_ms

    def _allowed(self, items: ItemTable, described: Ints, rows: Ints) -> Flags:
        """Which of the candidates that were sent may be in the list."""
        ids = self._query.items
        allowed: Flags = items.available.take(described, mode="clip") | (described < 0)
        if len(self._items.tombstones) and len(unknown := np.flatnonzero(rows < 0)):
            allowed[unknown] &= ~self._items.have_tombstones(ids_at(ids, unknown))
        if not allowed[: len(ids)].all():
            self.unavailable = list(dict.fromkeys(ids_at(ids, np.flatnonzero(~allowed[: len(ids)]))))
        if self.filter.conditions:
            allowed &= self.filter.matches(items, described)
        if self._excluded_ids:
            allowed[: len(ids)] &= ~np.fromiter(map(set(self._excluded_ids).__contains__, ids), bool, len(ids))
        if self._only_ids is not None:
            allowed[: len(ids)] &= np.fromiter(map(set(self._only_ids).__contains__, ids), bool, len(ids))
        return allowed

    def _factors(self, items: ItemTable, described: Ints, rows: Ints) -> Floats | None:
        """What boosts and fatigue multiply the scores by, if anything."""
        history, find, factors = self._query.history, self._items.find, None
        if self.rests and (skipped := history.skipped):
            places = np.frombuffer(bytearray(places_of(skipped.actions)), np.uint8)
            passes = find(skipped.items).astype(np.int32), skipped.times_ms, places
            since = history[int(history.times_ms.searchsorted(skipped.times_ms[0])) :]
            events = find(since.items).astype(np.int32), since.times_ms
            factors = self._catalog.fatigue.factors(np.asarray(rows, np.int32), passes, events, self._query.t_now_ms)
        if self.request.boost:
            boosted = self.boosts.factors(self._items, items, described)
            factors = boosted if factors is None else factors * boosted
        return factors

    def _own_values(self, name: str, places: Ints) -> dict[int, Any]:
        """Of the candidates at some places, those that were sent with this attribute."""
        if self._query.kind != "rank" or not (records := self._query.item_features):
            return {}
        sent = (records[place].get(name) for place in places.tolist())
        return {at: value for at, value in enumerate(sent) if value is not None}

    def _vectors(self, rows: Ints, places: Ints) -> Floats:
        if not self._alike:
            return np.zeros((len(places), 0), np.float32)
        records = self._query.item_features if self._query.kind == "rank" else None
        return self._alike.vectors(rows[places], records and [records[place] for place in places.tolist()])

    def _with_own_values(self, rows: Ints) -> tuple[ItemTable, Ints]:
        """A table, and the candidates' rows in it, in which values sent with a candidate replace the stored ones."""
        records = self._query.item_features
        if not records:
            return self._items, rows
        names = {condition.name for condition in self.filter.conditions} | self.boosts.names() | {AVAILABLE}
        names |= {name for name, _ in self.caps} | ({CATEGORY} if self.request.variety else set())
        if all(map(names.isdisjoint, records)):
            return self._items, rows
        stored = rows[: len(records)]
        merged: list[dict[str, Any]] = [{} for _ in records]
        for name in names:
            for record, own, value in zip(merged, records, self._items.column(name, stored), strict=True):
                record[name] = value if own.get(name) is None else own[name]
        table, own_rows = ItemTable(), np.zeros_like(rows)
        own_rows[: len(records)] = table.merge(list(map(str, range(len(records)))), merged)
        table.available[1 : len(records) + 1] &= ~self._items.deleted.take(stored, mode="clip")
        return table, own_rows


def check_rules(query: Query) -> None:
    """Raises BadRequestError for rules that are wrong whatever the catalogue holds."""
    _parse(query, lambda _: query.t_now_ms)


def _parse(query: Query, clock: Clock) -> tuple[Filter, Boosts]:
    request, wanted = query.rules or _NO_RULES, NO_FILTER
    if request.only_seen and request.exclude_seen is True:
        raise BadRequestError("only_seen", "leaves no item beside `exclude_seen: true`; give that actions, or false")
    for given in filter(None, (*query.shelf_filters, request.filter)):
        wanted = wanted.within(Filter.parse("filter", given, clock))
    return wanted, Boosts.parse(request.boost, clock) if request.boost else NO_BOOSTS


def _seen(history: History, actions: bool | list[str]) -> list[str]:
    """The items of all the user's events, or of those with one of some actions, oldest first."""
    whole = history.whole()
    if isinstance(actions, bool):
        return whole.items
    wanted = set(map(action_name, actions))
    spellings = {action for action in set(whole.actions) if action_name(action) in wanted}
    return [item for item, action in zip(whole.items, whole.actions, strict=True) if action in spellings]
