"""A log as sorted arrays: what training learns from, and what evaluation replays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, LATEST_MS, REJECTED, UNKNOWN_PLACE, place_text
from marsrank.logs.sql import identifier, literal
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.features import is_missing
from marsrank.ranker.requests.history import History
from marsrank.ranker.routes import STORED_EVENTS

# A log has repeats when more than this share of its events name an item that the user had before.
LEAST_REPEAT_SHARE = 0.01
NO_POSITION = -1


@dataclass(frozen=True)
class TimelineRows:
    """Ordered by user, then by time."""

    user: Ints
    item: Ints
    time_ms: Ints
    features: dict[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def user_starts(self) -> Ints:
        """A user's rows are user_starts[user] : user_starts[user + 1]. Users past its end have none."""
        return np.searchsorted(self.user, np.arange(self.user[-1] + 2 if len(self) else 1, dtype=self.user.dtype))

    def counts_before(self, users: Ints, at_ms: Ints) -> Ints:
        """How many rows each int32 user has strictly before their own int64 time."""
        return _spans_before(self.user_starts, self.time_ms, users, at_ms)[1]

    def newest_before(self, users: Ints, at_ms: Ints, most: int) -> Ints:
        """The places of those rows, newest first and padded with -1: [users, from 1 to `most`]."""
        return _newest_first(*_spans_before(self.user_starts, self.time_ms, users, at_ms), most)

    def record(self, row: int) -> dict[str, Any]:
        """The declared features that one row has values for."""
        values = {name: column.item(row) for name, column in self.features.items()}
        return {name: value for name, value in values.items() if not is_missing(value)}


@dataclass(frozen=True)
class Skips(TimelineRows):
    """Rows with label 0. Each counts from just after its time, until the user's click takes it back.

    Leaving out those that are clicked later would tell a model, at the moment of that click, that it is coming.
    """

    until_ms: Ints  # the time of that click, or LATEST_MS
    place: Ints  # where it was shown, or UNKNOWN_PLACE

    def newest_before(self, users: Ints, at_ms: Ints, most: int) -> Ints:
        places = super().newest_before(users, at_ms, most)
        places[self.until_ms[places] < at_ms[:, None]] = -1
        return -np.sort(-places)


@dataclass(frozen=True)
class Impressions:
    """Labelled rows. Those that were shown together are adjacent, and share the time of the earliest."""

    rows: TimelineRows
    label: Ints  # 1 if it was chosen, with a positive action
    request: Ints
    position: Ints  # or NO_POSITION


