"""A log as sorted arrays."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from marsrank.arrays import Ints
from marsrank.errors import MarsrankError
from marsrank.logs.sql import identifier
from marsrank.ranker.features import Kind
from marsrank_train.config import FeaturesConfig


@dataclass(frozen=True)
class Rows:
    user: Ints
    item: Ints
    time_ms: Ints
    features: dict[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.user)


@dataclass(frozen=True)
class Impressions:
    """Labelled rows. Those that were shown together are adjacent, and share the time of the earliest."""

    rows: Rows
    label: Ints
    request: Ints


@dataclass(frozen=True)
class Timeline:
    item_ids: list[str]  # sorted, so that the order of indices is the store's order of ids
    item_attributes: list[dict[str, Any]]  # distinct
    attributes_of_item: Ints
    action_names: list[str]
    events: Rows  # what enters histories, ordered by user, time, item and action
    action: Ints
    impressions: Impressions | None  # None when no row has label 0


def load_timeline(db: DuckDBPyConnection, declared: FeaturesConfig) -> Timeline:
    """Reads the `events` and `items` tables of an open log."""
    features = declared.kinds
    db.execute("SET preserve_insertion_order = true")
    _number(db, "user", "SELECT DISTINCT user_id AS id FROM events")
    _number(db, "item", "SELECT item_id AS id FROM events UNION SELECT item_id FROM items")
    _number(db, "action", "SELECT DISTINCT action AS id FROM events WHERE label IS DISTINCT FROM 0")
    _number(db, "attributes", "SELECT attributes AS id FROM items UNION SELECT '{}'")
    items = db.sql("""
        SELECT i.id, a.code FROM item_codes i LEFT JOIN items ON item_id = i.id
        JOIN attributes_codes a ON a.id = coalesce(attributes, '{}') ORDER BY i.code
    """).fetchnumpy()

    columns = "".join(f", min({identifier('f:' + name)}) AS f{index}" for index, name in enumerate(features))
    coded = "events JOIN user_codes u ON u.id = user_id JOIN item_codes i ON i.id = item_id"
    events = _fetch(
        db,
        f"""SELECT u.code AS user, timestamp_ms AS time_ms, i.code AS item, a.code AS action {columns}
        FROM {coded} JOIN action_codes a ON a.id = action WHERE label IS DISTINCT FROM 0
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4""",
    )
    if not len(events["user"]):
        raise MarsrankError("every row has label 0: training needs rows that were chosen")
    impressions = None
    if db.sql("SELECT 1 FROM events WHERE label = 0 LIMIT 1").fetchall():
        of_request = "".join(f", f{index}" for index, name in enumerate(features) if name not in declared.item)
        shown = _fetch(
            db,
            f"""WITH shown AS (
                SELECT u.code AS user, i.code AS item, request_id, if(request_id IS NULL, timestamp_ms, 0) AS moment,
                    min(timestamp_ms) AS own_ms, max(label) AS label {columns}
                FROM {coded} WHERE label IS NOT NULL GROUP BY 1, 2, 3, 4
            ), timed AS (SELECT *, min(own_ms) OVER (PARTITION BY user, request_id, moment) AS time_ms FROM shown)
            SELECT * EXCLUDE (request_id, moment, own_ms),
                dense_rank() OVER (ORDER BY user, time_ms, request_id {of_request})::INTEGER AS request
            FROM timed ORDER BY request, item""",
        )
        impressions = Impressions(_rows(shown, features), shown["label"], shown["request"])
    return Timeline(
        item_ids=items["id"].tolist(),
        item_attributes=[json.loads(text) for text in _names(db, "attributes")],
        attributes_of_item=np.asarray(items["code"]),
        action_names=_names(db, "action"),
        events=_rows(events, features),
        action=events["action"].astype(np.min_scalar_type(events["action"].max())),
        impressions=impressions,
    )


def _number(db: DuckDBPyConnection, name: str, ids: str) -> None:
    numbered = f"SELECT id, (row_number() OVER (ORDER BY id) - 1)::INTEGER AS code FROM ({ids})"
    db.execute(f"CREATE OR REPLACE TABLE {name}_codes AS {numbered}")


def _names(db: DuckDBPyConnection, name: str) -> list[str]:
    return [value for (value,) in db.sql(f"SELECT id FROM {name}_codes ORDER BY code").fetchall()]


def _fetch(db: DuckDBPyConnection, query: str) -> dict[str, Any]:
    """A column at a time, through a table that can spill: a whole result would be held in memory twice."""
    db.execute(f"CREATE OR REPLACE TABLE fetched AS {query}")
    columns = {name: db.sql(f'SELECT "{name}" FROM fetched').fetchnumpy()[name] for name in db.table("fetched").columns}
    db.execute("DROP TABLE fetched")
    return columns


def _rows(columns: dict[str, Any], features: dict[str, Kind]) -> Rows:
    values = {}
    for index, (name, kind) in enumerate(features.items()):
        column = columns[f"f{index}"]
        absent: Any = np.nan if kind == "numeric" else None
        values[name] = np.where(np.ma.getmaskarray(column), absent, np.ma.getdata(column))
    return Rows(columns["user"], columns["item"], columns["time_ms"], values)
