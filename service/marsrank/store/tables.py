"""Tables: a catalogue's state in chunks, each under a key of its own. Snapshots and imports are stored this way.

The first chunks name the items, which numbers them from 1. The others refer to items by those numbers.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import Struct

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import ItemChunk
from marsrank.ranker.catalog.links import LinkRows, Links
from marsrank.ranker.catalog.trend import Trend

# A chunk is a few milliseconds of work, so that requests are served in between.
ITEMS_IN_CHUNK = 2048
TREND_ROWS_IN_CHUNK = 8192
LINK_SLOTS_IN_CHUNK = 65_536


class Table(Struct, frozen=True):
    name: str = ""
    chunks: int = 0
    size: int = 0  # in bytes


class IdsChunk(Struct, array_like=True, tag=0):
    ids: list[str]


class ItemsChunk(Struct, array_like=True, tag=1):
    items: ItemChunk


class TrendChunk(Struct, array_like=True, tag=2):
    of_skips: bool
    numbers: Ints
    counts: Floats
    first_ms: Ints
    as_of_ms: int
    newest_ms: int

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        """`rows` gives the catalogue's row for each of the table's numbers."""
        trend = catalog.skips if self.of_skips else catalog.trend
        trend.merge(rows[self.numbers], self.counts, self.first_ms, self.as_of_ms, self.newest_ms)


class LinksChunk(Struct, array_like=True, tag=3):
    numbers: Ints
    links: LinkRows

    def add_to(self, catalog: Catalog, rows: Ints) -> None:
        catalog.links.merge(rows[self.numbers], self.links, rows)


Chunk = IdsChunk | ItemsChunk | TrendChunk | LinksChunk
# Makes a chunk when it is its turn to be written, so that only one is in memory at a time.
ChunkMaker = Callable[[], Chunk]


def trend_chunks(trend: Trend, of_skips: bool, numbers: Ints, sign: int = 1) -> list[ChunkMaker]:
    """`numbers` gives the table's number for each row. With a `sign` of -1, the chunks take the counts back."""

    def make(rows: Ints) -> Chunk:
        counts = trend.counts[rows] * sign
        return TrendChunk(of_skips, numbers[rows], counts, trend.first_ms[rows], trend.reference_ms, trend.newest_ms)

    return in_chunks(make, np.flatnonzero(trend.first_ms[: len(numbers)]), TREND_ROWS_IN_CHUNK)


def link_chunks(links: Links, numbers: Ints, sign: int = 1) -> list[ChunkMaker]:
    def make(rows: Ints) -> Chunk:
        part = links.export(rows)
        totals, counts = part.totals * np.float32(sign), part.counts * np.float32(sign)
        return LinksChunk(
            numbers[rows], part._replace(totals=totals, neighbours=numbers[part.neighbours], counts=counts)
        )

    rows_in_chunk = LINK_SLOTS_IN_CHUNK // links.table.neighbours.shape[1]
    return in_chunks(make, np.flatnonzero(links.table.epochs[: len(numbers)]), rows_in_chunk)


def in_chunks(make: Callable[[Ints], Chunk], rows: Ints, size: int) -> list[ChunkMaker]:
    return [partial(make, rows[start : start + size]) for start in range(0, len(rows), size)]
