"""Writes a log's items to the store. It sends only what differs, so a repeated import costs the workers nothing."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import orjson
from duckdb import DuckDBPyConnection

from marsrank.ranker.catalog.items import NOT_GIVEN, ItemTable
from marsrank.ranker.spelling import CATEGORY
from marsrank.store.store import Store

_ITEMS_AT_ONCE = 4096


async def import_items(db: DuckDBPyConnection, store: Store) -> tuple[int, int]:
    """Returns how many items the log describes, and how many of them changed. The store must be up to date."""
    described = changed = 0
    items = store.catalog.items
    for ids, listed, categories in _pages(db):
        updates = _updates(items, {item: orjson.loads(text) for item, text in zip(ids, listed, strict=True) if text})
        rows = items.find(ids)
        is_gap = (items.column_or_empty(CATEGORY).codes_of(rows) == NOT_GIVEN) & ~items.deleted[rows]
        gaps = {
            ids[place]: {CATEGORY: categories[place]}
            for place in np.flatnonzero(is_gap).tolist()
            if categories[place] is not None and CATEGORY not in updates.get(ids[place], ())
        }
        for records, only_gaps in (updates, False), (gaps, True):
            if records:
                await store.items.describe(list(records), list(records.values()), only_gaps)
        described, changed = described + len(ids), changed + len(updates.keys() | gaps.keys())
    return described, changed


def _pages(db: DuckDBPyConnection) -> Iterator[list[tuple[Any, ...]]]:
    db.execute("SELECT item_id, listed, log_category FROM items WHERE listed NOTNULL OR log_category NOTNULL")
    while rows := db.fetchmany(_ITEMS_AT_ONCE):
        yield list(zip(*rows, strict=True))


def _updates(items: ItemTable, records: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The records that would change their item."""
    rows = items.find(list(records))
    differs = (rows == 0) | items.deleted[rows]
    for name in set().union(*records.values()) if not differs.all() else ():
        held = zip(records.values(), items.stored(name, rows), items.removed(name, rows).tolist(), strict=True)
        differs |= [
            name in record and (repr(record[name]) != repr(value) or (value is None and not is_removed))
            for record, value, is_removed in held
        ]
    return dict(compress(records.items(), differs.tolist()))
