"""Gathers the distinct rows that one list may hold, from several sources."""

from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import (
    KINDS,
    WIDEST,
    LinkSums,
    LinkTable,
    add_links,
    link_total,
    links_left,
    prefetch_counts,
    prefetch_links,
)
from marsrank.ranker.kernels import kernel
from marsrank.ranker.lists.caps import Caps, within_caps
from marsrank.ranker.lists.ordering import BEYOND_HIGHEST, LOWEST, falling_order, floor_for, levels_of, places_between
from marsrank.ranker.lists.popular import DEPTH, Popular, Selection
from marsrank.ranker.lists.rules import Rules

Scored = tuple[Ints, Floats]  # rows, and their scores
_SAMPLED = 8  # `take_best` finds its floor in a sample that holds about this many of the rows that it takes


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
        self._rows: Ints = np.zeros(1, np.int32)
        self.count = 0

    @property
    def rows(self) -> Ints:
        return self._rows[: self.count]

    def start(self, excluded: Ints) -> None:
        if len(self._marks) < (size := len(self._catalog.items.ids)):
            self._marks, self._rows = with_room(self._marks, size), with_room(self._rows, size)
        if self._mark == 255:
            self._marks[:] = self._mark = 0
        self._mark += 1
        self._marks.put(excluded, self._mark)
        self.count = 0

    def take(self, rows: Ints, count: int, mask: Flags) -> None:
        """Takes the first `count` rows that are in the mask, and neither taken nor excluded."""
        self.count = _take(rows, count, mask, self._marks, self._mark, self._rows, self.count)

    def take_best(self, rows: Ints, scores: Floats, count: int, mask: Flags) -> None:
        """As `take`, in order of float32 scores. The rows are distinct."""
        hashes = self._catalog.links.table.hashes
        self.count = _take_best(rows, scores, hashes, count, mask, self._marks, self._mark, self._rows, self.count)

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
        return _linked(tuple(self._catalog.links.table), at_ms, sources, weights, tuple(weighting), self._sums)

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
def _take_best(
    rows: Ints, scores: Floats, hashes: Ints, count: int, mask: Flags, marks: Ints, mark: int, taken: Ints, found: int
) -> int:
    """Most of the best rows may usually be taken. Only if not are all rows tested, for a second round."""
    levels, stop, ceiling = levels_of(scores), found + count, BEYOND_HIGHEST
    while found < stop and ceiling > LOWEST + 1:
        for place in range(len(rows) if ceiling < BEYOND_HIGHEST else 0):
            row = np.uint32(rows[place])
            levels[place] = levels[place] if (row > 0) & mask[row] & (marks[row] != mark) else LOWEST
        wanted = stop - found
        step = max(1, wanted // _SAMPLED)
        floor = max(floor_for(_every(step, levels), 5 * wanted // (2 * step), wanted // (2 * step)), LOWEST + 1)
        band, size = places_between(levels, floor, ceiling), 0
        offered, offered_levels = np.empty(len(band), np.int32), np.empty(len(band), np.int32)
        for place in band:
            row = offered[size] = rows[place]
            offered_levels[size] = levels[place]
            size += (row > 0) & mask[np.uint32(row)] & (marks[np.uint32(row)] != mark)
        best = places_between(offered_levels[:size], floor_for(offered_levels[:size], wanted, 4), BEYOND_HIGHEST)
        keys = np.empty(len(best), np.int64)
        for at, place in enumerate(best):  # ties go by the id's hash, so that all workers break them alike
            keys[at] = (np.int64(offered_levels[place]) << 32) | hashes[offered[place]]
        for at in falling_order(keys)[:wanted]:
            marks[offered[best[at]]], taken[found] = mark, offered[best[at]]
            found += 1
        ceiling = floor
    return found


@kernel
def _every(step: int, levels: Ints) -> Ints:
    sample = np.empty(len(levels) // step, np.int32)
    for place in range(len(sample)):
        sample[place] = levels[np.uint64(place * step)]
    return sample


@kernel
def _linked(
    links: tuple[Any, ...], at_ms: int, sources: Ints, weights: Floats, weighting: tuple[Any, ...], values: Floats
) -> tuple[Ints, Floats]:
    table, (mix, prior, power) = LinkTable(*links), weighting
    rows, found, gains = np.empty(len(sources) * WIDEST + 1, np.int32), 0, np.empty(KINDS, np.float32)
    sums = LinkSums(values, rows)
    for place, source in enumerate(sources):
        if place + 1 < len(sources):
            prefetch_links(table, sources[place + 1])
            prefetch_counts(table, sources[place + 1])
        if source <= 0 or weights[place] <= 0:
            continue
        for kind in range(KINDS):
            left = links_left(table, source, at_ms, kind)
            gains[kind] = weights[place] * mix[kind] * left / (link_total(table, source, kind) * left + prior) ** power
        found = add_links(table, source, (gains[0], gains[1], gains[2]), np.float32(1), sums, found)
    scores = np.empty(found, np.float32)
    for place in range(found):
        row = np.uint32(rows[place])
        scores[place], values[row] = values[row], 0
    return rows[:found], scores
