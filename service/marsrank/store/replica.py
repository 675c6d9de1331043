"""A worker's copy of the store's catalogue. It changes in short steps, so that requests are served in between."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from copy import copy

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.events import CLOCK_SLACK_MS, EARLIEST_MS
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import LinkTable
from marsrank.store import changes, tables
from marsrank.store.packed import PackedIds, RowCache, unpack_ids
from marsrank.store.record import Track
from marsrank.store.runs import NEW, Runs
from marsrank.store.tables import ITEMS_IN_CHUNK, Chunk, ChunkMaker, IdsChunk, ItemsChunk, LinksChunk

_EVENTS_IN_STEP = 512
_VALUES_IN_PAGE = 1024
# No event is more than CLOCK_SLACK_MS ahead of its writer's clock, and writers' clocks differ a little.
_CLOCK_FAULT_MS = 6 * CLOCK_SLACK_MS


class Replica:
    """Its callers take turns: no method may start while another is under way."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._in_store: Flags = np.zeros(64, bool)  # by row; a model's items have rows too
        self._row_cache = RowCache()  # of rows that are marked there

    async def add(self, ids: Sequence[str], in_store: bool = True) -> Ints:
        """As `Catalog.add`, but tables that must grow are copied on a thread."""
        catalog = self.catalog
        rows = catalog.items.find(ids)
        if missing := len(rows) - int(np.count_nonzero(rows)):
            await _make_room(catalog, len(catalog.items.ids) + missing)
            rows = catalog.add(ids)
        if in_store:
            self._in_store = with_room(self._in_store, len(catalog.items.ids))
            self._in_store[rows] = True
        return rows

    async def apply(self, change: changes.Change) -> None:
        """Of an import it only notes the clock: `merge` takes its table."""
        catalog = self.catalog
        match change:
            case changes.Counted(clock_ms, packed_ids):
                self._mend_clock(clock_ms)
                activity, rows = change.activity(), await self._add_packed(PackedIds(packed_ids))
                for start in range(0, len(activity.counted), _EVENTS_IN_STEP):
                    if start:
                        await asyncio.sleep(0)
                    catalog.count(activity.part(start, start + _EVENTS_IN_STEP), rows)
            case changes.Skipped(ids, times_ms, weights):
                rows = await self.add(ids)
                catalog.skips.count_events(rows, times_ms, weights)
            case changes.Described(ids, records, only_gaps):
                await self.add(ids)
                catalog.items.merge(ids, records, only_gaps)
            case changes.Deleted(ids):
                await self.add(ids)
                catalog.items.delete(ids)
            case changes.Imported(clock_ms):
                self._mend_clock(clock_ms)
            case changes.LinksCleared():
                catalog.links = (await self._without_counts()).links

    async def merge(self, chunks: AsyncIterator[Chunk | None], into: Catalog | None = None) -> bool:
        """Adds a table's counts to the catalogue. False if it stopped at a chunk that is gone."""
        catalog, is_touched = into or self.catalog, False
        rows, size = np.zeros(1, np.int32), 1  # for each of the table's numbers
        async for chunk in chunks:
            if chunk is None:
                return False
            if isinstance(chunk, IdsChunk | ItemsChunk):
                added = await self.add(chunk.ids if isinstance(chunk, IdsChunk) else chunk.items.ids)
                rows, size = with_room(rows, size + len(added)), size + len(added)
                rows[size - len(added) : size] = added
                if isinstance(chunk, ItemsChunk):
                    self.catalog.items.load(chunk.items)
            else:
                await _cover(catalog)
                if isinstance(chunk, LinksChunk) and not is_touched:
                    is_touched = True
                    await asyncio.to_thread(_touch, catalog.links.table)
                chunk.add_to(catalog, rows)
            await asyncio.sleep(0)
        return True

    async def replace(self, chunks: AsyncIterator[Chunk | None]) -> bool:
        """Takes a snapshot's state. The old counts serve until the new ones are whole, or if a chunk is gone, what
        there is of them. False in that case."""
        catalog, loaded = self.catalog, Catalog(self.catalog.items)
        was_in_store, self._in_store = self._in_store, np.zeros(len(self._in_store), bool)
        self._row_cache = RowCache()
        try:
            is_whole = await self.merge(chunks, loaded)
        except BaseException:
            self._in_store[: len(was_in_store)] |= was_in_store
            raise
        lost = np.flatnonzero(was_in_store & ~self._in_store[: len(was_in_store)])
        for start in range(0, len(lost), ITEMS_IN_CHUNK):
            catalog.items.clear(lost[start : start + ITEMS_IN_CHUNK])
            await asyncio.sleep(0)
        await _cover(loaded)
        loaded.trend.revision += catalog.trend.revision + 1
        loaded.skips.revision += catalog.skips.revision + 1
        catalog.trend, catalog.skips, catalog.links = loaded.trend, loaded.skips, loaded.links
        return is_whole

    async def freeze(self) -> list[ChunkMaker]:
        """A snapshot's chunks, from a copy of the counts. Attributes are read as the chunks are made, so they may be
        newer; that does no harm, because applying the later changes again ends in the same state."""
        catalog = self.catalog
        in_store = self._in_store[: len(catalog.items.ids)]
        trend, skips, links = copy(catalog.trend), copy(catalog.skips), copy(catalog.links)

        def copy_counts() -> list[ChunkMaker]:
            for one in trend, skips:
                one.counts, one.first_ms = one.counts[: one.size].copy(), one.first_ms[: one.size].copy()
            links.table = LinkTable._make(array[: links.size].copy() for array in links.table)
            numbers = np.cumsum(in_store, dtype=np.int32) * in_store
            rows = np.flatnonzero(in_store)
            return [
                *tables.in_chunks(lambda part: ItemsChunk(catalog.items.dump(part)), rows, ITEMS_IN_CHUNK),
                *tables.trend_chunks(trend, False, numbers),
                *tables.trend_chunks(skips, True, numbers),
                *tables.link_chunks(links, numbers),
            ]

        return await asyncio.to_thread(copy_counts)

    async def _add_packed(self, ids: PackedIds) -> Ints:
        rows, missing = self._row_cache.find(ids)
        if len(missing):
            rows[missing] = await self.add(unpack_ids(ids.take(missing)))
            self._row_cache.keep(ids, missing, rows[missing])
        return rows

    def _mend_clock(self, clock_ms: int) -> None:
        if max(self.catalog.trend.newest_ms, self.catalog.skips.newest_ms) > clock_ms + _CLOCK_FAULT_MS:
            self.catalog.rewind(clock_ms)

    async def _without_counts(self) -> Catalog:
        blank = Catalog(self.catalog.items)
        await _cover(blank)
        return blank


