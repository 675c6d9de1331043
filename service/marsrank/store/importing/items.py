"""Writes a log's items to the store. It sends only the cells that have changed since the last import and differ from
the catalogue, so a repeated import undoes no post or deletion, and costs the workers nothing."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any
from zlib import crc32

import numpy as np
import orjson
from duckdb import DuckDBPyConnection

from marsrank.arrays import Flags, Ints
from marsrank.ranker.catalog.items import NOT_GIVEN, ItemTable
from marsrank.ranker.spelling import CATEGORY
from marsrank.store.backends.backend import ANY, Write
from marsrank.store.compare_and_set import put
from marsrank.store.stamps import decode, encode, new_stamp
from marsrank.store.store import Store

_ITEMS_AT_ONCE = 4096
Records = dict[str, dict[str, Any]]
Checksums = dict[int, int]  # of an item's cells: each value's, by that of its name


async def import_items(db: DuckDBPyConnection, store: Store) -> tuple[int, int]:
    """Returns how many items the log describes, and how many of them changed. The store must be up to date."""
    described = changed = 0
    items = store.catalog.items
    for ids, listed, categories in _pages(db):
        records = {item: orjson.loads(text) for item, text in zip(ids, listed, strict=True) if text}
        news, notes = await _since_last_import(store, records)
        updates, rows = _updates(items, news), items.find(ids)
        is_gap = (items.column_or_empty(CATEGORY).codes_of(rows) == NOT_GIVEN) & ~_are_deleted(items, ids, rows)
        gaps = {
            ids[place]: {CATEGORY: categories[place]}
            for place in np.flatnonzero(is_gap).tolist()
            if categories[place] is not None and CATEGORY not in records.get(ids[place], ())
        }
        for part, only_gaps in (updates, False), (gaps, True):
            if part:
                await store.items.describe(list(part), list(part.values()), only_gaps)
        if notes:  # last, so that the next import finishes one that was stopped
            await put(store.backend, notes)
        described, changed = described + len(ids), changed + len(updates.keys() | gaps.keys())
    return described, changed


def _pages(db: DuckDBPyConnection) -> Iterator[list[tuple[Any, ...]]]:
    db.execute("SELECT item_id, listed, log_category FROM items WHERE listed NOTNULL OR log_category NOTNULL")
    while rows := db.fetchmany(_ITEMS_AT_ONCE):
        yield list(zip(*rows, strict=True))


async def _since_last_import(store: Store, records: Records) -> tuple[Records, list[Write]]:
    """What is new in the records, and the writes that note it. An item that the catalogue lacks needs all its cells."""
    items, ids, keys = store.catalog.items, list(records), list(map(store.keys.imported, records))
    rows, stamp = items.find(ids), new_stamp()
    flags = items.posted[rows].tolist(), _are_deleted(items, ids, rows).tolist()
    news: Records = {}
    notes = []
    stored = await store.backend.read(keys) if keys else []
    for item, key, note, is_posted, is_deleted in zip(ids, keys, stored, *flags, strict=True):
        record, last = records[item], decode(note, Checksums, "what an import gave an item") if note else {}
        sums = {name: (crc32(name.encode()), crc32(orjson.dumps(value))) for name, value in record.items()}
        cells = {name: record[name] for name, (of_name, of_value) in sums.items() if last.get(of_name) != of_value}
        if cells or not note:
            news[item] = cells if is_posted else record
            notes.append(Write(key, ANY, stamp + encode(last | dict(sums.values())), log=store.keys.changes))
        elif not (is_posted or is_deleted):
            news[item] = record
    return news, notes


def _are_deleted(items: ItemTable, ids: Sequence[str], rows: Ints) -> Flags:
    return np.where(rows == 0, items.have_tombstones(ids), items.deleted[rows])


def _updates(items: ItemTable, records: Records) -> Records:
    """The records that would change their item."""
    rows = items.find(list(records))
    differs = ~items.posted[rows]
    for name in set().union(*records.values()) if not differs.all() else ():
        held = zip(records.values(), items.stored(name, rows), items.removed(name, rows).tolist(), strict=True)
        differs |= [
            name in record and (repr(record[name]) != repr(value) or (value is None and not is_removed))
            for record, value, is_removed in held
        ]
    return dict(compress(records.items(), differs.tolist()))
