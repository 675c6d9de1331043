"""Reads what the first release stored, as today's types."""

import struct
from typing import Any

import numpy as np
import orjson
from msgspec import Struct, msgpack

from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.catalog.trend import RATES
from marsrank.store.catalog.chunks import ItemsChunk, TrendChunk
from marsrank.store.errors import StoreError
from marsrank.store.log import BODY_START, START, Cursor
from marsrank.store.packed import SECONDS_SIZE, pack_ids
from marsrank.store.stamps import decode
from marsrank.store.users.record import DAMAGED, Record, Track

FORMAT = 1

# A record is this header, a MessagePack array of the distinct actions, a slot for each event (its time, then its
# action's place), and a MessagePack string for each event's item.
_HEADER = struct.Struct("<8sHBIqqq")
_ITEMS_IN_CHUNK = 4096


class _Counted(Struct, array_like=True, tag=0):
    ids: list[str]
    newest_ms: int
    counts: bytes  # float64 [items, RATES]
    first_ms: bytes  # int64 [items]


class _Described(Struct, array_like=True, tag=1):
    ids: list[str]
    attributes: list[str]  # JSON objects, each of which replaced all that the item had


class _Chunk(Struct, array_like=True):
    ids: list[str]
    trend: bytes  # float64 [items, RATES + 2]: the counts, the first event's time, and 1 if there was any
    attributes: list[str]  # distinct
    places: bytes  # int32 [items]: 0 for none, else 1 + the place in `attributes`


class Snapshot(Struct):
    name: str = ""
    cursor: Cursor = START
    rows: int = 0
    reference_ms: int = 0
    newest_ms: int = 0

    def chunks(self) -> int:
        return -(-self.rows // _ITEMS_IN_CHUNK)


class Head(Struct):
    current: Snapshot


def record(stored: bytes) -> Record:
    try:
        _, count, time_size, slots_at, deleted_until_ms, *trimmed = _HEADER.unpack_from(stored)
        actions = msgpack.decode(stored[_HEADER.size : slots_at], type=list[str])
        code_size = 1 if len(actions) <= 256 else 2
        items_at = slots_at + (time_size + code_size) * count
        items = msgpack.decode(struct.pack(">BH", 0xDC, count) + stored[items_at:], type=list[str])
        slots = np.frombuffer(stored[slots_at:items_at], [("time", f"V{time_size}"), ("code", f"<u{code_size}")])
    except (struct.error, ValueError, TypeError):
        raise StoreError(DAMAGED) from None
    times, codes = slots["time"].tobytes(), slots["code"].tolist()
    return Record(
        Track(time_size if count else SECONDS_SIZE, times, pack_ids(items), actions, codes, *trimmed), deleted_until_ms
    )


def apply(body: bytes, catalog: Catalog) -> None:
    for change in decode(body, list[_Counted | _Described], "an entry of the change log", BODY_START):
        rows = catalog.add(change.ids)
        if isinstance(change, _Described):
            _items(change.ids, list(map(orjson.loads, change.attributes))).add_to(catalog, rows)
        else:
            counts = np.frombuffer(change.counts, "<f8").reshape(-1, RATES)
            catalog.trend.merge(rows, counts, np.frombuffer(change.first_ms, "<i8"), change.newest_ms, change.newest_ms)


def snapshot_chunks(stored: bytes, number: int, reference_ms: int, newest_ms: int) -> list[ItemsChunk | TrendChunk]:
    chunk = decode(stored, _Chunk, "a chunk of the catalogue")
    records: list[dict[str, Any]] = [{}, *map(orjson.loads, chunk.attributes)]
    items = _items(chunk.ids, [records[place] for place in np.frombuffer(chunk.places, "<i4").tolist()])
    trend = np.frombuffer(chunk.trend, "<f8").reshape(-1, RATES + 2)
    numbers = np.arange(len(chunk.ids)) + 1 + number * _ITEMS_IN_CHUNK
    first_ms = trend[:, RATES].astype(np.int64)
    return [items, TrendChunk(False, numbers, trend[:, :RATES], first_ms, reference_ms, newest_ms)]


def _items(ids: list[str], records: list[dict[str, Any]]) -> ItemsChunk:
    table = ItemTable()
    return ItemsChunk(table.dump(table.merge(ids, records)))
