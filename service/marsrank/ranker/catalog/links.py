"""Item links: decayed counts of which items go together, and of which follows which.

Each item has a row of slots, in buckets of eight. A neighbour's id picks its bucket, and a newcomer to a full bucket
replaces the weakest there. So an update costs the same in a row of any width, and every process keeps the same links.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import LINKED_EVENTS, Activity
from marsrank.ranker.kernels import LINE, inner_kernel, kernel, prefetch

# What a link counts. FRESH is NEAR at a short half-life. Stores hold these, so a change is one of the store format.
NEAR, FRESH, FOLLOWS = 0, 1, 2
KINDS = 3
HALF_LIVES_MS = (180.0 * DAY_MS, 4.0 * DAY_MS, 180.0 * DAY_MS)
FOLLOWED_EVENTS = 3

BUCKET = 8
# Rows narrow as the catalogue grows, to keep the table near this many slots of 16 bytes.
WIDEST, NARROWEST, SLOT_BUDGET = 256, 32, 1 << 24

# A row's counts are as of the start of its epoch, and later events weigh more. float32 holds 32 doublings with ease.
EPOCH_MS = 128 * DAY_MS
# A longer silence ages a row no further, so an old log keeps its links when new events arrive.
LONGEST_SILENCE_EPOCHS = 3
LEAST_WEIGHT = 1e-3
_VALUES_IN_PAGE = 1024

MARKS = 1 << 16  # `find_links` tells rows apart by their low 16 bits


class LinkTable(NamedTuple):
    """By catalogue row. The kernels of other modules read it only through the functions of this one."""

    neighbours: Ints  # int32 [rows, width]; 0 is an empty slot
    counts: Floats  # float32 [rows, width, KINDS]; times `links_left`, they are as of a moment
    totals: Floats  # float32 [rows, KINDS], with the links that were pushed out
    epochs: Ints  # int32 [rows]
    hashes: Ints  # uint32 [rows], of the ids


class LinkRows(NamedTuple):
    """Some rows without their empty slots, for a snapshot or an import."""

    sizes: Ints  # int32 [rows]
    totals: Floats  # float32 [rows, KINDS]
    epochs: Ints  # int32 [rows]
    neighbours: Ints  # int32 [links], rows of the table that they came from
    counts: Floats  # float32 [links, KINDS]


class LinkSums(NamedTuple):
    """Where `add_links` sums the links of some sources."""

    values: Floats  # by row; all 0 at first
    rows: Ints  # int32: those whose sum is above 0. It needs room for WIDEST a source, and one more.


class Links:
    def __init__(self) -> None:
        self.size = 1  # row 0 is every item never heard of, and stays empty
        self.table = _empty_table(64, WIDEST)

    @property
    def hashes(self) -> Ints:
        """Of the ids, by row. Unlike rows they are the same in every process, so ties go by them."""
        return self.table.hashes

    @property
    def width(self) -> int:
        """The most links that an item can have."""
        return int(self.table.neighbours.shape[1])

    def add_items(self, ids: Sequence[str]) -> None:
        """Gives the next rows to these ids."""
        self.reserve(self.size + len(ids))
        self.table.hashes[self.size : self.size + len(ids)] = list(map(zlib.crc32, map(str.encode, ids)))
        self.size += len(ids)

    def has_room(self, size: int) -> bool:
        capacity, width = self.table.neighbours.shape
        return bool(size <= capacity and width <= _width_for(size))

    def reserve(self, size: int) -> None:
        """Makes room for this many rows. The old table is only read, so this may run beside its readers."""
        if self.has_room(size):
            return
        old = self.table
        capacity, width = old.neighbours.shape
        new = _empty_table(max(capacity, size * 5 // 4), min(width, _width_for(size)))
        new.hashes[: self.size] = old.hashes[: self.size]
        # Rows with no links are left alone, and so take no memory.
        _copy_rows(old, new, np.flatnonzero(old.epochs[: self.size]))
        self.table = new

    def count(self, activity: Activity, rows: Ints, share: int = 0, shares: int = 1) -> None:
        """`rows` are the catalogue rows of the activity's item ids, with 0 for an item that gets no links.

        Threads may each take a share of the table's rows, if `shares` is a power of two. Each row sees the same changes
        in the same order, so the result is the same.
        """
        entries = activity.items, activity.times_ms, activity.before, activity.weights, activity.counted
        _count_links(self.table, np.asarray(rows, np.int32), entries, share, shares, np.empty(256, np.int32))

    def are_linked(self) -> Flags:
        """By row, whether it has ever had a link."""
        linked: Flags = self.table.epochs[: self.size] != 0
        return linked

    def copy(self) -> "Links":
        links = Links()
        links.size, links.table = self.size, LinkTable._make(array[: self.size].copy() for array in self.table)
        return links

    def touch(self, size: int) -> None:
        """Has the system map the first rows' memory. Left to the first merge of a large snapshot, it takes a second.

        It may run on a thread while items are added, but not while links are."""
        for array in self.table.neighbours, self.table.counts:
            array[:size].reshape(-1)[::_VALUES_IN_PAGE] += 0

    def drop(self, rows: Ints, is_dropped: Flags) -> None:
        """Empties these rows, and frees the slots that lead to them. `is_dropped` says the same by row."""
        table = self.table
        table.neighbours[rows] = table.counts[rows] = table.totals[rows] = table.epochs[rows] = 0
        _free_slots(table, np.unique(table.hashes[rows] % (table.neighbours.shape[1] // BUCKET)), is_dropped)

    def export(self, rows: Ints) -> LinkRows:
        return _export(self.table, rows)

    def merge(self, rows: Ints, exported: LinkRows, row_of_neighbour: Ints) -> None:
        """Adds exported rows to these rows. `row_of_neighbour` maps the exporter's rows to this table's."""
        mapped = exported._replace(neighbours=np.asarray(row_of_neighbour.take(exported.neighbours), np.int32))
        # A kernel is compiled again for arrays that are read-only.
        _merge(
            self.table, np.array(rows, np.int32), LinkRows._make(np.require(one, None, ("C", "W")) for one in mapped)
        )

    def rewind(self, to_ms: int) -> None:
        """Brings rows that were last written under a clock that was ahead back to this time."""
        np.minimum(self.table.epochs, to_ms // EPOCH_MS, out=self.table.epochs)


def _width_for(size: int) -> int:
    width = WIDEST
    while width > NARROWEST and size * width > SLOT_BUDGET:
        width //= 2
    return width


def _empty_table(rows: int, width: int) -> LinkTable:
    return LinkTable(
        np.zeros((rows, width), np.int32),
        np.zeros((rows, width, KINDS), np.float32),
        np.zeros((rows, KINDS), np.float32),
        np.zeros(rows, np.int32),
        np.zeros(rows, np.uint32),
    )


@kernel
def links_left(table: LinkTable, row: int, at_ms: int, kind: int) -> float:
    """What a row's counts of one kind must be multiplied by, to be as of a moment."""
    age_ms = min(at_ms - table.epochs[row] * EPOCH_MS, (LONGEST_SILENCE_EPOCHS + 1) * EPOCH_MS)
    return float(np.exp2(-max(age_ms, 0) / HALF_LIVES_MS[kind]))


