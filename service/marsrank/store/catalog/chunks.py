"""A catalogue's state in chunks, each of which is stored under a key of its own.

The first chunks name the items, which numbers them from 1. The others refer to items by those numbers.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial

import numpy as np
from msgspec import Struct

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import ItemChunk, fingerprints
from marsrank.ranker.catalog.links import LinkRows, Links
from marsrank.ranker.catalog.trend import Trend

# A chunk is a few milliseconds of work, so that requests are served in between.
ITEMS_IN_CHUNK = 2048
TREND_ROWS_IN_CHUNK = 8192
LINK_SLOTS_IN_CHUNK = 65_536


class ItemsChunk(Struct, array_like=True, tag=1):
    items: ItemChunk

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        """`rows` gives the catalogue's row for each of the snapshot's numbers."""
        catalog.add(self.items.ids)
        catalog.items.load(self.items)


class TrendChunk(Struct, array_like=True, tag=2):
    of_skips: bool
    numbers: Ints
    counts: Floats
    first_ms: Ints
    as_of_ms: int
    newest_ms: int
    first_choices: Floats | None = None

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        trend = catalog.skips if self.of_skips else catalog.trend
        trend.merge(rows[self.numbers], self.counts, self.first_ms, self.as_of_ms, self.newest_ms, self.first_choices)


class LinksChunk(Struct, array_like=True, tag=3):
    numbers: Ints
    links: LinkRows

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        catalog.links.merge(rows[self.numbers], self.links, rows)


class ShowingsChunk(Struct, array_like=True, tag=5):
    numbers: Ints
    counts: Floats

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        catalog.showings.counts[rows[self.numbers]] = self.counts


class WholeChunk(Struct, array_like=True, tag=4):
    """What belongs to no row. It comes last."""

    tombstones: Ints
    totals: tuple[Floats, int]  # and the newest event's time
    skip_totals: tuple[Floats, int]
    showing_totals: tuple[Floats, int]
    fatigue: tuple[Floats, Floats]
    actions: list[str]
    attributes: list[str] = []  # also those that no item has any more

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        catalog.items.tombstones = self.tombstones
        catalog.trend.restore_totals(*self.totals)
        catalog.skips.restore_totals(*self.skip_totals)
        catalog.showings.totals, catalog.showings.newest_ms = self.showing_totals
        catalog.fatigue.weights, catalog.fatigue.precision = self.fatigue
        catalog.actions = set(self.actions)
        catalog.items.know_attributes(self.attributes)


Chunk = ItemsChunk | TrendChunk | LinksChunk | ShowingsChunk | WholeChunk
# Makes a chunk when it is its turn to be written, so that only one is in memory at a time.
ChunkMaker = Callable[[], Chunk]


def has_state(catalog: Catalog) -> Flags:
    """By row, whether the store knows the item. A model's items have rows too."""
    size, items = catalog.links.size, catalog.items
    states = items.posted, items.deleted, catalog.trend.first_ms, catalog.skips.first_ms, catalog.links.are_linked()
    found: Flags = np.any([state[:size] != 0 for state in states], axis=0)
    return found


def frozen(catalog: Catalog) -> Catalog:
    """A copy of the counts. It shares the items, whose attributes may therefore be newer when their chunks are made.
    That does no harm: applying the later changes again ends in the same state."""
    still = copy(catalog)
    still.trend, still.skips, still.links = catalog.trend.copy(), catalog.skips.copy(), catalog.links.copy()
    still.showings, still.fatigue, still.actions = deepcopy((catalog.showings, catalog.fatigue, catalog.actions))
    return still


def chunks_of(catalog: Catalog, kept: Flags) -> list[ChunkMaker]:
    """Of the rows that are kept. A deleted item that is left out leaves a tombstone."""
    items, numbers = catalog.items, np.cumsum(kept, dtype=np.int32) * kept
    tombstones, dropped = items.tombstones, np.flatnonzero(~kept)[1:]
    if len(tombstones) or items.has_deleted:
        of_dropped = fingerprints([items.ids[row] for row in dropped.tolist()])
        tombstones = np.union1d(np.setdiff1d(tombstones, of_dropped), of_dropped[items.deleted[dropped]])
    trend_totals, skip_totals = [(one.totals * one.left(), one.newest_ms) for one in (catalog.trend, catalog.skips)]
    showings, fatigue = catalog.showings, catalog.fatigue
    shown = np.flatnonzero(showings.counts[: len(kept)].any(axis=1) & kept)
    whole = WholeChunk(
        tombstones,
        trend_totals,
        skip_totals,
        (showings.totals, showings.newest_ms),
        (fatigue.weights, fatigue.precision),
        sorted(catalog.actions),
        sorted(items.columns),
    )
    return [
        *_in_chunks(lambda rows: ItemsChunk(items.dump(rows)), np.flatnonzero(kept), ITEMS_IN_CHUNK),
        *_trend_chunks(catalog.trend, False, numbers),
        *_trend_chunks(catalog.skips, True, numbers),
        *_link_chunks(catalog.links, numbers),
        *_in_chunks(lambda rows: ShowingsChunk(numbers[rows], showings.counts[rows]), shown, LINK_SLOTS_IN_CHUNK),
        lambda: whole,
    ]


def _trend_chunks(trend: Trend, of_skips: bool, numbers: Ints) -> list[ChunkMaker]:
    def make(rows: Ints) -> Chunk:
        counts, first_ms = trend.counts[rows], trend.first_ms[rows]
        firsts = None if of_skips else trend.first_choices[rows]
        return TrendChunk(of_skips, numbers[rows], counts, first_ms, trend.reference_ms, trend.newest_ms, firsts)

    return _in_chunks(make, np.flatnonzero(trend.first_ms[: len(numbers)] * (numbers > 0)), TREND_ROWS_IN_CHUNK)


def _link_chunks(links: Links, numbers: Ints) -> list[ChunkMaker]:
    def make(rows: Ints) -> Chunk:
        part = links.export(rows)
        return LinksChunk(numbers[rows], part._replace(neighbours=numbers[part.neighbours]))

    rows = np.flatnonzero(links.are_linked() & (numbers > 0))
    return _in_chunks(make, rows, LINK_SLOTS_IN_CHUNK // links.width)


def _in_chunks(make: Callable[[Ints], Chunk], rows: Ints, size: int) -> list[ChunkMaker]:
    return [partial(make, rows[start : start + size]) for start in range(0, len(rows), size)]
