"""The rules of a list: what may be in it, what rises or sinks, and in which order they apply. All lists use these."""

from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import action_name
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import AVAILABLE, ItemTable
from marsrank.ranker.catalog.showings import places_of
from marsrank.ranker.ids import ids_at
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.key_sets import new_set, slot_in
from marsrank.ranker.lists.alike import Alike
from marsrank.ranker.lists.attribute_rules import attribute_rules, parse
from marsrank.ranker.lists.caps import caps_of, within_caps
from marsrank.ranker.lists.exploration import RECENT_EVENTS, Explorer
from marsrank.ranker.lists.idle_rules import idle_rules
from marsrank.ranker.lists.ordering import LARGEST_SCORE, best_places
from marsrank.ranker.lists.titles import Titles
from marsrank.ranker.lists.variety import MOST_CANDIDATES, varied
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import DEFAULT_EXPLORE, DEFAULT_TOP_K, BadRequestError, ListRequest
from marsrank.ranker.requests.query import Query, Record
from marsrank.ranker.spelling import CATEGORY, TITLE, feature_name

_NO_RULES = ListRequest()
_NO_ROWS: Ints = np.zeros(0, np.int32)
# Caps nearly always let a list be filled from this many times its length.
_USUALLY_ENOUGH = 4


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
        read: Ints = _NO_ROWS,
    ) -> None:
        """`repeats` says that the training log had repeats, so that seen items stay in by default.

        `read` are the int32 rows of the newest events, newest first and with 0 for none, if they are at hand.
        """
        request = self.request = query.rules or _NO_RULES
        self._query, self._catalog, self._items = query, catalog, catalog.items
        self._explorer, self._titles, self._alike, self._read = explorer, titles, alike, read
        items, top_k = catalog.items, query.top_k or len(query.items) or DEFAULT_TOP_K
        _check_seen(request)
        vectors = alike.declared if alike else ()
        self.filter, self.boosts, warnings = attribute_rules(query, request, items, vectors)
        self.warnings = [*warnings, *idle_rules(query, request, catalog, vectors)]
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
        ids, rows = list(map(str, request.exclude)) if request.exclude else [], _NO_ROWS
        if seen is True and query.kind != "rank" and not query.history.earlier:
            rows = self.event_rows(len(query.history.items))
        elif seen:
            ids += _seen(query.history, seen)
        if query.kind != "rank":
            ids += query.history.rejected_items()
        if query.kind == "similar":
            ids += query.items
        self._excluded_ids = ids
        self.unavailable: list[str] | None = None  # of the candidates that were sent, once the list is picked
        self.excluded: Ints = rows
        if ids and query.kind != "rank":
            self.excluded = np.concatenate((rows, items.find(ids)), dtype=np.int32)
        self._only_ids = _seen(query.history, request.only_seen)[::-1] if request.only_seen else None
        # With `only_seen`, all the rows that the list may hold, newest first and with repeats.
        self.only: Ints | None = None
        if self._only_ids is not None and query.kind != "rank":
            self.only = items.find(self._only_ids).astype(np.int32)

    @property
    def reorders(self) -> bool:
        """Whether the list may be other than the candidates with the best scores."""
        is_tired = self.rests and self._query.history.skipped
        return bool(self.request.boost or self.caps or self.request.variety or is_tired)

    def event_rows(self, most: int) -> Ints:
        """int32, of the user's newest events, newest first."""
        past = self._query.history.items
        if (count := min(most, len(past))) <= len(self._read):
            return self._read[:count]
        return self._items.find(past[: -count - 1 : -1]).astype(np.int32)

    def pick(self, rows: Ints, scores: Floats) -> Picked:
        """Makes the list of scored candidates.

        For `rank` the rows are those of the request's items, in order. Other lists' rows come from the shortlist, which
        has left out what is excluded or filtered. Row 0 is padding, and ties keep their order.
        """
        query, items, described = self._query, self._items, rows
        if query.kind == "rank":
            if query.item_features:
                items, described = self._with_own_values(rows, query.item_features)
            rows = self._allowed(items, described, rows)
        scores = np.ascontiguousarray(scores, np.float32)
        factors = self._factors(items, described, rows) if self.rests or self.request.boost else None
        top_k, tried = min(query.top_k or len(rows), len(rows)), list[int]()
        if self._explorer and self.explored_places:
            factors, events = np.ones(len(rows)) if factors is None else factors, self.event_rows(RECENT_EVENTS)
            scores, lifted = self._explorer.lift(query, rows, scores, factors, events, top_k, self.explored_places)
            tried = lifted.tolist()
        elif factors is not None:
            scores = np.minimum(scores * factors, LARGEST_SCORE).astype(np.float32)
        if not (self.caps or self.request.variety):
            places = best_places(rows, scores, top_k)
            listed = scores[places]
        else:
            enough = max(_USUALLY_ENOUGH * top_k, MOST_CANDIDATES * bool(self.request.variety))
            for count in (enough, len(rows)) if len(rows) > 2 * enough else (len(rows),):
                best = best_places(rows, scores, min(count, len(rows)))
                places, listed = self._spread(items, described, rows, best, scores[best], tried, top_k)
                if len(places) == top_k or len(best) < count:
                    break
        explored = [at for at, place in enumerate(places.tolist()) if place in tried] if tried else []
        return Picked(places, listed, explored)

    def attributes(self, rows: Ints, places: Ints) -> list[dict[str, Any]]:
        """What `fields` asks for, of the candidates at some places, under the names that it gives."""
        records: list[dict[str, Any]] = [{} for _ in places]
        for name in self.request.fields or ():
            own = self._own_values(feature_name(name), places)
            for at, stored in enumerate(self._items.column(name, rows[places])):
                if (value := own.get(at, stored)) is not None:
                    records[at][name] = value
        return records

    def _spread(
        self, items: ItemTable, described: Ints, rows: Ints, places: Ints, scores: Floats, tried: list[int], top_k: int
    ) -> tuple[Ints, Floats]:
        """The list that variety and the caps make of the candidates at some places, which come best first."""
        if (variety := self.request.variety) and self._titles:
            best = places[:MOST_CANDIDATES]
            words = self._titles.words_of(rows[best], self._own_values(TITLE, best))
            is_explored = np.zeros(len(rows), bool)
            is_explored[tried] = True
            vectors = self._vectors(rows, best)
            order, scores = varied(
                items, described[best], words, vectors, scores, is_explored[best], self.caps, variety, top_k
            )
            places = places[order]
        kept = within_caps(items, described[places], self.caps, top_k) if self.caps else np.s_[:top_k]
        return places[kept], scores[kept]

    def _allowed(self, items: ItemTable, described: Ints, rows: Ints) -> Ints:
        """The rows of the candidates that were sent, with 0 for those that may not be in the list."""
        ids = self._query.items
        if not _are_available(items.available, described, rows, len(self._items.tombstones) > 0):
            available: Flags = items.available.take(described, mode="clip") | (described < 0)
            if len(self._items.tombstones) and len(unknown := np.flatnonzero(rows < 0)):
                available[unknown] &= ~self._items.have_tombstones(ids_at(ids, unknown))
            self.unavailable = list(dict.fromkeys(ids_at(ids, np.flatnonzero(~available[: len(ids)])))) or None
            rows = rows * available
        if self.filter.conditions:
            rows = rows * self.filter.matches(items, described)
        if self._excluded_ids:
            rows = rows * ~self._are_among(self._excluded_ids, rows)
        if self._only_ids is not None:
            rows = rows * self._are_among(self._only_ids, rows)
        return rows

    def _are_among(self, ids: list[str], rows: Ints) -> Flags:
        """For the candidates that were sent. Only those that the catalogue lacks are compared by their ids."""
        found = _have_rows(rows, self._items.find(ids))
        if len(unknown := np.flatnonzero(rows < 0)):
            found[unknown] = list(map(set(ids).__contains__, ids_at(self._query.items, unknown)))
        return found

    def _factors(self, items: ItemTable, described: Ints, rows: Ints) -> Floats | None:
        """What boosts and fatigue multiply the scores by, if anything."""
        history, find, factors = self._query.history, self._items.find, None
        if self.rests and (skipped := history.skipped):
            places = np.frombuffer(bytearray(places_of(skipped.actions)), np.uint8)
            passes = find(skipped.items).astype(np.int32), skipped.times_ms, places
            since_ms = history.times_ms[history.times_ms.searchsorted(skipped.times_ms[0]) :]
            events = self.event_rows(len(since_ms)), since_ms[::-1].copy()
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

    def _with_own_values(self, rows: Ints, records: list[Record]) -> tuple[ItemTable, Ints]:
        """A table, and the candidates' rows in it, in which values sent with a candidate replace the stored ones."""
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
    _check_seen(request := query.rules or _NO_RULES)
    parse(query, request, lambda _: query.t_now_ms)


