"""`max_per` and `max_per_category`: at most so many items with one value of an attribute."""

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.key_sets import new_set, slot_in
from marsrank.ranker.requests.messages import ListRequest
from marsrank.ranker.spelling import CATEGORY, feature_name

Caps = tuple[tuple[str, int], ...]  # attributes with their limits, in order of name
# Each cap's limit, then `starts` and `keys`. The values of the candidate at a place, for cap c of N candidates, are
# keys[starts[c * N + place] : starts[c * N + place + 1]].
CappedValues = tuple[Ints, Ints, Ints]
Tally = tuple[Ints, Ints]  # a set of keys, and how many of the list's items have each


def caps_of(request: ListRequest, top_k: int) -> Caps:
    """Those that a list of this length could break. Of two for one attribute, the lower holds."""
    if not (request.max_per or request.max_per_category):
        return ()
    caps: dict[str, int] = {}
    for name, most in [*(request.max_per or {}).items(), (CATEGORY, request.max_per_category or top_k)]:
        if most < caps.get(feature_name(name), top_k):
            caps[feature_name(name)] = most
    return tuple(sorted(caps.items()))


def within_caps(items: ItemTable, rows: Ints, caps: Caps, count: int) -> Ints:
    """The places of the first `count` rows that keep within the caps. An item with no value is not limited."""
    return _within_caps(capped_values(items, rows, caps), len(rows), count)


def capped_values(items: ItemTable, rows: Ints, caps: Caps) -> CappedValues:
    starts = np.zeros(len(caps) * len(rows) + 1, np.int64)
    keys: Ints = np.zeros(0, np.int64)
    for number, (name, _) in enumerate(caps):
        column = items.column_or_empty(name)
        keys = _add_keys(starts, keys, number, column.codes_of(rows), column.key_starts, column.keys)
    return np.array([most for _, most in caps], np.int64), starts, keys


@kernel
def new_tally(values: CappedValues, count: int) -> Tally:
    """For a list of up to `count` items. Only the values of items that are kept enter it."""
    limits, starts, keys = values
    most_keys = 0
    for entry in range(len(starts) - 1):
        most_keys = max(most_keys, starts[entry + 1] - starts[entry])
    held = new_set(min(count * most_keys * len(limits), len(keys)))
    return held, np.zeros(len(held), np.int32)


@inner_kernel
def fits(values: CappedValues, tally: Tally, candidates: int, place: int) -> bool:
    """Whether none of a candidate's values is at its limit."""
    (limits, starts, keys), (held, counts) = values, tally
    for cap in range(len(limits)):
        for key in range(starts[cap * candidates + place], starts[cap * candidates + place + 1]):
            if counts[slot_in(held, keys[key])] >= limits[cap]:
                return False
    return True


@inner_kernel
def count_in(values: CappedValues, tally: Tally, candidates: int, place: int) -> None:
    (limits, starts, keys), (held, counts) = values, tally
    for cap in range(len(limits)):
        for key in range(starts[cap * candidates + place], starts[cap * candidates + place + 1]):
            slot = slot_in(held, keys[key])
            held[slot] = keys[key]
            counts[slot] += 1


@kernel
def _add_keys(starts: Ints, earlier: Ints, cap: int, codes: Ints, key_starts: Ints, column_keys: Ints) -> Ints:
    found = size = len(earlier)
    for code in codes:
        size += key_starts[code + 1] - key_starts[code]
    keys = np.empty(size, np.int64)
    for key in range(found):
        keys[key] = earlier[key]
    for place, code in enumerate(codes):
        for key in range(key_starts[code], key_starts[code + 1]):
            if column_keys[key]:  # 0 is the key of an empty text, which is no value
                keys[found] = column_keys[key] ^ cap  # so the brand "rose" is not the colour "rose"
                found += 1
        starts[cap * len(codes) + place + 1] = found
    return keys


@kernel
def _within_caps(values: CappedValues, candidates: int, count: int) -> Ints:
    count = min(count, candidates)
    places, tally, found = np.empty(count, np.int64), new_tally(values, count), 0
    for place in range(candidates):
        if found == count:
            break
        if fits(values, tally, candidates, place):
            count_in(values, tally, candidates, place)
            places[found] = place
            found += 1
    return places[:found]