@inner_kernel
def link_epoch(table: LinkTable, row: int) -> np.int32:
    """Rows of one epoch have the same `links_left`."""
    return np.int32(table.epochs[np.uint32(row)])


@inner_kernel
def link_total(table: LinkTable, row: int, kind: int) -> np.float32:
    return np.float32(max(table.totals[np.uint32(row), kind], np.float32(0)))


@inner_kernel
def id_hash(table: LinkTable, row: int) -> np.uint32:
    return np.uint32(table.hashes[np.uint32(row)])


@inner_kernel
def link_at(table: LinkTable, row: int, link: Any) -> tuple[np.uint32, Any, Any, Any]:
    """The neighbour's row, and the counts NEAR, FRESH and FOLLOWS."""
    counts = table.counts[np.uint32(row), link]
    return np.uint32(table.neighbours[np.uint32(row), link]), counts[NEAR], counts[FRESH], counts[FOLLOWS]


def link_adder(worth: Callable[..., Any]) -> Callable[[LinkTable, Any, Any, Any, LinkSums, int], int]:
    """Makes a kernel that adds weight · worth(terms, neighbour, near, fresh, follows) of each of a source's links to
    its neighbour's sum. `found` counts `sums.rows`, and is given back. An empty slot must be worth 0."""

    def add(table: LinkTable, source: int, terms: Any, weight: Any, sums: LinkSums, found: int) -> int:
        values, last = sums.values, np.uint32(len(sums.values) - 1)
        for slot in range(table.neighbours.shape[1]):  # with no branch, since none could be predicted
            neighbour, near, fresh, follows = link_at(table, source, np.uint32(slot))
            added = max(worth(terms, neighbour, near, fresh, follows) * weight, np.float32(0))
            # An empty slot adds to a row of its own, or each would wait for the one before.
            row = neighbour if neighbour else min(np.uint32(slot), last)
            sums.rows[np.uint64(found)] = row
            found += (values[row] == 0) & (added > 0)
            values[row] += added
        return found

    return inner_kernel(add)