@dataclass(frozen=True)
class Timeline:
    item_ids: list[str]  # sorted, so that the order of indices is the store's order of ids
    item_attributes: list[dict[str, Any]]  # distinct
    attributes_of_item: Ints
    in_items_file: Flags  # such an item exists from the start, and any other from its first row
    user_ids: list[str]  # sorted; empty unless they were asked for
    action_names: list[str]
    events: TimelineRows  # what enters histories, ordered by user, time, item and action
    action: Ints
    value: Floats | None  # what each event earned, or 0; None if no event has a value
    targets: Flags  # the events whose action is one to predict
    impressions: Impressions | None  # None when no row has label 0, like `skips`
    skips: Skips | None
    rejections: TimelineRows
    rejecting_actions: list[str]
    source: str = "a log"  # what reports call it

    @cached_property
    def repeats(self) -> bool:
        """Whether users come back to the same items. A large log is judged by some of its users."""
        events = self.events
        chosen = events.user % (len(events) // 2_000_000 + 1) == 0
        pairs = events.user[chosen].astype(np.int64) * len(self.item_ids) + events.item[chosen]
        return len(np.unique(pairs)) < (1 - LEAST_REPEAT_SHARE) * len(pairs)

    @cached_property
    def newest_ms(self) -> int:
        return max(int(rows.time_ms.max(initial=0)) for rows in (self.events, self.skips) if rows is not None)

    def history(
        self, user: int, at_ms: int | None = None, stored_events: int = STORED_EVENTS, with_earlier: bool = True
    ) -> History:
        """What a store would hold of a user strictly before a time, or at the end of the log."""
        asked = np.array([user], np.int32), np.array([LATEST_MS if at_ms is None else at_ms], np.int64)
        own = _oldest_first(self.events.newest_before(*asked, len(self.events) if with_earlier else stored_events))
        actions = [self.action_names[action] for action in self.action[own].tolist()]
        history = History(self.events.time_ms[own], self._ids(self.events.item[own]), actions)
        if len(own) > stored_events:
            earlier, history = history[:-stored_events], history[-stored_events:]
            history.earlier = earlier
        if self.skips is not None and len(own := _oldest_first(self.skips.newest_before(*asked, STORED_EVENTS))):
            places = [place_text(None if place == UNKNOWN_PLACE else place) for place in self.skips.place[own].tolist()]
            history.skipped = History(self.skips.time_ms[own], self._ids(self.skips.item[own]), places)
        rejections = self.rejections
        if len(rejections) and len(own := _oldest_first(rejections.newest_before(*asked, len(rejections)))):
            history.rejected = History(rejections.time_ms[own], self._ids(rejections.item[own]), [""] * len(own))
        return history

    def _ids(self, items: Ints) -> list[str]:
        return list(map(self.item_ids.__getitem__, items.tolist()))


def _oldest_first(places: Ints) -> Ints:
    return places[places >= 0][::-1]


@kernel
def _spans_before(user_starts: Ints, times_ms: Ints, users: Ints, at_ms: Ints) -> tuple[Ints, Ints]:
    starts, counts = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    for place, user in enumerate(users):
        if user + 1 < len(user_starts):
            starts[place] = user_starts[user]
            counts[place] = np.searchsorted(times_ms[user_starts[user] : user_starts[user + 1]], at_ms[place])
    return starts, counts


@kernel
def _newest_first(starts: Ints, counts: Ints, most: int) -> Ints:
    width = 1
    for count in counts:
        width = max(width, min(count, most))
    places = np.empty((len(starts), width), np.int64)
    for user, count in enumerate(counts):
        for back in range(width):
            places[user, back] = starts[user] + count - 1 - back if back < count else -1
    return places


def load_timeline(
    db: DuckDBPyConnection,
    features: Mapping[str, str],
    item_features: Collection[str] = (),
    positive_actions: Sequence[str] = (),
    with_user_ids: bool = False,
) -> Timeline:
    """Reads the tables of an open log. `features` has the kinds that it was opened with, and some are of items."""
    db.execute("SET preserve_insertion_order = true")
    _number(db, "user", "SELECT DISTINCT user_id AS id FROM events")
    _number(
        db, "item", "SELECT item_id AS id FROM events WHERE label IS DISTINCT FROM -1 UNION SELECT item_id FROM items"
    )
    _number(db, "action", "SELECT DISTINCT action AS id FROM events WHERE coalesce(label, 1) = 1")
    _number(db, "attributes", "SELECT attributes AS id FROM items UNION SELECT '{}'")
    items = db.sql("""
        SELECT i.id, a.code, listed IS NOT NULL AS listed FROM item_codes i LEFT JOIN items ON item_id = i.id
        JOIN attributes_codes a ON a.id = coalesce(attributes, '{}') ORDER BY i.code
    """).fetchnumpy()

    columns = "".join(f", min({identifier('f:' + name)}) AS f{index}" for index, name in enumerate(features))
    coded = "events JOIN user_codes u ON u.id = user_id JOIN item_codes i ON i.id = item_id"
    has_values = db.sql("SELECT 1 FROM events WHERE value NOTNULL AND coalesce(label, 1) = 1 LIMIT 1").fetchall()
    value = ", coalesce(max(value), 0)::FLOAT AS value" if has_values else ""
    events = _fetch(
        db,
        f"""SELECT u.code AS user, timestamp_ms AS time_ms, i.code AS item, a.code AS action {columns} {value}
        FROM {coded} JOIN action_codes a ON a.id = action WHERE coalesce(label, 1) = 1
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4""",
    )
    impressions = skips = None
    if db.sql("SELECT 1 FROM events WHERE label = 0 LIMIT 1").fetchall():
        positive = f"action IN ({', '.join(map(literal, positive_actions))})" if positive_actions else "true"
        of_request = "".join(f", f{index}" for index, name in enumerate(features) if name not in item_features)
        shown = _fetch(
            db,
            f"""WITH shown AS (
                SELECT u.code AS user, i.code AS item, request_id, if(request_id IS NULL, timestamp_ms, 0) AS moment,
                    min(timestamp_ms) AS own_ms, max(label = 1 AND {positive})::TINYINT AS label,
                    coalesce(min(position), {NO_POSITION}) AS position {columns}
                FROM {coded} WHERE label IS NOT NULL GROUP BY 1, 2, 3, 4
            ), timed AS (SELECT *, min(own_ms) OVER (PARTITION BY user, request_id, moment) AS time_ms FROM shown)
            SELECT * EXCLUDE (request_id, moment, own_ms),
                dense_rank() OVER (ORDER BY user, time_ms, request_id {of_request})::INTEGER AS request
            FROM timed ORDER BY request, item""",
        )
        impressions = Impressions(_rows(shown, features), shown["label"], shown["request"], shown["position"])
        skipped = _fetch(
            db,
            f"""WITH rows AS (
                SELECT u.code AS user, timestamp_ms AS time_ms, i.code AS item, label, position FROM {coded})
            SELECT shown.user, shown.time_ms, shown.item,
                if(chosen.time_ms - shown.time_ms <= {CLICK_FOLLOWS_WITHIN_MS}, chosen.time_ms, {LATEST_MS})
                    AS until_ms,
                coalesce(max(if(shown.position >= {UNKNOWN_PLACE}, {UNKNOWN_PLACE - 1}, shown.position)),
                    {UNKNOWN_PLACE})::UTINYINT AS place
            FROM (FROM rows WHERE label = 0) shown ASOF LEFT JOIN (FROM rows WHERE coalesce(label, 1) = 1) chosen
                ON chosen.user = shown.user AND chosen.item = shown.item AND shown.time_ms <= chosen.time_ms
            GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3""",
        )
        skips = Skips(skipped["user"], skipped["item"], skipped["time_ms"], {}, skipped["until_ms"], skipped["place"])
    rejected = f"u.code AS user, timestamp_ms AS time_ms, i.code AS item FROM {coded} WHERE label = {REJECTED}"
    rejections = _rows(_fetch(db, f"SELECT DISTINCT {rejected} ORDER BY 1, 2, 3"), {})
    rejecting = db.sql(f"SELECT DISTINCT action FROM events WHERE label = {REJECTED}").fetchall()

    action_names = _names(db, "action")
    action = events["action"].astype(np.min_scalar_type(len(action_names)))
    is_positive = np.array([not positive_actions or name in positive_actions for name in action_names], bool)
    return Timeline(
        item_ids=items["id"].tolist(),
        item_attributes=list(map(orjson.loads, _names(db, "attributes"))),
        attributes_of_item=np.asarray(items["code"]),
        in_items_file=np.asarray(items["listed"]),
        user_ids=_names(db, "user") if with_user_ids else [],
        action_names=action_names,
        events=_rows(events, features),
        action=action,
        value=events.get("value"),
        targets=is_positive[action],
        impressions=impressions,
        skips=skips,
        rejections=rejections,
        rejecting_actions=[action for (action,) in rejecting],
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


def _rows(columns: dict[str, Any], features: Mapping[str, str]) -> TimelineRows:
    values = {}
    for index, (name, kind) in enumerate(features.items()):
        column = columns[f"f{index}"]
        absent: Any = np.nan if kind == "numeric" else None
        values[name] = np.where(np.ma.getmaskarray(column), absent, np.ma.getdata(column))
    return TimelineRows(columns["user"], columns["item"], columns["time_ms"], values)
