"""The store's users and items as DuckDB tables."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from marsrank.events import REJECTED
from marsrank.logs.sql import Database
from marsrank.ranker.catalog.items import AVAILABLE, NOT_GIVEN, ItemTable
from marsrank.store.errors import StoreError
from marsrank.store.everyone import Everyone
from marsrank.store.users.state import UserState

ITEMS_AT_ONCE = 4096
ROW = {"item_id": "VARCHAR", "timestamp_ms": "BIGINT", "action": "VARCHAR", "label": "TINYINT", "position": "INTEGER"}


class StoredRow(NamedTuple):
    item_id: str
    timestamp_ms: int
    action: str
    label: int | None
    position: int | None = None


async def load_users(
    db: Database, scratch: Path, everyone: Everyone, deleted_until: Mapping[str, int], with_labels: bool
) -> int:
    """Fills the table `stored`. Returns how many users' records are damaged, and left out."""
    path, damaged = scratch / "stored.jsonl", 0
    with path.open("wb") as file:
        async for user_hash, state in everyone.states():
            if (rows := _rows_or_none(state, with_labels)) is None:
                damaged += 1
                continue
            user_id = user_hash.hex()
            until_ms = deleted_until.get(user_id, 0)
            file.writelines(
                orjson.dumps({"user_id": user_id, **row._asdict()}) + b"\n"
                for row in rows
                if row.timestamp_ms > until_ms
            )
    _load(db, "stored", path, {"user_id": "VARCHAR", "request_id": "VARCHAR", **ROW})
    return damaged


def load_items(db: Database, scratch: Path, items: ItemTable) -> None:
    """Fills the table `stored_items`. In its `attributes`, null stands for one that a post has removed."""
    path = scratch / "stored_items.jsonl"
    with path.open("wb") as file:
        for start in range(1, len(items.ids), ITEMS_AT_ONCE):
            rows = np.arange(start, min(start + ITEMS_AT_ONCE, len(items.ids)))
            records: list[dict[str, Any]] = [{} for _ in rows]
            # What is sold out today was on sale when it was chosen, so the replay of the past must not hide it.
            for name in sorted(items.columns.keys() - {AVAILABLE}):
                given = np.flatnonzero(items.columns[name].codes_of(rows) != NOT_GIVEN)
                for place, value in zip(given.tolist(), items.stored(name, rows[given]), strict=True):
                    records[place][name] = value
            for row, record in zip(rows.tolist(), records, strict=True):
                if not items.deleted[row] and (record or items.posted[row]):
                    attributes, is_posted = orjson.dumps(record).decode(), bool(items.posted[row])
                    line = {"item_id": items.ids[row], "attributes": attributes, "is_posted": is_posted}
                    file.write(orjson.dumps(line) + b"\n")
    _load(db, "stored_items", path, {"item_id": "VARCHAR", "attributes": "VARCHAR", "is_posted": "BOOLEAN"})


def _rows_or_none(state: UserState | StoreError, with_labels: bool) -> list[StoredRow] | None:
    try:
        return None if isinstance(state, StoreError) else list(_rows(state, with_labels))
    except StoreError:
        return None


def _rows(state: UserState, with_labels: bool) -> Iterator[StoredRow]:
    """A record does not say which events were clicks. `with_labels` is for a feed in which nearly all of them are."""
    events, skips = state.record.events, state.record.skips()
    # Before this, a cap has pushed out either the clicks or the showings, and the rest would give a false click rate.
    whole_after_ms = max(events.trimmed_until_ms, skips.trimmed_until_ms)
    for time_ms, item_id, action in (*state.archive.track.events(), *events.events()):
        yield StoredRow(item_id, time_ms, action, 1 if with_labels and time_ms > whole_after_ms else None)
    for time_ms, item_id, action in state.archive.rejected():
        yield StoredRow(item_id, time_ms, action, REJECTED)
    for time_ms, item_id, place in skips.events() if with_labels else ():
        if time_ms > whole_after_ms:
            yield StoredRow(item_id, time_ms, "", 0, int(place) if place.isdecimal() else None)


def _load(db: Database, table: str, path: Path, columns: dict[str, str]) -> None:
    source = "read_json(?, format = 'newline_delimited', columns = ?)"
    db.execute(f"CREATE TABLE {table} AS FROM {source}", [str(path), columns])
    path.unlink()