@inner_kernel
def _mixed(mix: tuple[Any, Any, Any], _: int, near: Any, fresh: Any, follows: Any) -> Any:
    return near * mix[NEAR] + fresh * mix[FRESH] + follows * mix[FOLLOWS]


add_links = link_adder(_mixed)


@inner_kernel
def find_links(table: LinkTable, row: int, marks: Ints, links: Ints) -> int:
    """Lists a row's links for `link_at`, and gives their number: those whose neighbour has 1 in `marks` [MARKS]."""
    neighbours, found = table.neighbours[max(row, 0)], np.uint64(0)
    for slot in range(len(neighbours) if row > 0 else 0):
        links[found] = slot
        found += np.uint64(marks[np.uint16(neighbours[slot])])
    for link in links[:found]:
        prefetch(table.counts, (row * len(neighbours) + np.int64(link)) * KINDS + 1)
    return int(found)


@inner_kernel
def prefetch_links(table: LinkTable, row: int) -> None:
    width = table.neighbours.shape[1]
    for slot in range(0, width if row > 0 else 0, LINE):
        prefetch(table.neighbours, row * width + slot)


@inner_kernel
def prefetch_counts(table: LinkTable, row: int) -> None:
    size = table.neighbours.shape[1] * KINDS
    for value in range(0, size if row > 0 else 0, LINE):
        prefetch(table.counts, row * size + value)


@inner_kernel
def _count_links(
    table: LinkTable, rows: Ints, entries: tuple[Any, ...], share: int, shares: int, earlier_rows: Ints
) -> None:
    items, times_ms, before, weights, counted = entries
    for turn, entry in enumerate(counted):
        soon = counted[min(turn + 2, len(counted) - 1)]  # the order of time jumps from user to user
        prefetch(weights, soon)
        prefetch(before, soon)
        for back in 0, LINKED_EVENTS // 3, 2 * LINKED_EVENTS // 3, LINKED_EVENTS:
            prefetch(times_ms, soon - back)
            prefetch(items, soon - back)
        chosen, at_ms = rows[items[entry]], times_ms[entry]
        if abs(weights[entry]) < LEAST_WEIGHT or not chosen:
            continue
        found = followed = basket = 0
        for back in range(1, int(before[entry]) + 1):
            in_basket = times_ms[np.uint64(entry - back)] == at_ms
            if back > LINKED_EVENTS and not in_basket:
                break
            row = rows[np.uint32(items[np.uint64(entry - back)])]
            is_new = (row != chosen) & (row != 0)
            for place in range(found):
                is_new &= earlier_rows[np.uint32(place)] != row
            if is_new:
                earlier_rows[np.uint32(found)] = row
                found += 1
                basket += in_basket
        if not found:
            continue

        has_chosen = _share_of(chosen, shares) == share
        for place in range(found):  # all are asked for first, so that the waits for memory overlap
            if _share_of(earlier_rows[place], shares) == share:
                _prefetch_bucket(table, earlier_rows[place], chosen)
            if has_chosen:
                _prefetch_bucket(table, chosen, earlier_rows[place])
        epoch = at_ms // EPOCH_MS
        slow = weights[entry] * np.exp2((at_ms - epoch * EPOCH_MS) / HALF_LIVES_MS[NEAR])
        fast = weights[entry] * np.exp2((at_ms - epoch * EPOCH_MS) / HALF_LIVES_MS[FRESH])
        near, fresh = slow / np.sqrt(found), fast / np.sqrt(found)
        for place in range(found):
            follows = 0.0
            # Events of one instant have no order.
            if place >= basket and followed < FOLLOWED_EVENTS:
                followed += 1
                follows = slow / followed
            if _share_of(earlier_rows[place], shares) == share:
                _add(table, earlier_rows[place], chosen, epoch, near, fresh, follows, True)
            if has_chosen:
                _add(table, chosen, earlier_rows[place], epoch, near, fresh, 0.0, True)


