"""Reads the catalogue that the first two releases stored: a snapshot, a change log, and unfinished writes."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from msgspec import Struct

from marsrank.arrays import Floats, Ints
from marsrank.events import Event
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import Links
from marsrank.store.backends.backend import Backend
from marsrank.store.catalog.chunks import ItemsChunk, LinksChunk, TrendChunk
from marsrank.store.keys import Keys
from marsrank.store.log import ANYWHERE, BODY_START, START, Cursor, holds, pages_after
from marsrank.store.packed import unpack_ids
from marsrank.store.stamps import decode
from marsrank.store.upgrade import format1


class Table(Struct, frozen=True):
    name: str = ""
    chunks: int = 0


class _Snapshot(Struct, frozen=True):
    table: Table = Table()
    cursor: Cursor = START
    format1_times_ms: tuple[int, int] = (0, 0)


class _Head(Struct, frozen=True):
    current: _Snapshot = _Snapshot()
    spare: tuple[Table, ...] = ()
    lacks_links: bool = False


class _IdsChunk(Struct, array_like=True, tag=0):
    ids: list[str]


class _Counted(Struct, array_like=True, tag=0):
    clock_ms: int
    ids: bytes
    times_ms: Ints
    before: Ints
    weights: Floats
    counted: Ints


class _Skipped(Struct, array_like=True, tag=1):
    ids: list[str]
    times_ms: Ints
    weights: Floats


class _Described(Struct, array_like=True, tag=2):
    ids: list[str]
    records: list[dict[str, Any]]
    only_gaps: bool = False


class _Deleted(Struct, array_like=True, tag=3):
    ids: list[str]


class _Imported(Struct, array_like=True, tag=4):
    clock_ms: int
    table: Table


class _LinksCleared(Struct, array_like=True, tag=5):
    pass


class ImportState(Struct):
    batches: int = 0
    table: Table | None = None  # whole and due in the change log, if there is a number
    number_us: int = 0
    batches_are_counted: bool = False


class UncountedRuns(Struct, array_like=True):
    sizes: Ints
    time_sizes: bytes
    times: bytes
    ids: bytes
    kinds: bytes  # 0 for a counted event, 1 for a new one, 2 for a skip, and 3 for a skip that a click takes back


class Uncounted(Struct, array_like=True):
    """What an import noted before it wrote a batch of histories."""

    names: bytes  # for each run, the 22 characters of its user's key, and the kind of its new rows as a digit
    runs: UncountedRuns


class StreamNote(Struct, array_like=True):
    """What a Kafka consumer noted before it wrote a batch of histories."""

    number_us: int = 0
    entry: bytes = b""
    new: dict[bytes, tuple[list[Event], list[Event]]] = {}


class OldCatalog:
    def __init__(self, backend: Backend, keys: Keys, stored_head: bytes | None) -> None:
        self.catalog, self.log = Catalog(), keys.catalog + b"log"
        self.tokens: list[bytes] = []  # of the entries that the log still has
        self.tables: set[Table] = set()  # that have been added
        self._backend, self._keys, self._head = backend, keys, _Head()
        if stored_head and stored_head[0] == format1.FORMAT:
            old = decode(stored_head, format1.Head, "the head of the catalogue").current
            self._head = _Head(_Snapshot(Table(old.name, old.chunks()), old.cursor, (old.reference_ms, old.newest_ms)))
        elif stored_head:
            self._head = decode(stored_head, _Head, "the head of the catalogue")
        self.lacks_links = self._head.lacks_links or not stored_head or stored_head[0] == format1.FORMAT

    async def read(self) -> None:
        snapshot = self._head.current
        await self.add_table(snapshot.table)
        done = snapshot.cursor[0] if await holds(self._backend, self.log, snapshot.cursor) else 0
        async for page in pages_after(self._backend, self.log, ANYWHERE):
            for entry in page:
                self.tokens.append(entry.token)
                if entry.position > done:
                    await self.apply(entry.body)
        self.tables.update(self._head.spare)

    async def apply(self, body: bytes) -> None:
        catalog = self.catalog
        if body[0] == format1.FORMAT:
            return format1.apply(body, catalog)
        kinds: Any = list[_Counted | _Skipped | _Described | _Deleted | _Imported | _LinksCleared]
        for change in decode(body, kinds, "an entry of the change log", BODY_START):
            match change:
                case _Counted(_, ids, times_ms, before, weights, counted):
                    entries, rows = np.arange(len(times_ms), dtype=np.int32), catalog.add(unpack_ids(ids))
                    activity = Activity((), entries, times_ms, before, weights, counted)
                    catalog.trend.count(activity, rows)
                    catalog.links.count(activity, rows)
                case _Skipped(ids, times_ms, weights):
                    catalog.skips.count_events(catalog.add(ids), times_ms, weights)
                case _Described(ids, records, only_gaps):
                    catalog.add(ids)
                    catalog.items.merge(ids, records, only_gaps)
                case _Deleted(ids):
                    catalog.add(ids)
                    catalog.items.delete(ids)
                case _Imported(_, table):
                    await self.add_table(table)
                case _LinksCleared():
                    self.clear_links()
        return None

    async def add_table(self, table: Table) -> None:
        self.tables.add(table)
        rows = np.zeros(1, np.int32)
        for number, key in enumerate(self._keys.chunks(table.name, table.chunks)):
            (stored,) = await self._backend.read([key])
            if not stored:
                return
            chunks: Sequence[_IdsChunk | ItemsChunk | TrendChunk | LinksChunk]
            if stored[0] == format1.FORMAT:
                chunks = format1.snapshot_chunks(stored, number, *self._head.current.format1_times_ms)
            else:
                chunks = [decode(stored, cast(Any, _IdsChunk | ItemsChunk | TrendChunk | LinksChunk), "a chunk")]
            for chunk in chunks:
                if isinstance(chunk, _IdsChunk | ItemsChunk):
                    ids = chunk.ids if isinstance(chunk, _IdsChunk) else chunk.items.ids
                    rows = np.append(rows, self.catalog.add(ids).astype(np.int32))
                if not isinstance(chunk, _IdsChunk):
                    chunk.add_to(self.catalog, rows)

    def clear_links(self) -> None:
        self.catalog.links = Links()
        self.catalog.links.add_items(self.catalog.items.ids[1:])
