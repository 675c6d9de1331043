"""Gathers the distinct rows that one list may hold, from several sources."""

from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import KINDS, WIDEST, LinkSums, LinkTable, add_links, link_total, links_left
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.lists.caps import Caps, within_caps
from marsrank.ranker.lists.popular import DEPTH, Popular, Selection
from marsrank.ranker.lists.rules import Rules

Scored = tuple[Ints, Floats]  # rows, and their scores


class LinkWeighting(NamedTuple):
    """Each kind of link is weighted by `mix`, and divided by (the source's total of that kind + prior) ** power."""

    mix: Floats  # near, fresh, follows
    prior: float
    power: float


class Candidates:
    """Serves one list at a time. Its arrays by catalogue row are reused, so a list costs the same in any catalogue."""

    def __init__(self, catalog: Catalog, popular: Popular) -> None:
        self._catalog, self._popular = catalog, popular
        self._marks: Ints = np.zeros(1, np.uint8)  # equal to `_mark` for a row that is taken or excluded
        self._mark = 0
        self._sums: Floats = np.zeros(1, np.float32)  # all 0 between calls
        self._rows: Ints = np.zeros(1024, np.int32)
        self.count = 0

    @property
    def rows(self) -> Ints:
        return self._rows[: self.count]

    def start(self, excluded: Ints) -> None:
        self._marks = with_room(self._marks, len(self._catalog.items.ids))
        if self._mark == 255:
            self._marks[:] = self._mark = 0
        self._mark += 1
        self._marks[excluded] = self._mark
        self.count = 0

    def take(self, rows: Ints, count: int, mask: Flags) -> None:
        """Takes the first `count` rows that are in the mask, and neither taken nor excluded."""
        self._rows = with_room(self._rows, self.count + min(count, len(rows)))
        self.count = _take(rows, count, mask, self._marks, self._mark, self._rows, self.count)

    def take_best(self, rows: Ints, scores: Floats, count: int, mask: Flags) -> None:
        """As `take`, in order of float32 scores. The rows are distinct."""
        hashes = self._catalog.links.hashes
        self.take(_best(rows, scores, min(count, len(rows)), mask, self._marks, self._mark, hashes), count, mask)

    def fill(self, selection: Selection, rules: Rules, top_k: int) -> None:
        """Adds popular rows until a list of `top_k` can be picked, or the selection has no more."""
        caps = rules.caps
        # A cap needs spare rows, since the best of a category may be another than its most popular.
        if self._fillable(caps) >= (2 * top_k if caps else top_k):
            return
        mask = self._popular.mask(selection)
        leaders = self._popular.leaders(selection, DEPTH, _widened(caps, 2))
        self.take(leaders.rows, top_k * 16 if caps else top_k - self.count, mask)
        if self._fillable(caps) < top_k and (caps or not leaders.complete):
            # Deep enough even if every excluded row is among the leaders.
            excluded = len(rules.excluded)
            wider = _widened(caps, excluded)
            depth = _round_up(max(DEPTH, top_k * max((most for _, most in wider), default=1) + excluded))
            rows = self._popular.leaders(selection, depth, wider).rows
            rows = rows[self._marks[rows] != self._mark]
            self.take(rows[within_caps(self._catalog.items, rows, caps, len(rows))] if caps else rows, 2 * top_k, mask)

    def linked(self, sources: Ints, weights: Floats, weighting: LinkWeighting) -> tuple[Ints, Floats]:
        """The rows that some weighted int32 rows link to, and the float32 sums of their links."""
        at_ms, self._sums = self._catalog.trend.newest_ms, with_room(self._sums, len(self._catalog.items.ids))
        return _linked(self._catalog.links.table, at_ms, sources, weights, tuple(weighting), self._sums)

    def values_at(self, wanted: Ints, rows: Ints, values: Floats) -> Floats:
        """The values of some distinct rows at the wanted rows, with 0 for a row that has none."""
        self._sums = with_room(self._sums, len(self._catalog.items.ids))
        self._sums[rows] = values
        found = self._sums[wanted]
        self._sums[rows] = 0
        return found

    def _fillable(self, caps: Caps) -> int:
        return len(within_caps(self._catalog.items, self.rows, caps, self.count)) if caps else self.count


def _widened(caps: Caps, spare: int) -> Caps:
    return tuple((name, _round_up(most + spare)) for name, most in caps)


def _round_up(count: int) -> int:
    """To a power of two, so that few lists are cached."""
    return 1 << (count - 1).bit_length()


@kernel
def _take(rows: Ints, count: int, mask: Flags, marks: Ints, mark: int, taken: Ints, found: int) -> int:
    stop = found + count
    for row in rows:
        if found >= stop:
            break
        if row > 0 and mask[row] and marks[row] != mark:
            marks[row], taken[found] = mark, row
            found += 1
    return found


@kernel
def _best(rows: Ints, scores: Floats, count: int, mask: Flags, marks: Ints, mark: int, hashes: Ints) -> Ints:
    # A heap with the weakest on top. A key is the score's bits and then the id's hash, so all workers break ties alike.
    keys, held = np.full(count + 1, -(1 << 63), np.int64), np.zeros(count + 1, np.int32)
    bits, floor = scores.view(np.int32), np.float32(-np.inf)
    for place in range(len(rows) if count else 0):
        if scores[place] < floor:
            continue
        row = rows[place]
        if not mask[row] or marks[row] == mark:
            continue
        rising = bits[place] ^ ((bits[place] >> 31) & 0x7FFFFFFF)
        key = (np.int64(rising) << 32) | hashes[row]
        if key > keys[0]:
            _sink(keys, held, count, key, place)
            if keys[0] != -(1 << 63):
                floor = scores[held[0]]
    best = np.empty(count, np.int32)
    for last in range(count - 1, -1, -1):
        best[last] = 0 if keys[0] == -(1 << 63) else rows[held[0]]
        _sink(keys, held, last, keys[last], held[last])
    return best


@inner_kernel
def _sink(keys: Ints, held: Ints, size: int, key: int, place: int) -> None:
    """Replaces the top of a heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += (child + 1 < size) & (keys[child + 1] < keys[child])
        if keys[child] >= key:
            break
        keys[at], held[at] = keys[child], held[child]
        at = child
    keys[at], held[at] = key, place


@kernel
def _linked(
    table: LinkTable, at_ms: int, sources: Ints, weights: Floats, weighting: tuple[Any, ...], values: Floats
) -> tuple[Ints, Floats]:
    mix, prior, power = weighting
    rows, found, gains = np.empty(len(sources) * WIDEST + 1, np.int32), 0, np.empty(KINDS, np.float32)
    sums = LinkSums(values, rows)
    for place, source in enumerate(sources):
        if source <= 0 or weights[place] <= 0:
            continue
        for kind in range(KINDS):
            left = links_left(table, source, at_ms, kind)
            gains[kind] = weights[place] * mix[kind] * left / (link_total(table, source, kind) * left + prior) ** power
        found = add_links(table, source, (gains[0], gains[1], gains[2]), np.float32(1), sums, found)
    scores = np.empty(found, np.float32)
    for place in range(found):
        scores[place], values[rows[place]] = values[rows[place]], 0
    return rows[:found], scores
