"""Reads and checks the rules that name attributes. A shop sends the same few again and again, so that is done once
until an item changes."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.json import Encoder

from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.lists.boosts import NO_BOOSTS, Boosts
from marsrank.ranker.lists.filters import NO_FILTER, NOW, Clock, Filter
from marsrank.ranker.lists.idle_rules import idle_on_attributes
from marsrank.ranker.model.features import Feature
from marsrank.ranker.requests.messages import ListRequest
from marsrank.ranker.requests.query import Query

MOST_KEPT, LONGEST_KEPT = 256, 4096  # rules, and the bytes of their JSON


class AttributeRules(NamedTuple):
    filter: Filter = NO_FILTER
    boosts: Boosts = NO_BOOSTS
    warnings: tuple[str, ...] = ()


_NONE, _encode, _NOW = AttributeRules(), Encoder(enc_hook=repr).encode, f'"{NOW}"'.encode()
_KEPT: WeakKeyDictionary[ItemTable, dict[tuple[int, bytes], AttributeRules]] = WeakKeyDictionary()


def attribute_rules(query: Query, request: ListRequest, items: ItemTable, vectors: Sequence[Feature]) -> AttributeRules:
    """Raises BadRequestError with the field at fault."""
    caps = request.max_per, request.max_per_category
    given = query.shelf_filters, request.filter, request.boost, *caps, request.variety, request.fields
    if not any(given):
        return _NONE
    text = _encode((given, query.kind, [feature.key for feature in vectors]))
    kept, key = _KEPT.setdefault(items, {}), (items.revision, text)
    lasts = not query.item_features and len(text) <= LONGEST_KEPT and _NOW not in text.lower()
    if lasts and (rules := kept.get(key)):
        return rules

    def now_ms(name: str) -> int:
        """Values that came with the candidates are not in the column, so `rank` takes the moment as it is."""
        column = items.columns.get(name)
        return column.steady_moment(query.t_now_ms) if column and query.kind != "rank" else query.t_now_ms

    rules = AttributeRules(*parse(query, request, now_ms), tuple(idle_on_attributes(query, request, items, vectors)))
    if lasts:
        if len(kept) >= MOST_KEPT:
            kept.clear()
        kept[key] = rules
    return rules


def parse(query: Query, request: ListRequest, clock: Clock) -> tuple[Filter, Boosts]:
    wanted = NO_FILTER
    for given in filter(None, (*query.shelf_filters, request.filter)):
        wanted = wanted.within(Filter.parse("filter", given, clock))
    return wanted, Boosts.parse(request.boost, clock) if request.boost else NO_BOOSTS
