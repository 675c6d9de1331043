"""Joins what was scored with what was shown and clicked, into a log that training takes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from marsrank.journal.calibration import VersionCalibration, calibration_by_version
from marsrank.journal.deletions import read_owners
from marsrank.journal.tables import load_tables
from marsrank.logs.sql import Database, connect, identifier, scalar
from marsrank.logs.writing import output_format, write_rows
from marsrank.store.settings import StoreSettings

OWN_COLUMNS = ("user_id", "item_id", "timestamp", "action", "label", "request_id", "position", "explored", "value")

# An event that cites a request and has no label is a click: it entered the history.
# A click or a rejection replaces the row of the showing, and neither replaces the other.
JOIN = """
CREATE TABLE outcomes AS
SELECT request_id, user_id, item_id, max(coalesce(label, 1) = 1)::TINYINT AS label,
    bool_and(label IS NOT DISTINCT FROM 0) AS is_ignored, min(position) AS position
FROM events SEMI JOIN scored USING (request_id, user_id, item_id) GROUP BY ALL;

CREATE TABLE served AS
SELECT DISTINCT ON (request_id, user_id, item_id) * FROM scored WHERE NOT is_shadow;

CREATE TABLE cited AS
SELECT user_id, item_id, if(is_ignored, t_now_ms, time_ms) AS time_ms, action, coalesce(e.label, 1) AS label,
    request_id, o.position, explored, features, max(value) AS value
FROM events e JOIN outcomes o USING (request_id, user_id, item_id) JOIN served USING (request_id, user_id, item_id)
WHERE is_ignored OR e.label IS DISTINCT FROM 0 GROUP BY ALL;

CREATE TABLE uncited AS
SELECT user_id, item_id, time_ms, action, max(label) AS label, max(request_id) AS request_id, min(position) AS position,
    max(value) AS value
FROM (SELECT *, label IS NOT DISTINCT FROM -1 AS is_rejection FROM events)
ANTI JOIN served USING (request_id, user_id, item_id)
ANTI JOIN (SELECT *, label = -1 AS is_rejection FROM cited WHERE label <> 0)
    USING (user_id, item_id, time_ms, action, is_rejection)
GROUP BY user_id, item_id, time_ms, action, is_rejection;

CREATE VIEW joined AS FROM cited UNION ALL BY NAME FROM uncited;
"""


@dataclass(frozen=True)
class Exported:
    rows: int
    unmatched: int
    versions: list[VersionCalibration]


def export_log(journal: Path, settings: StoreSettings, out: Path, negative_actions: frozenset[str]) -> Exported:
    output_format(out)  # a bad name is refused before the work
    owners = read_owners(journal, settings)
    with tempfile.TemporaryDirectory(prefix="marsrank-") as scratch, connect(Path(scratch)) as db:
        load_tables(db, Path(scratch), journal, owners, negative_actions)
        db.execute(JOIN)
        _make_log(db)
        rows = write_rows(db, "FROM log ORDER BY timestamp, user_id, item_id", out)
        unmatched = scalar(db, "SELECT count(request_id) FROM uncited")
        return Exported(rows, unmatched, calibration_by_version(db))


def _make_log(db: Database) -> None:
    """Every feature that callers sent becomes a column."""
    found = db.sql("SELECT DISTINCT unnest(map_keys(features)) FROM cited ORDER BY 1").fetchall()
    names = [name for (name,) in found if name and name.isprintable() and name not in OWN_COLUMNS]
    features = "".join(f", features[?] AS {identifier(name)}" for name in names)
    own = "user_id, item_id, time_ms AS timestamp, nullif(action, '') AS action, label, request_id, position, explored"
    db.execute(f"CREATE TABLE log AS SELECT {own}, value {features} FROM joined", names)