async def _make_room(catalog: Catalog, size: int) -> None:
    if not catalog.has_room(size):
        await asyncio.to_thread(catalog.reserve, size)


def _touch(table: LinkTable) -> None:
    """Has the system map the table's memory. Left to the first chunk of a large import, that takes a second."""
    for array in table:
        array.reshape(-1)[::_VALUES_IN_PAGE] += 0


async def _cover(catalog: Catalog) -> None:
    """Gives a catalogue that shares its items with the live one a row of counts for each of them."""
    ids = catalog.items.ids
    await _make_room(catalog, len(ids))
    while len(ids) - catalog.links.size > ITEMS_IN_CHUNK:
        catalog.cover(catalog.links.size + ITEMS_IN_CHUNK)
        await asyncio.sleep(0)
    catalog.cover(len(ids))


def warm_up() -> None:
    """Runs each kernel that a replica uses, so that no request waits for one to be compiled or loaded."""
    catalog, events = Catalog(), [(EARLIEST_MS, "a", ""), (EARLIEST_MS, "b", "")]
    catalog.count(changes.Counted.of(Runs.of([Track.of(events)], [bytes([NEW, NEW])])).activity(), catalog.add("ab"))
    rows = np.arange(3, dtype=np.int32)
    catalog.links.merge(rows, catalog.links.export(rows), rows)
