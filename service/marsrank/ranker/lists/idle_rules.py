"""Finds the rules that can do nothing with what the catalogue holds. A filter on an unknown attribute is an error, as
is a rule on a declared vector, and each of the others gets a sentence in `warnings`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from marsrank.events import action_name
from marsrank.ranker.catalog.catalog import MOST_ACTIONS, Catalog
from marsrank.ranker.catalog.items import AVAILABLE, REMOVED, SHARED_VALUES, Column, ItemTable
from marsrank.ranker.lists.filters import COMPARISONS, NOW, Filter
from marsrank.ranker.model.features import Feature
from marsrank.ranker.requests.messages import BadRequestError, ListRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.spelling import CATEGORY, TITLE, date_ms_or_none, feature_name, number_or_none
from marsrank.ranker.vectors import vector_or_none

MOST_CHECKED_ITEMS = 4
# For each column and condition: how many values the column had when none met it, or None once one has.
_UNMET_AT: WeakKeyDictionary[Column, dict[int, int | None]] = WeakKeyDictionary()
MOST_REMEMBERED = 1024


def idle_rules(query: Query, request: ListRequest, catalog: Catalog, vectors: Sequence[Feature]) -> list[str]:
    """All but those on attributes."""
    found = list(_on_basket(query, catalog.items, vectors)) if vectors and query.kind == "similar" else []
    for field, actions in ("exclude_seen", request.exclude_seen), ("only_seen", request.only_seen):
        if isinstance(actions, list):
            found += _on_actions(field, actions, query, catalog.actions)
    if query.plain and not catalog.trend.newest_ms:
        found.append(f"{query.plain}: no events have been counted, so this list has nothing to go by")
    return found


class _Attributes:
    """Those of the catalogue, and those that were sent with the candidates."""

    def __init__(self, items: ItemTable, query: Query, vectors: Sequence[Feature]) -> None:
        self._items, self._query, self.vectors = items, query, {feature.key for feature in vectors}
        self._sent: Sequence[Mapping[str, Any]] = (query.item_features or ()) if query.kind == "rank" else ()

    def has(self, name: str) -> bool:
        key = feature_name(name)
        return bool(self._items.column_or_empty(key).present) or any(key in record for record in self._sent)

    def has_had(self, name: str) -> bool:
        """A rule must not break when the last item with its attribute goes."""
        return (key := feature_name(name)) == AVAILABLE or key in self._items.columns or self.has(name)

    def has_numbers(self, name: str) -> bool:
        key = feature_name(name)
        column = self._items.column_or_empty(key)
        sent = (number_or_none(record.get(key)) is not None for record in self._sent)
        return bool(column.present and column.had_numbers) or any(sent)

    def can_be_compared(self, name: str) -> bool:
        column = self._items.column_or_empty(key := feature_name(name))
        sent = (record.get(key) for record in self._sent)
        return column.had_numbers or column.had_dates or any(map(_is_comparable, sent))

    def can_meet(self, name: str, wanted: object) -> bool:
        """False only if no value does that the attribute has held. A request seldom pays for a scan of them."""
        column = self._items.column_or_empty(key := feature_name(name))
        if any(key in record for record in self._sent) or (self._query.kind == "rank" and column.size > SHARED_VALUES):
            return True
        spelled, unmet_at = repr(wanted), _UNMET_AT.setdefault(column, {})
        moment = column.steady_moment(self._query.t_now_ms) if NOW in spelled.lower() else 0
        if unmet_at.get(asked := hash((spelled, moment)), -1) not in (None, column.size):
            if len(unmet_at) >= MOST_REMEMBERED:
                unmet_at.clear()
            codes = np.arange(column.size, dtype=np.int32)
            for condition in Filter.parse("", {name: wanted}, lambda _: moment).conditions:
                codes = codes[condition.passes(column, codes)]
            unmet_at[asked] = None if len(codes) else column.size
        return unmet_at[asked] is None

    def examples(self, name: str) -> str:
        column = self._items.column_or_empty(feature_name(name))
        values = column.json[REMOVED + 1 : column.size][:3].tolist()
        return f"; it has held values such as {', '.join(value[:60] for value in values)}" if values else ""

    def as_no_vector(self, field: str, name: str) -> Iterator[str]:
        """For a rule that compares values. One stray vector among tags must not make each such request fail."""
        if feature_name(name) in self.vectors:
            raise BadRequestError(
                f"{field}.{name}", "is a vector, and has no values to compare; use `similar` or `variety`"
            )
        if self._items.column_or_empty(feature_name(name)).had_vectors:
            yield f"{field}: {name!r} has held vectors, whose numbers no rule reads"

    def advice(self) -> str:
        known = sorted(name for name, column in self._items.columns.items() if column.present)
        return f"items have {', '.join(known[:30])}" if known else "post or import the items' attributes first"


def idle_on_attributes(
    query: Query, request: ListRequest, items: ItemTable, vectors: Sequence[Feature]
) -> Iterator[str]:
    known = _Attributes(items, query, vectors)
    filters = [("filter", given) for given in (*query.shelf_filters, request.filter)]
    filters += [(f"boost[{index}].filter", boost.filter) for index, boost in enumerate(request.boost or ())]
    for field, given in filters:
        for name, wanted in (given or {}).items():
            if not known.has_had(name):
                raise BadRequestError(f"{field}.{name}", f"no item has this attribute; {known.advice()}")
            if feature_name(name) == AVAILABLE and wanted in (False, {"not": True}):
                yield f"{field}: an item that is not available is in no list, so none passes"
                continue
            if not known.has(name):
                if not _passes_without(name, wanted):
                    yield f"{field}: no item has {name!r} at present, so none passes"
                continue
            if wanted not in (None, {"not": None}):
                yield from known.as_no_vector(field, name)
            if isinstance(wanted, dict) and wanted.keys() & COMPARISONS and not known.can_be_compared(name):
                yield f"{field}: no item's {name!r} is a number or a time, so none passes{known.examples(name)}"
            elif not known.can_meet(name, wanted):
                yield f"{field}: no item's {name!r} meets the condition, so none passes{known.examples(name)}"
    for index, boost in enumerate(request.boost or ()):
        if boost.by and not known.has_numbers(boost.by):
            yield f"boost[{index}]: no item has a number for {boost.by!r}; {known.advice()}"
    for name in request.max_per or ():
        yield from known.as_no_vector("max_per", name)
    if request.max_per_category and not known.has(CATEGORY):
        yield f"max_per_category: no item has a category; {known.advice()}"
    for field, names in ("max_per", request.max_per), ("fields", request.fields):
        for name in dict.fromkeys(names or ()):
            if not known.has(name):
                yield f"{field}: no item has the attribute {name!r}; {known.advice()}"
    if request.variety and not (known.has(TITLE) or known.has(CATEGORY) or known.vectors):
        yield f"variety: no item has a title or a category; {known.advice()}"


def _is_comparable(value: object) -> bool:
    return number_or_none(value) is not None or date_ms_or_none(value) is not None


def _passes_without(name: str, wanted: object) -> bool:
    """Whether an item that lacks the attribute passes."""
    return bool(Filter.parse("", {name: wanted}, lambda _: 0).matches(ItemTable(), np.zeros(1, np.int64))[0])


def _on_basket(query: Query, items: ItemTable, vectors: Sequence[Feature]) -> Iterator[str]:
    """The store takes a vector of any length, since it serves every model."""
    rows = items.find(query.items[:MOST_CHECKED_ITEMS])
    for feature in vectors:
        length = feature.projection.length if feature.projection else 0
        for item, value in zip(query.items, items.stored(feature.key, rows), strict=False):
            if value is not None and ((vector := vector_or_none(value)) is None or len(vector) != length):
                yield f"items: the stored {feature.name!r} of {item!r} is no vector of {length:,} numbers"


def _on_actions(field: str, actions: list[str], query: Query, known: set[str]) -> Iterator[str]:
    for action in dict.fromkeys(actions) if len(known) < MOST_ACTIONS else ():
        name = action_name(action)
        if action and name not in known and name not in map(action_name, set(query.history.whole().actions)):
            others = f"; events have had {', '.join(sorted(known)[:20])}" if known else ""
            yield f"{field}: no event has had the action {action!r}{others}"