@inner_kernel
def _share_of(row: int, shares: int) -> int:
    """Rows go in blocks, so that threads seldom write to one line of the cache."""
    return (row // LINE) & (shares - 1)


@inner_kernel
def _bucket(table: LinkTable, neighbour: int) -> np.uint64:
    """The first slot. Indices are unsigned here and below, which spares each one a test for counting from the end."""
    return np.uint64(table.hashes[np.uint32(neighbour)]) * np.uint64(BUCKET) & np.uint64(table.neighbours.shape[1] - 1)


@inner_kernel
def _prefetch_bucket(table: LinkTable, row: int, neighbour: int) -> None:
    first = row * table.neighbours.shape[1] + np.int64(_bucket(table, neighbour))
    prefetch(table.neighbours, first)
    for place in 0, BUCKET * KINDS // 2, BUCKET * KINDS - 1:
        prefetch(table.counts, first * KINDS + place)
    prefetch(table.totals, row * KINDS)
    prefetch(table.epochs, row)


@inner_kernel
def _weakest(table: LinkTable, row: np.uint32, first: np.uint64) -> np.uint64:
    neighbours, counts = table.neighbours, table.counts
    weakest, least, is_tied = first, np.float32(np.inf), False
    for way in range(BUCKET):  # with no branches, which would be mispredicted
        slot = first + np.uint64(way)
        strength = counts[row, slot, NEAR] + counts[row, slot, FOLLOWS]
        is_tied = (strength == least) | (is_tied & (strength > least))
        weakest = slot if strength < least else weakest
        least = min(least, strength)
    if is_tied and neighbours[row, weakest]:
        # Ties go by the id's hash and not by the slot, which differs between a table and its reloaded snapshot.
        for way in range(BUCKET):
            slot = first + np.uint64(way)
            is_least = counts[row, slot, NEAR] + counts[row, slot, FOLLOWS] == least
            if is_least and id_hash(table, neighbours[row, slot]) < id_hash(table, neighbours[row, weakest]):
                weakest = slot
    return weakest


@inner_kernel
def _add(
    table: LinkTable, item: int, neighbour: int, epoch: int, near: float, fresh: float, follows: float, to_totals: bool
) -> None:
    neighbours, counts, row = table.neighbours, table.counts, np.uint32(item)
    if table.epochs[row] != epoch:
        slow, fast = _meet(table, item, epoch)
        near, fresh, follows = near * slow, fresh * fast, follows * slow
    if to_totals:
        table.totals[row, NEAR] += near
        table.totals[row, FRESH] += fresh
        table.totals[row, FOLLOWS] += follows

    first = _bucket(table, neighbour)
    slot = absent = first + np.uint64(BUCKET)
    for way in range(BUCKET):
        slot = first + np.uint64(way) if neighbours[row, first + np.uint64(way)] == neighbour else slot
    if slot == absent:
        if near <= 0:
            return
        slot = _weakest(table, row, first)
        neighbours[row, slot] = neighbour
        counts[row, slot, NEAR] = counts[row, slot, FRESH] = counts[row, slot, FOLLOWS] = 0
    if counts[row, slot, NEAR] + near <= -near * LEAST_WEIGHT:  # all of it was taken back
        neighbours[row, slot] = 0
        counts[row, slot, NEAR] = counts[row, slot, FRESH] = counts[row, slot, FOLLOWS] = 0
    else:
        counts[row, slot, NEAR] += near
        counts[row, slot, FRESH] = max(counts[row, slot, FRESH] + fresh, 0)
        counts[row, slot, FOLLOWS] = max(counts[row, slot, FOLLOWS] + follows, 0)


@inner_kernel
def _meet(table: LinkTable, item: int, epoch: int) -> tuple[float, float]:
    """Moves a row on to a later epoch. For an earlier one, gives what is left of its slow and its fast counts."""
    row = np.uint32(item)
    gap = min(abs(epoch - table.epochs[row]), LONGEST_SILENCE_EPOCHS) * EPOCH_MS
    slow, fast = np.exp2(-gap / HALF_LIVES_MS[NEAR]), np.exp2(-gap / HALF_LIVES_MS[FRESH])
    if epoch < table.epochs[row]:
        return slow, fast
    if table.epochs[row]:
        for kind in range(KINDS):
            left = fast if kind == FRESH else slow
            table.totals[row, kind] *= left
            for slot in range(table.counts.shape[1]):
                count = table.counts[row, slot, kind] * left
                table.counts[row, slot, kind] = count if count > 1e-20 else 0  # denormal numbers are slow
    table.epochs[row] = epoch
    return 1.0, 1.0


@kernel
def _merge(table: LinkTable, rows: Ints, exported: LinkRows) -> None:
    """A row that had no links, as in every load of a snapshot, fills its buckets in order and with no search."""
    link, filled = 0, np.empty(WIDEST // BUCKET, np.int64)
    for place, row in enumerate(rows):
        epoch: Any = np.int64(exported.epochs[place])
        if not epoch:
            continue
        for bucket in range(table.neighbours.shape[1] // BUCKET):
            filled[bucket] = BUCKET if table.epochs[row] else 0
        slow, fast = _meet(table, row, epoch) if table.epochs[row] != epoch else (1.0, 1.0)
        for kind in range(KINDS):
            table.totals[row, kind] += exported.totals[place, kind] * (fast if kind == FRESH else slow)
        for _ in range(exported.sizes[place]):
            counts, neighbour = exported.counts[link], exported.neighbours[link]
            first = np.int64(_bucket(table, neighbour))
            way = filled[first // BUCKET]
            if neighbour and counts[NEAR] > 0 and way < BUCKET:
                table.neighbours[row, first + way], filled[first // BUCKET] = neighbour, way + 1
                for kind in range(KINDS):
                    table.counts[row, first + way, kind] = max(counts[kind], np.float32(0))
            elif neighbour:
                near, fresh, follows = np.float64(counts[NEAR]), np.float64(counts[FRESH]), np.float64(counts[FOLLOWS])
                _add(table, row, neighbour, epoch, near, fresh, follows, False)
            link += 1


@inner_kernel
def _free_slots(table: LinkTable, buckets: Ints, is_dropped: Flags) -> None:
    for row in range(len(table.epochs)):
        for bucket in buckets[: len(buckets) if table.epochs[row] else 0]:
            for slot in range(bucket * BUCKET, (bucket + 1) * BUCKET):
                if is_dropped[table.neighbours[row, slot]]:
                    table.neighbours[row, slot] = 0
                    for kind in range(KINDS):
                        table.counts[row, slot, kind] = 0


def _copy_rows(old: LinkTable, new: LinkTable, rows: Ints, at_once: int = 4096) -> None:
    for start in range(0, len(rows), at_once):
        part = rows[start : start + at_once]
        if old.neighbours.shape[1] == new.neighbours.shape[1]:
            for source, target in zip(old, new, strict=True):
                target[part] = source[part]
        else:
            _merge(new, part.astype(np.int32), _export(old, part))


def _export(table: LinkTable, rows: Ints) -> LinkRows:
    neighbours = table.neighbours[rows]
    used = neighbours != 0
    sizes = used.sum(axis=1, dtype=np.int32)
    return LinkRows(sizes, table.totals[rows], table.epochs[rows], neighbours[used], table.counts[rows][used])
