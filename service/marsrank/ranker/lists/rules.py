"""The rules of a list: what may be in it, what rises or sinks, and how much of one category. All lists use these."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import action_name
from marsrank.ranker.catalog.catalog import MOST_ACTIONS, Catalog
from marsrank.ranker.catalog.items import AVAILABLE, ItemTable
from marsrank.ranker.catalog.showings import places_of
from marsrank.ranker.ids import ids_at
from marsrank.ranker.kernels import kernel
from marsrank.ranker.key_sets import new_set, slot_in
from marsrank.ranker.lists.exploration import Explorer
from marsrank.ranker.lists.filters import Filter
from marsrank.ranker.requests.messages import DEFAULT_EXPLORE, DEFAULT_TOP_K, BadRequestError, ListRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.spelling import CATEGORY, feature_name

NO_FILTER = Filter()
_NO_RULES = ListRequest()
_NO_ROWS: Ints = np.zeros(0, np.int32)
_LARGEST_SCORE = float(np.finfo(np.float32).max)

Records = Sequence[Mapping[str, Any]]


class Picked(NamedTuple):
    places: Ints  # of the list's items among the candidates, best first
    scores: Floats
    explored: list[int]  # places in the list


class Rules:
    """One request's rules. Making them checks them, and raises BadRequestError with the field at fault."""

    def __init__(self, query: Query, catalog: Catalog, repeats: bool, explorer: Explorer | None = None) -> None:
        """`repeats` says that the training log had repeats, so that seen items stay in by default."""
        request = query.rules or _NO_RULES
        self._query, self._catalog, self._items, self._explorer = query, catalog, catalog.items, explorer
        self.warnings: list[str] = []
        items, cap, top_k = catalog.items, request.max_per_category, query.top_k or len(query.items) or DEFAULT_TOP_K
        self.cap = cap if cap and cap < top_k else None
        is_recommended = query.kind == "recommend"
        self.rests = is_recommended if request.fatigue is None else request.fatigue
        share = DEFAULT_EXPLORE * is_recommended if request.explore is None else request.explore
        self.explored_places = explorer.places(query, share, top_k) if explorer else 0
        self.filter, self.boosts = _parse(query)
        if self.filter.conditions or request.boost:
            _check_names(query, items, query.item_features if query.kind == "rank" else None)

        seen = request.exclude_seen
        if seen is None:
            seen = query.kind != "rank" and not repeats
        self.leaves_seen_out = seen is True
        ids = list(map(str, request.exclude or ()))
        if seen is True:
            ids += query.history.whole().items
        elif seen:
            ids += self._seen_with(seen)
        if query.kind != "rank":
            ids += query.history.rejected_items()
        if query.kind == "similar":
            ids += query.items
        self.excluded_ids = ids
        self.excluded: Ints = items.find(ids).astype(np.int32) if ids and query.kind != "rank" else _NO_ROWS

    def pick(self, rows: Ints, scores: Floats) -> Picked:
        """Makes the list of scored candidates.

        For `rank` the rows are those of the request's items, in order. Other lists' rows come from the shortlist, which
        has left out what is excluded or filtered. Row 0 is padding, and ties keep their order.
        """
        items, described = self._items, rows
        if self._query.kind == "rank":
            items, described = self._with_own_values(rows)
            allowed = items.available.take(described, mode="clip") | (described < 0)
            if len(self._items.tombstones) and len(unknown := np.flatnonzero(rows < 0)):
                allowed[unknown] &= ~self._items.have_tombstones(ids_at(self._query.items, unknown))
            if self.filter.conditions:
                allowed &= self.filter.matches(items, described)
            if self.excluded_ids:
                is_excluded = set(self.excluded_ids).__contains__
                ids = self._query.items
                allowed[: len(ids)] &= ~np.fromiter(map(is_excluded, ids), bool, len(ids))
            rows = rows * allowed
        factors, tried = self._factors(items, described, rows), _NO_ROWS
        top_k = min(self._query.top_k or len(rows), len(rows))
        if self._explorer and self.explored_places:
            factors = (rows != 0) * (np.float64(1) if factors is None else factors)
            lifted, tried = self._explorer.lift(self._query, rows, scores, factors, top_k, self.explored_places)
            scores = np.minimum(lifted, _LARGEST_SCORE)
        elif factors is not None:
            scores = np.minimum(scores * factors, _LARGEST_SCORE)
        scores = np.ascontiguousarray(scores, np.float32)
        order = _sort_keys(scores)
        order.sort()
        places = _first_of_each(order, rows, len(rows) if self.cap else top_k)
        if self.cap:
            places = places[within_cap(items, described[places], self.cap, top_k)]
        wanted = set(tried.tolist())
        explored = [at for at, place in enumerate(places.tolist()) if place in wanted] if wanted else []
        return Picked(places, scores[places], explored)

    def _factors(self, items: ItemTable, described: Ints, rows: Ints) -> Floats | None:
        """What boosts and fatigue multiply the scores by, if anything."""
        history, find, factors = self._query.history, self._items.find, None
        if self.rests and (skipped := history.skipped):
            places = np.frombuffer(bytearray(places_of(skipped.actions)), np.uint8)
            passes = find(skipped.items).astype(np.int32), skipped.times_ms, places
            since = history[int(history.times_ms.searchsorted(skipped.times_ms[0])) :]
            events = find(since.items).astype(np.int32), since.times_ms
            factors = self._catalog.fatigue.factors(np.asarray(rows, np.int32), passes, events, self._query.t_now_ms)
        for boost, factor in self.boosts:
            factors = np.ones(len(rows)) if factors is None else factors
            factors[boost.matches(items, described)] *= factor
        return factors

    def _seen_with(self, actions: list[str]) -> list[str]:
        history, known = self._query.history.whole(), self._catalog.actions
        names = {action: action_name(action) for action in set(history.actions)}
        wanted = set(map(action_name, actions))
        for action in dict.fromkeys(actions) if len(known) < MOST_ACTIONS else ():
            if action and action_name(action) not in known and action_name(action) not in names.values():
                others = f"; events have had {', '.join(sorted(known)[:20])}" if known else ""
                self.warnings.append(f"exclude_seen: no event has had the action {action!r}{others}")
        return [item for item, action in zip(history.items, history.actions, strict=True) if names[action] in wanted]

    def _with_own_values(self, rows: Ints) -> tuple[ItemTable, Ints]:
        """A table, and the candidates' rows in it, in which values sent with a candidate replace the stored ones."""
        records = self._query.item_features
        if not records:
            return self._items, rows
        filters = (self.filter, *(boost for boost, _ in self.boosts))
        names = {condition.name for one in filters for condition in one.conditions} | {AVAILABLE}
        names |= {CATEGORY} if self.cap else set()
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


