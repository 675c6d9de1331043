"""Adds one source after another to the tables of an open log, so that no row is there twice."""

from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, REJECTED
from marsrank.logs.events import COLUMNS
from marsrank.logs.options import FeatureKinds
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


def add_journal(db: Database, joined: str, features: FeatureKinds) -> int:
    """`joined` is the journal's view of that name. Like `add_stored`, it returns how many rows were new."""
    values = []
    for name, kind in features.items():
        text = f"features[{literal(feature_name(name))}]"
        values.append(f", {as_number(text) if kind == 'numeric' else text} AS {identifier(f'f:{name}')}")
    db.execute(f"""CREATE TABLE journalled AS
        SELECT user_id, item_id, time_ms AS timestamp_ms, action, label, request_id, position, value {"".join(values)}
        FROM {joined}""")
    return _add(db, "journalled")


def add_stored(db: Database) -> int:
    db.execute("ALTER TABLE stored ADD COLUMN request_id VARCHAR")
    db.execute(JOIN_ITEMS)
    return _add(db, "stored")


def _add(db: Database, source: str) -> int:
    before = scalar(db, "SELECT count(*) FROM events")
    db.execute(ADD.format(source=source))
    return int(scalar(db, "SELECT count(*) FROM events") - before)
