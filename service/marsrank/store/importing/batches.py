"""Has DuckDB sort a log by user, and hands it out in batches of whole users."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from marsrank.events import UNKNOWN_PLACE
from marsrank.store.users.state import Posted, distinct_skips

BATCH_ROWS = 100_000
BATCH_USERS = 2000

# Items and actions are numbered in the order of their text, so that sorting numbers gives the order of events.
# A user has three parts, numbered from 3 * user: events, skips and rejections. A skip has its place for an action.
_SORT = f"""
SET preserve_insertion_order = true;
CREATE TEMP VIEW import_rows AS
    SELECT user_id, item_id, timestamp_ms, 1 - coalesce(label, 1) AS kind, label IS DISTINCT FROM 1 AS is_uncited,
        coalesce(if(label = 0, if(position > {UNKNOWN_PLACE - 1}, {UNKNOWN_PLACE - 1}, position)::VARCHAR, action), '')
            AS action
    FROM events;
CREATE TEMP TABLE import_users AS SELECT user_id, count(*) AS size FROM import_rows GROUP BY 1;
CREATE TEMP TABLE import_items AS SELECT DISTINCT item_id FROM import_rows ORDER BY 1;
CREATE TEMP TABLE import_actions AS SELECT DISTINCT action FROM import_rows ORDER BY 1;
CREATE TEMP TABLE import_events AS
    SELECT 3 * u.number + kind AS part, timestamp_ms, i.number AS item, a.number AS action, is_uncited
    FROM import_rows
    JOIN (SELECT user_id, rowid::INTEGER AS number FROM import_users) u USING (user_id)
    JOIN (SELECT item_id, rowid::INTEGER AS number FROM import_items) i USING (item_id)
    JOIN (SELECT action, rowid::INTEGER AS number FROM import_actions) a USING (action)
    ORDER BY 1, 2, 3, 4, 5"""
_DROP = """
DROP TABLE import_events; DROP TABLE import_actions; DROP TABLE import_items; DROP TABLE import_users;
DROP VIEW import_rows"""


class SortedLog:
    def __init__(self, db: DuckDBPyConnection) -> None:
        self._db = db
        (self._item_ids,) = self._columns("SELECT item_id FROM import_items")
        (self._actions,) = self._columns("SELECT action FROM import_actions")
        (sizes,) = self._columns("SELECT size FROM import_users")
        self.users, self.rows = len(sizes), int(sizes.sum())
        self._rows_before = np.append(0, np.cumsum(sizes))

    def batches(self) -> Iterator[dict[str, Posted]]:
        first = 0
        while first < self.users:
            by_rows = int(self._rows_before.searchsorted(self._rows_before[first] + BATCH_ROWS))
            end = min(self.users, first + BATCH_USERS, by_rows)
            yield self._batch(first, end)
            first = end

    def _batch(self, first: int, end: int) -> dict[str, Posted]:
        (user_ids,) = self._columns(f"SELECT user_id FROM import_users WHERE rowid >= {first} AND rowid < {end}")
        *columns, is_uncited = self._columns(f"FROM import_events WHERE part >= {3 * first} AND part < {3 * end}")
        distinct = np.append(True, np.logical_or.reduce([column[1:] != column[:-1] for column in columns]))
        parts, times_ms, items, actions = (column[distinct] for column in columns)
        rows = list(
            zip(times_ms.tolist(), self._item_ids[items].tolist(), self._actions[actions].tolist(), strict=True)
        )
        bounds, batch = parts.searchsorted(np.arange(3 * first, 3 * end + 1)).tolist(), {}
        is_cited = ~is_uncited[distinct]
        for number, user_id in enumerate(user_ids.tolist()):
            start, skips, rejections, stop = bounds[3 * number : 3 * number + 4]
            batch[user_id] = posted = Posted(rows[start:skips], (), rows[rejections:stop])
            if skips < rejections:
                posted.skips = distinct_skips(rows[skips:rejections])
                posted.cited = dict.fromkeys(compress(posted.events, is_cited[start:skips]), ("", None))
        return batch

    def _columns(self, query: str) -> list[NDArray[Any]]:
        return [np.asarray(column) for column in self._db.execute(query).fetchnumpy().values()]


@contextmanager
def sorted_log(db: DuckDBPyConnection) -> Iterator[SortedLog]:
    """`db` has the table events(user_id, item_id, timestamp_ms, action, label), and is left as it was."""
    ((kept_order,),) = db.execute("SELECT current_setting('preserve_insertion_order')").fetchall()
    db.execute(_SORT)
    try:
        yield SortedLog(db)
    finally:
        db.execute(f"{_DROP}; SET preserve_insertion_order = {kept_order}")