def within_cap(items: ItemTable, rows: Ints, cap: int, count: int) -> Ints:
    """The places of the first `count` rows that keep every category within the cap. No category means no cap."""
    column = items.column_or_empty(CATEGORY)
    return _within_cap(column.codes_of(rows), column.key_starts, column.keys, min(cap, len(rows)), count)


def check_rules(query: Query) -> None:
    """Raises BadRequestError for rules that are wrong whatever the catalogue holds."""
    _parse(query)


def _parse(query: Query) -> tuple[Filter, list[tuple[Filter, float]]]:
    request, wanted = query.rules or _NO_RULES, NO_FILTER
    for given in filter(None, (*query.shelf_filters, request.filter)):
        wanted = wanted.within(Filter.parse("filter", given))
    boosts = [
        (Filter.parse(f"boost[{index}].filter", boost.filter or {}), boost.factor or 1.0)
        for index, boost in enumerate(request.boost or ())
    ]
    return wanted, boosts


def _check_names(query: Query, items: ItemTable, item_features: Records | None) -> None:
    request = query.rules or _NO_RULES
    names = [name for given in (*query.shelf_filters, request.filter or ()) for name in given]
    filters = {f"boost[{index}].filter": boost.filter for index, boost in enumerate(request.boost or ())}
    for field, given in ({"filter": dict.fromkeys(names)} | filters).items():
        for name in given or ():
            key = feature_name(name)
            if not (items.column_or_empty(key).present or any(key in record for record in item_features or ())):
                known = sorted(name for name, column in items.columns.items() if column.present)
                advice = (
                    f"items have {', '.join(known[:30])}" if known else "post or import the items' attributes first"
                )
                raise BadRequestError(f"{field}.{name}", f"no item has this attribute; {advice}")


@kernel
def _sort_keys(scores: Floats) -> Ints:
    """Integers that sort as the scores do from high to low, with the place in their low half."""
    bits, keys = scores.view(np.int32), np.empty(len(scores), np.int64)
    for place in range(len(scores)):
        rising = np.int64(bits[place] ^ ((bits[place] >> 31) & 0x7FFFFFFF))
        keys[place] = (~rising << 32) | place
    return keys


@kernel
def _first_of_each(order: Ints, rows: Ints, count: int) -> Ints:
    places, listed, found = np.empty(count, np.int64), new_set(count), 0
    for key in order:
        if found == count:
            break
        place = key & 0xFFFFFFFF
        row = int(rows[place])
        slot = slot_in(listed, row)
        if row != 0 and listed[slot] == 0:
            listed[slot], places[found] = row, place
            found += 1
    return places[:found]


@kernel
def _within_cap(codes: Ints, key_starts: Ints, keys: Ints, cap: int, count: int) -> Ints:
    most_keys = 1
    for code in codes:
        most_keys = max(most_keys, key_starts[code + 1] - key_starts[code])
    count = min(count, len(codes))
    # Only the categories of items that are kept enter the set.
    categories = new_set(min(count * most_keys, len(keys)))
    places, held, found = np.empty(count, np.int64), np.zeros(len(categories), np.int32), 0
    for place, code in enumerate(codes):
        if found == count:
            break
        has_room = True
        for key in range(key_starts[code], key_starts[code + 1]):
            has_room &= held[slot_in(categories, keys[key])] < cap
        if has_room:
            for key in range(key_starts[code], key_starts[code + 1]):
                slot = slot_in(categories, keys[key])
                categories[slot] = keys[key]
                held[slot] += 1
            places[found] = place
            found += 1
    return places[:found]
