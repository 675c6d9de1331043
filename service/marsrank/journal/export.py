"""Joins what was scored with what was shown and clicked, into a log that training takes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.files import replacing
from marsrank.journal.deletions import read_owners
from marsrank.journal.results import VersionResult, results_by_version
from marsrank.journal.tables import load_tables
from marsrank.logs.sql import Database, connect, identifier
from marsrank.store.settings import StoreSettings

FORMATS = {".parquet": "parquet", ".jsonl": "json", ".csv": "csv"}
OWN_COLUMNS = ("user_id", "item_id", "timestamp", "action", "label", "request_id", "position")

# An event that cites a request and has no label is a click: it entered the history.
JOIN = """
CREATE TABLE outcomes AS
SELECT request_id, user_id, item_id, max(coalesce(label, 1)) AS label, min(position) AS position
FROM events SEMI JOIN scored USING (request_id, user_id, item_id) GROUP BY ALL;

CREATE TABLE served AS
SELECT DISTINCT ON (request_id, user_id, item_id) * FROM scored WHERE NOT is_shadow;

CREATE TABLE cited AS
SELECT DISTINCT user_id, item_id, if(o.label = 1, time_ms, t_now_ms) AS time_ms, action, o.label, request_id,
    o.position, features
FROM events e JOIN outcomes o USING (request_id, user_id, item_id) JOIN served USING (request_id, user_id, item_id)
WHERE coalesce(e.label, 1) = o.label;

CREATE TABLE uncited AS
SELECT user_id, item_id, time_ms, action, max(label) AS label, max(request_id) AS request_id, min(position) AS position
FROM events ANTI JOIN served USING (request_id, user_id, item_id)
ANTI JOIN (FROM cited WHERE label = 1) USING (user_id, item_id, time_ms, action)
GROUP BY ALL;

CREATE VIEW joined AS FROM cited UNION ALL BY NAME FROM uncited;
"""


@dataclass(frozen=True)
class Exported:
    rows: int
    unmatched: int
    versions: list[VersionResult]


def export_log(journal: Path, settings: StoreSettings, out: Path) -> Exported:
    kind = FORMATS.get(Path(out.name.lower().removesuffix(".gz")).suffix)
    if kind is None:
        raise MarsrankError(f"--out {out}: the name must end in one of {', '.join(FORMATS)}")
    owners = read_owners(journal, settings)
    with tempfile.TemporaryDirectory(prefix="marsrank-") as scratch, connect(Path(scratch)) as db:
        load_tables(db, Path(scratch), journal, owners)
        db.execute(JOIN)
        _make_log(db)
        if kind == "csv":
            _refuse_formulas(db)
        with replacing(out) as partial:
            db.execute(f"COPY (FROM log ORDER BY timestamp, user_id, item_id) TO ? (FORMAT {kind})", [str(partial)])
        [(rows, unmatched)] = db.sql(
            "SELECT (SELECT count(*) FROM log), (SELECT count(request_id) FROM uncited)"
        ).fetchall()
        return Exported(rows, unmatched, results_by_version(db))


def _make_log(db: Database) -> None:
    """Every feature that callers sent becomes a column."""
    found = db.sql("SELECT DISTINCT unnest(map_keys(features)) FROM cited ORDER BY 1").fetchall()
    names = [name for (name,) in found if name and name.isprintable() and name not in OWN_COLUMNS]
    features = "".join(f", features[?] AS {identifier(name)}" for name in names)
    own = "user_id, item_id, time_ms AS timestamp, nullif(action, '') AS action, label, request_id, position"
    db.execute(f"CREATE TABLE log AS SELECT {own} {features} FROM joined", names)


def _refuse_formulas(db: Database) -> None:
    """Escaping would change an id, and leaving it would let a spreadsheet run it."""
    cells = "SELECT unnest([*COLUMNS(*)]) AS cell FROM (SELECT COLUMNS(*)::VARCHAR FROM log) UNION ALL SELECT unnest(?)"
    risky = (
        rf"SELECT cell FROM ({cells}) WHERE regexp_matches(cell, '^[=+\-@\t\r]') AND try_cast(cell AS DOUBLE) IS NULL"
    )
    if found := db.execute(f"{risky} LIMIT 1", [db.table("log").columns]).fetchall():
        raise MarsrankError(f"a spreadsheet would run {found[0][0]!r} as a formula; export to .parquet or .jsonl")
