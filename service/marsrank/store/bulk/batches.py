"""Has DuckDB sort a log by user, and hands it out in batches of whole users."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from marsrank.arrays import Ints
from marsrank.events import Event

BATCH_EVENTS = 100_000

# Items and actions are numbered in the order of their text, so that sorting numbers gives the order of events.
_SORT = """
SET preserve_insertion_order = true;
CREATE TEMP VIEW import_chosen AS
    SELECT user_id, item_id, timestamp_ms, coalesce(action, '') AS action FROM events WHERE label IS DISTINCT FROM 0;
CREATE TEMP TABLE import_users AS SELECT user_id, count(*) AS size FROM import_chosen GROUP BY 1;
CREATE TEMP TABLE import_items AS SELECT DISTINCT item_id FROM import_chosen ORDER BY 1;
CREATE TEMP TABLE import_actions AS SELECT DISTINCT action FROM import_chosen ORDER BY 1;
CREATE TEMP TABLE import_events AS
    SELECT u.number AS owner, timestamp_ms, i.number AS item, a.number AS action
    FROM import_chosen
    JOIN (SELECT user_id, rowid::INTEGER AS number FROM import_users) u USING (user_id)
    JOIN (SELECT item_id, rowid::INTEGER AS number FROM import_items) i USING (item_id)
    JOIN (SELECT action, rowid::INTEGER AS number FROM import_actions) a USING (action)
    ORDER BY 1, 2, 3, 4"""
_DROP = """
DROP TABLE import_events; DROP TABLE import_actions; DROP TABLE import_items; DROP TABLE import_users;
DROP VIEW import_chosen"""


@dataclass(frozen=True)
class Batch:
    """The distinct events of some users, in order. Those of user u are at bounds[u]:bounds[u + 1]."""

    user_ids: list[str]
    bounds: Ints
    times_ms: Ints
    items: Ints  # places in item_ids
    actions: Ints  # places in action_names
    item_ids: NDArray[np.object_]
    action_names: NDArray[np.object_]
    rows: int  # of the log, duplicates included

    def events_of(self, user: int) -> list[Event]:
        span = slice(self.bounds[user], self.bounds[user + 1])
        items, actions = self.item_ids[self.items[span]], self.action_names[self.actions[span]]
        return list(zip(self.times_ms[span].tolist(), items.tolist(), actions.tolist(), strict=True))


class SortedLog:
    def __init__(self, db: DuckDBPyConnection) -> None:
        self._db = db
        (self.item_ids,) = self._columns("SELECT item_id FROM import_items")
        (self.action_names,) = self._columns("SELECT action FROM import_actions")
        (sizes,) = self._columns("SELECT size FROM import_users")
        self.users = len(sizes)
        self._rows_before = np.append(0, np.cumsum(sizes))
        self.rows = int(self._rows_before[-1])

    def batches(self) -> Iterator[Batch]:
        first = 0
        while first < self.users:
            end = min(self.users, int(self._rows_before.searchsorted(self._rows_before[first] + BATCH_EVENTS)))
            (user_ids,) = self._columns(f"SELECT user_id FROM import_users WHERE rowid >= {first} AND rowid < {end}")
            columns = self._columns(f"SELECT * FROM import_events WHERE owner >= {first} AND owner < {end}")
            distinct = np.append(True, np.logical_or.reduce([column[1:] != column[:-1] for column in columns]))
            owners, times_ms, items, actions = (column[distinct] for column in columns)
            bounds = owners.searchsorted(np.arange(first, end + 1))
            names = self.item_ids, self.action_names
            yield Batch(user_ids.tolist(), bounds, times_ms, items, actions.astype(np.int64), *names, len(distinct))
            first = end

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
