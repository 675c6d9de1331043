"""Adds one source after another to the tables of an open log, so that no row is there twice."""

from pathlib import Path

from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, REJECTED
from marsrank.journal.deletions import Owners
from marsrank.journal.export import JOIN
from marsrank.journal.tables import load_tables
from marsrank.logs.events import COLUMNS
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.sql import Database, as_number, identifier, literal, scalar
from marsrank.ranker.spelling import CATEGORY, feature_name

# Times are matched by the second, since an export often drops the milliseconds that were posted.
SAME_EVENT = f"""new.user_id = old.user_id AND new.item_id = old.item_id AND new.action = old.action
    AND new.timestamp_ms // 1000 = old.timestamp_ms // 1000
    AND (new.label IS NOT DISTINCT FROM {REJECTED}) = (old.label IS NOT DISTINCT FROM {REJECTED})"""
# The journal dates a showing by its request, and the store and a log by its report.
SAME_SHOWING = f"""new.user_id = old.user_id AND new.item_id = old.item_id AND coalesce(
    new.request_id = old.request_id, abs(new.timestamp_ms - old.timestamp_ms) <= {CLICK_FOLLOWS_WITHIN_MS})"""
ADD = f"""
CREATE TABLE chosen AS FROM {{source}} WHERE label IS DISTINCT FROM 0;
CREATE TABLE shown AS FROM (FROM {{source}} WHERE label = 0) new
    ANTI JOIN (FROM events WHERE label IN (0, 1)) old ON {SAME_SHOWING};
-- Of two copies of an event, the one that is known as a click stays.
DELETE FROM events old USING chosen new WHERE {SAME_EVENT} AND old.label IS NULL AND new.request_id NOTNULL
    AND new.label = 1;
INSERT INTO events BY NAME FROM chosen new ANTI JOIN (FROM events WHERE label IS DISTINCT FROM 0) old ON {SAME_EVENT};
INSERT INTO events BY NAME FROM shown;
DROP TABLE chosen; DROP TABLE shown; DROP TABLE {{source}}"""
# The service reads the store's attributes, so those of a log only fill their gaps.
JOIN_ITEMS = """
CREATE TABLE all_items AS
SELECT item_id, if(is_posted, coalesce(listed, '{}'), listed) AS listed,
    json_merge_patch(coalesce(items.attributes, '{}'), coalesce(stored_items.attributes, '{}'))::VARCHAR AS attributes
FROM items FULL JOIN stored_items USING (item_id);
DROP VIEW items; DROP TABLE stored_items; ALTER TABLE all_items RENAME TO items"""


def create_empty_log(db: Database) -> None:
    columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items() if name != CATEGORY)
    db.execute(f"""CREATE TABLE events ({columns}); CREATE VIEW items AS
        SELECT NULL::VARCHAR AS item_id, NULL::VARCHAR AS listed, NULL::VARCHAR AS attributes WHERE false""")


def add_feature_columns(db: Database, features: FeatureKinds) -> None:
    for name, kind in features.items():
        column = f"{identifier(f'f:{name}')} {'DOUBLE' if kind == 'numeric' else 'VARCHAR'}"
        db.execute(f"ALTER TABLE events ADD COLUMN IF NOT EXISTS {column}")


def stage_journal(
    db: Database, scratch: Path, journal: Path, owners: Owners[str], options: ReadOptions, features: FeatureKinds
) -> None:
    """Fills `posted`, and `served` with the events that the journal has only in the histories that it served."""
    # Its tables have a schema of their own, since one of them is named `events` too.
    db.execute("CREATE SCHEMA journal; USE journal")
    load_tables(db, scratch, journal, owners, options.rejecting_actions())
    values = []
    for name, kind in features.items():
        text = f"features[{literal(feature_name(name))}]"
        values.append(f", {as_number(text) if kind == 'numeric' else text} AS {identifier(f'f:{name}')}")
    columns = f"user_id, item_id, time_ms AS timestamp_ms, action, label, request_id, position, value {''.join(values)}"
    was_posted = "(FROM events WHERE is_posted) USING (user_id, item_id, time_ms, action)"
    db.execute(f"""{JOIN}
        CREATE TABLE main.posted AS SELECT {columns} FROM (
            FROM joined WHERE label = 0 UNION ALL FROM joined SEMI JOIN {was_posted} WHERE label IS DISTINCT FROM 0);
        CREATE TABLE main.served AS SELECT {columns} FROM joined ANTI JOIN {was_posted} WHERE label IS DISTINCT FROM 0;
        USE main; DROP SCHEMA journal CASCADE""")


def add_rows(db: Database, source: str) -> int:
    """Moves in the rows of a table that `events` lacks, and returns their number."""
    before = scalar(db, "SELECT count(*) FROM events")
    db.execute(ADD.format(source=source))
    return int(scalar(db, "SELECT count(*) FROM events") - before)