def _check_seen(request: ListRequest) -> None:
    if request.only_seen and request.exclude_seen is True:
        raise BadRequestError("only_seen", "leaves no item beside `exclude_seen: true`; give that actions, or false")


@inner_kernel
def _are_available(available: Flags, described: Ints, rows: Ints, has_tombstones: bool) -> bool:
    """Whether all surely are. An id that the catalogue lacks may have a tombstone."""
    are = True
    for place, row in enumerate(described):
        are &= (available[max(row, 0)] | (row <= 0)) & ((rows[place] >= 0) | (not has_tombstones))
    return are


@kernel
def _have_rows(rows: Ints, wanted: Ints) -> Flags:
    held, found = new_set(4 * len(wanted)), np.empty(len(rows), np.bool_)
    for row in wanted:
        held[slot_in(held, row)] = row
    for place, row in enumerate(rows):
        found[place] = held[slot_in(held, int(row))] != 0
    return found


def _seen(history: History, actions: bool | list[str]) -> list[str]:
    """The items of all the user's events, or of those with one of some actions, oldest first."""
    whole = history.whole()
    if isinstance(actions, bool):
        return whole.items
    wanted = set(map(action_name, actions))
    spellings = {action for action in set(whole.actions) if action_name(action) in wanted}
    return [item for item, action in zip(whole.items, whole.actions, strict=True) if action in spellings]
