"""The most popular items of the catalogue, of each filter and of each category.

Each list is made by one scan, and from then on follows the rows that change. So a request scans the catalogue only
when its filter is new, and few popular items pass it.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.trend import Trend
from marsrank.ranker.kernels import kernel
from marsrank.ranker.lists.caps import Caps, within_caps
from marsrank.ranker.lists.filters import NO_FILTER, Filter, place_among
from marsrank.ranker.spelling import CATEGORY

DEPTH = 1024
# A new filter's popular list is cut from the catalogue's longer one, if enough of its rows pass. In a catalogue that
# is cheap to scan, the cut must give a list of full length.
DEEP, ENOUGH_FROM_DEEP = 8192, 256
CATEGORY_DEPTH = 32
MASK_BYTES, MOST_FILTERS = 64 << 20, 512
MOST_LISTS_A_FILTER = 8
# Testing a row by itself costs as much as this many rows of a pass over the catalogue.
LONE_ROW_COST = 8
REMEMBERED_CHANGES = 1 << 16
ROWS_A_STEP = 1 << 15

# Popularity sums an item's shares of the events at each of the trend's rates. One recent event is no trend, so the
# fast rates discount it, and a rate with few events in all counts for less.
RATE_WEIGHTS = np.array([1.0, 1.0, 1.0, 1.0, 0.5, 0.1])
RATE_DISCOUNTS = np.array([1.0, 1.0, 0.5, 0.0, 0.0, 0.0])
PRIOR_EVENTS = 300.0


class Changes:
    """The rows that changed lately. A reader keeps the value of `count` at which it last read."""

    def __init__(self) -> None:
        self.count = 0
        self._rows = np.zeros(REMEMBERED_CHANGES, np.int32)

    def add(self, rows: Ints) -> None:
        if len(rows) <= REMEMBERED_CHANGES:
            self._rows.put(np.arange(self.count, self.count + len(rows)) % REMEMBERED_CHANGES, rows)
        self.count += len(rows)

    def forget(self) -> None:
        self.count += REMEMBERED_CHANGES + 1

    def since(self, count: int) -> Ints | None:
        """None if there were too many to remember. A row may be given more than once."""
        if count < 0 or self.count - count > REMEMBERED_CHANGES:
            return None
        return self._rows[np.arange(count, self.count) % REMEMBERED_CHANGES]


@dataclass(slots=True)
class Leaders:
    rows: Ints  # int32, most popular first
    complete: bool  # no row of the selection was cut
    read_at: int = -1
    built_length: int = 0
    boosted: dict[object, Floats] = field(default_factory=dict)  # the rows' popularity under some boosts


@dataclass(slots=True)
class Selection:
    """The listed items that pass a filter."""

    filter: Filter
    mask: Flags | None = None  # by catalogue row; see `Popular.mask`
    tested: int = 0  # rows, while it had no mask
    read_at: int = -1
    leaders: dict[tuple[int, Caps], Leaders] = field(default_factory=dict)


class Popular:
    def __init__(self, catalog: Catalog, trained_shares: Floats | None) -> None:
        """`trained_shares`, by catalogue row, stand in for the trend until the store has counted events."""
        self._catalog, self._items = catalog, catalog.items
        self._trained = np.array(() if trained_shares is None else trained_shares, np.float32)
        self.edits = Changes()  # rows that are new or whose attributes changed, as of the last `select`
        self._changes = Changes()  # those, and rows whose counts changed
        self._selections: OrderedDict[Filter, Selection] = OrderedDict()
        self._size = len(self._items.ids)
        self._partial_mask: Flags = np.zeros(0, bool)
        self._trend: Trend = catalog.trend
        self._categories = CategoryLeaders(catalog)
        self._items.watchers.append(self._edited)
        self._trend.watchers.append(self._changes.add)

    def close(self) -> None:
        self._items.watchers.remove(self._edited)
        self._trend.watchers.remove(self._changes.add)

    def warm_up(self) -> Iterator[None]:
        """Makes the whole catalogue's lists in short steps. The catalogue may change between them."""
        selection = self.select(NO_FILTER)
        size, read_at = self._size, self._changes.count
        rows: Ints = np.zeros(0, np.int32)
        for part in _steps(size):
            rows, _ = self._most_popular(np.concatenate((rows, part)), self.select(NO_FILTER), DEEP, ())
            yield
        for depth in (DEEP, DEPTH):
            selection.leaders[depth, ()] = Leaders(rows[:depth], size <= depth, read_at, len(rows[:depth]))
        yield from self._categories.build(self._changes.count, self.edits.count)

    def select(self, wanted: Filter) -> Selection:
        """The filter's selection, up to date. It holds until the catalogue next changes."""
        self._notice_growth()
        key = wanted.at_any_moment() if wanted.conditions or wanted.unless else wanted
        selection = self._selections.get(key)
        if selection is None or selection.filter != wanted:
            selection = self._selections[key] = Selection(wanted)
            while len(self._selections) > min(MOST_FILTERS, max(32, MASK_BYTES // self._size)):
                self._selections.popitem(last=False)
        self._selections.move_to_end(key)
        if wanted == NO_FILTER:
            selection.mask = self._items.listed
        elif selection.mask is not None and selection.read_at != self.edits.count:
            if (edited := self.edits.since(selection.read_at)) is None:
                selection.mask = None
            else:
                selection.mask = self._tested(selection, selection.mask, edited)
        selection.read_at = self.edits.count
        return selection

    def mask(self, selection: Selection, *parts: Ints) -> Flags:
        """By catalogue row. If parts are given, it may hold for their rows alone, and until another selection is asked.

        So a filter that comes once, such as a user's own price limit, costs no pass over a large catalogue.
        """
        if selection.mask is None:
            selection.tested += sum(map(len, parts))
            if parts and selection.tested * LONE_ROW_COST < self._size:
                self._partial_mask = self._tested(selection, self._partial_mask, np.concatenate(parts).clip(0))
                return self._partial_mask
            selection.mask = selection.filter.mask(self._items) & self._items.listed
        return selection.mask

    def leaders(self, selection: Selection, depth: int = DEPTH, caps: Caps = ()) -> Leaders:
        """Up to `depth` of the selection's most popular rows, within the caps."""
        leaders = selection.leaders.get((depth, caps))
        if leaders and leaders.read_at == self._changes.count:
            return leaders
        changed = self._changes.since(leaders.read_at) if leaders else None
        if leaders and changed is not None:
            rows, is_whole = self._most_popular(
                np.unique(np.concatenate((leaders.rows, changed))), selection, depth, caps
            )
            leaders.rows, leaders.complete, leaders.boosted = rows, leaders.complete and is_whole, {}
        if not leaders or changed is None or (not leaders.complete and len(leaders.rows) < leaders.built_length // 2):
            if len(selection.leaders) >= MOST_LISTS_A_FILTER:
                selection.leaders.popitem()
            leaders = selection.leaders[depth, caps] = self._build(selection, depth, caps)
        leaders.read_at = self._changes.count
        return leaders

    def of_categories(self, rows: Ints, categories: int) -> Ints:
        """The most popular rows of the first few categories of some rows, the best of each first. 0 is padding."""
        return self._categories.of(rows, categories, self._changes, self.edits.count)

    def popularity(self, rows: Ints) -> Floats:
        """Above 0 for every row. Ties are broken by the id, so that all workers agree."""
        trend = self._trend
        left = trend.left()
        gains = RATE_WEIGHTS / (trend.totals * left + PRIOR_EVENTS)
        trained_gain = PRIOR_EVENTS / (PRIOR_EVENTS + trend.totals[-1])
        return _popularity(rows, trend.counts, left, gains, self._trained, trained_gain, self._catalog.links.hashes)

    def _build(self, selection: Selection, depth: int, caps: Caps) -> Leaders:
        if selection.filter != NO_FILTER and (depth, caps) == (DEPTH, ()) and self._size > DEEP:
            deep = self.leaders(self.select(NO_FILTER), DEEP).rows
            enough = ENOUGH_FROM_DEEP if self._size > 4 * DEEP else depth
            for part in deep[: 2 * DEPTH], deep:
                if len(rows := part[self.mask(selection, part)[part]][:depth]) >= enough:
                    return Leaders(rows, complete=False, built_length=len(rows))
        members = np.flatnonzero(self.mask(selection)[: self._size]).astype(np.int32)
        rows, is_whole = self._most_popular(members, selection, depth, caps)
        return Leaders(rows, is_whole, built_length=len(rows))

    def _most_popular(self, rows: Ints, selection: Selection, depth: int, caps: Caps) -> tuple[Ints, bool]:
        rows = rows[self.mask(selection, rows)[rows]]
        count, costs = len(rows), -self.popularity(rows)
        if not caps and count > depth * 3 // 2:
            best = np.argpartition(costs, depth)[:depth]
            rows, costs = rows[best], costs[best]
        rows = rows[np.argsort(costs)]
        rows = rows[within_caps(self._items, rows, caps, depth)] if caps else rows[:depth].copy()
        return rows, len(rows) == count

    def _tested(self, selection: Selection, mask: Flags, rows: Ints) -> Flags:
        mask = with_room(mask, self._size)
        mask[rows] = selection.filter.matches(self._items, rows) & self._items.listed.take(rows)
        return mask

    def _edited(self, rows: Ints) -> None:
        self.edits.add(rows)
        self._changes.add(rows)

    def _notice_growth(self) -> None:
        if self._size < len(self._items.ids):
            self._edited(np.arange(self._size, len(self._items.ids)))
            self._size = len(self._items.ids)
        if self._trend is not self._catalog.trend:
            self._trend.watchers.remove(self._changes.add)
            self._trend = self._catalog.trend
            self._trend.watchers.append(self._changes.add)
            self._changes.forget()


class CategoryLeaders:
    """For each category, a short list in order of recent events."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._keys: Ints = np.zeros(0, np.int64)  # sorted
        self._rows: Ints = np.zeros((0, CATEGORY_DEPTH), np.int32)
        self._scores: Floats = np.zeros((0, CATEGORY_DEPTH))
        self._read_at = self._built_at_edit = self._reference_ms = -1

    def of(self, rows: Ints, categories: int, changes: Changes, edits: int) -> Ints:
        if self._read_at != changes.count:
            changed = changes.since(self._read_at)
            # Edits leave rows in lists where they no longer belong, so the lists are made anew now and then.
            is_worn = edits - self._built_at_edit > len(self._catalog.items.ids) // 8
            if changed is None or is_worn or self._reference_ms != self._catalog.trend.reference_ms:
                for _ in self.build(changes.count, edits):
                    pass
            else:
                self._offer(changed)
                self._read_at = changes.count
        column = self._catalog.items.column_or_empty(CATEGORY)
        return _of_categories(self._keys, self._rows, rows, categories, column.codes, column.key_starts, column.keys)

    def build(self, changes: int, edits: int) -> Iterator[None]:
        self._keys, self._rows, self._scores = self._keys[:0], self._rows[:0], self._scores[:0]
        self._read_at, self._built_at_edit, self._reference_ms = changes, edits, self._catalog.trend.reference_ms
        for part in _steps(len(self._catalog.items.ids)):
            self._offer(part)
            yield

    def _offer(self, rows: Ints) -> None:
        catalog, column = self._catalog, self._catalog.items.column_or_empty(CATEGORY)
        values = column.codes, column.key_starts, column.keys
        state = catalog.items.listed, catalog.trend.counts, catalog.links.hashes
        while not _offer((self._keys, self._rows, self._scores), rows, values, state):
            self._add_categories(column.keys[: column.key_starts[column.size]])

    def _add_categories(self, keys: Ints) -> None:
        keys = np.union1d(self._keys, keys)
        rows, scores = np.zeros((len(keys), CATEGORY_DEPTH), np.int32), np.zeros((len(keys), CATEGORY_DEPTH))
        places = np.searchsorted(keys, self._keys)
        rows[places], scores[places] = self._rows, self._scores
        self._keys, self._rows, self._scores = keys, rows, scores


def _steps(size: int) -> Iterator[Ints]:
    return (np.arange(start, min(start + ROWS_A_STEP, size), dtype=np.int32) for start in range(0, size, ROWS_A_STEP))


@kernel
def _popularity(
    rows: Ints, counts: Floats, left: Floats, gains: Floats, trained: Floats, trained_gain: float, hashes: Ints
) -> Floats:
    scores = np.empty(len(rows))
    for place, row in enumerate(rows):
        score = 1e-12 + (trained[row] * trained_gain if row < len(trained) else 0.0)
        for rate in range(len(gains)):
            score += gains[rate] * max(counts[row, rate] * left[rate] - RATE_DISCOUNTS[rate], 0.0)
        scores[place] = score * (1 + hashes[row] * 1e-15)
    return scores


@kernel
def _offer(
    lists: tuple[Ints, Ints, Floats], rows: Ints, values: tuple[Ints, ...], state: tuple[Flags, Floats, Ints]
) -> bool:
    """Puts rows into the lists of their categories. Stops with False at a category that has no list yet."""
    (categories, leaders, scores), (codes, key_starts, keys), (listed, counts, hashes) = lists, values, state
    for row in rows:
        if row >= len(codes) or not listed[row]:
            continue
        score = counts[row, 3] + 0.2 * counts[row, 4] + (1 + hashes[row]) * 1e-15
        for key in range(key_starts[codes[row]], key_starts[codes[row] + 1]):
            category = place_among(categories, keys[key])
            if category < 0:
                return False
            if score <= scores[category, -1]:
                continue
            place = 0
            while place < CATEGORY_DEPTH - 1 and leaders[category, place] != row:
                place += 1
            while place and scores[category, place - 1] < score:
                leaders[category, place] = leaders[category, place - 1]
                scores[category, place] = scores[category, place - 1]
                place -= 1
            leaders[category, place], scores[category, place] = row, score
    return True


@kernel
def _of_categories(
    categories: Ints, leaders: Ints, rows: Ints, most: int, codes: Ints, key_starts: Ints, keys: Ints
) -> Ints:
    chosen, found = np.empty(most, np.int64), 0
    for row in rows:
        if not 0 < row < len(codes):
            continue
        for key in range(key_starts[codes[row]], key_starts[codes[row] + 1]):
            category = place_among(categories, keys[key])
            is_new = category >= 0 and found < most
            for place in range(found):
                is_new &= chosen[place] != category
            if is_new:
                chosen[found] = category
                found += 1
        if found == most:
            break
    merged = np.empty(found * CATEGORY_DEPTH, np.int32)
    for depth in range(CATEGORY_DEPTH):
        for place in range(found):
            merged[depth * found + place] = leaders[chosen[place], depth]
    return merged
