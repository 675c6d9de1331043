"""The journal as DuckDB tables, with deleted users left out and merged ones under their new id."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import orjson

from marsrank.journal.deletions import Owners
from marsrank.journal.format import EventsRecord, ScoredRecord, read_journal, unpack_array
from marsrank.logs.rejections import mark_rejections
from marsrank.logs.sql import Database
from marsrank.ranker.spelling import by_feature_name, value_text

TEXT = "VARCHAR"
COLUMNS = {
    "events": {
        "user_id": TEXT,
        "time_ms": "BIGINT",
        "item_id": TEXT,
        "action": TEXT,
        "label": "TINYINT",
        "request_id": TEXT,
        "position": "INTEGER",
        "value": "DOUBLE",
        "is_posted": "BOOLEAN",
    },
    "scored": {
        "request_id": TEXT,
        "user_id": TEXT,
        "item_id": TEXT,
        "t_now_ms": "BIGINT",
        "version": TEXT,
        "is_shadow": "BOOLEAN",
        "score": "DOUBLE",
        "explored": "TINYINT",
        "features": "MAP(VARCHAR, VARCHAR)",
    },
}
# A history has no labels, so its copy of a chosen event with a negative action would pass for a rejection.
DROP_COPIES = """
DELETE FROM events WHERE NOT is_posted AND (user_id, time_ms, item_id, action) IN (
    SELECT (user_id, time_ms, item_id, action) FROM events WHERE is_posted AND label = 1
)"""


def load_tables(
    db: Database, scratch: Path, journal: Path, owners: Owners[str], negative_actions: frozenset[str]
) -> None:
    """`events` has what was posted and the histories that were served. `scored` has the candidates that events cite."""
    with ExitStack() as stack:
        files = {table: stack.enter_context((scratch / f"{table}.jsonl").open("wb")) for table in COLUMNS}
        for table, row in _rows(journal, owners):
            files[table].write(orjson.dumps(dict(zip(COLUMNS[table], row, strict=True))) + b"\n")
    for table, columns in COLUMNS.items():
        source = "read_json(?, format = 'newline_delimited', columns = ?)"
        db.execute(f"CREATE TABLE {table} AS FROM {source}", [str(scratch / f"{table}.jsonl"), columns])
    db.execute(DROP_COPIES)
    mark_rejections(db, negative_actions)


def _rows(journal: Path, owners: Owners[str]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    cited: dict[str, set[str]] = {}
    for record in read_journal(journal):
        for event in record.events if isinstance(record, EventsRecord) else ():
            if user_id := owners.owner(event.user_id, event.time_ms):
                yield "events", (user_id, *event[1:], True)
                if event.request_id:
                    cited.setdefault(event.request_id, set()).add(event.item_id)

    for record in read_journal(journal):
        if isinstance(record, ScoredRecord) and record.request_id in cited and record.user_id is not None:
            yield from _served_rows(record, record.user_id, cited[record.request_id], owners)


def _served_rows(
    record: ScoredRecord, asked_for: str, cited: set[str], owners: Owners[str]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if not (user_id := owners.owner(asked_for, record.t_now_ms)):
        return
    for past in () if record.is_shadow else record.history:
        if owner := owners.owner(asked_for, past[0]):
            yield "events", (owner, *past, None, None, None, None, False)
    # The caller's own list is known only by what the caller reports of it.
    items = sorted(cited) if record.plain == "caller" else record.items
    scores = [None] * len(items) if record.plain else unpack_array(record.scores).tolist()
    for place, (item_id, score) in enumerate(zip(items, scores, strict=True)):
        if item_id in cited:
            own = record.item_features[place] if record.item_features and record.plain != "caller" else {}
            features = by_feature_name(record.user_features) | by_feature_name(record.context) | by_feature_name(own)
            request = record.request_id, user_id, item_id, record.t_now_ms, record.version, record.is_shadow
            explored = None if record.kind == "score" else int(place in record.explored)
            yield "scored", (*request, score, explored, {name: value_text(value) for name, value in features.items()})
