"""The journal as DuckDB tables, with deleted users left out."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import orjson

from marsrank.journal.format import EventsRecord, ScoredRecord, read_journal, unpack_array
from marsrank.logs.sql import Database

TEXT = "VARCHAR"
COLUMNS = {
    "events": {
        "user_id": TEXT,
        "time_ms": "BIGINT",
        "item_id": TEXT,
        "action": TEXT,
        "label": "TINYINT",
        "request_id": TEXT,
    },
    "scored": {
        "request_id": TEXT,
        "user_id": TEXT,
        "item_id": TEXT,
        "t_now_ms": "BIGINT",
        "version": TEXT,
        "is_shadow": "BOOLEAN",
        "score": "DOUBLE",
        "features": "MAP(VARCHAR, VARCHAR)",
    },
}


def load_tables(db: Database, scratch: Path, journal: Path, deleted: dict[str, int]) -> None:
    """`events` has what was posted and the histories that were served. `scored` has the candidates that events cite."""
    with ExitStack() as stack:
        files = {table: stack.enter_context((scratch / f"{table}.jsonl").open("wb")) for table in COLUMNS}
        for table, row in _rows(journal, deleted):
            files[table].write(orjson.dumps(dict(zip(COLUMNS[table], row, strict=True))) + b"\n")
    for table, columns in COLUMNS.items():
        source = "read_json(?, format = 'newline_delimited', columns = ?)"
        db.execute(f"CREATE TABLE {table} AS FROM {source}", [str(scratch / f"{table}.jsonl"), columns])


def _rows(journal: Path, deleted: dict[str, int]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    cited: dict[str, set[str]] = {}
    for record in read_journal(journal):
        for event in record.events if isinstance(record, EventsRecord) else ():
            user_id, time_ms, item_id, _, _, request_id, _ = event
            if time_ms > deleted.get(user_id, 0):
                yield "events", event[:6]
                if request_id:
                    cited.setdefault(request_id, set()).add(item_id)

    for record in read_journal(journal):
        if not isinstance(record, ScoredRecord) or record.request_id not in cited or record.user_id is None:
            continue
        until_ms = deleted.get(record.user_id, 0)
        if record.t_now_ms <= until_ms:
            continue
        if not record.is_shadow:
            yield from (
                ("events", (record.user_id, *past, None, None)) for past in record.history if past[0] > until_ms
            )
        scores = unpack_array(record.scores).tolist()
        for place, item_id in enumerate(record.items):
            if item_id in cited[record.request_id]:
                own = record.item_features[place] if record.item_features else {}
                request = record.request_id, record.user_id, item_id, record.t_now_ms, record.version, record.is_shadow
                yield "scored", (*request, scores[place], record.user_features | record.context | own)
