"""Fills the table `items`, from the items file and from the categories that events carry."""

from marsrank.logs.amounts import doubtful_amounts
from marsrank.logs.availability import availability_checks
from marsrank.logs.names import Layout, standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.rows import CheckedRows, SourceGroup
from marsrank.logs.source import Source
from marsrank.logs.sql import Database, literal
from marsrank.logs.summary import Fault, Summary
from marsrank.logs.vectors import as_attribute, vector_checks
from marsrank.ranker.spelling import feature_name

CONFLICT = Fault(
    "item_id",
    "is listed more than once, with different values",
    "keep one row an item; if each row holds one property, pivot them with --items-select",
)
MERGE = """
    CREATE TABLE item_sources AS
    WITH newest AS (
            SELECT item_id, max(timestamp_ms) AS timestamp_ms FROM events
            WHERE category NOTNULL AND label IS DISTINCT FROM -1 GROUP BY 1),
        carried AS (
            SELECT item_id, max(category) AS log_category
            FROM events SEMI JOIN newest USING (item_id, timestamp_ms) WHERE category NOTNULL GROUP BY 1)
    FROM (SELECT DISTINCT * FROM listed_items) FULL JOIN carried USING (item_id);
    CREATE VIEW items AS
    SELECT item_id, listed, log_category, json_merge_patch(
        if(log_category ISNULL, '{}'::JSON, json_object('category', log_category)), coalesce(listed, '{}')
    )::VARCHAR AS attributes FROM item_sources;
    DROP TABLE listed_items;
    ALTER TABLE events DROP COLUMN category"""


def read_items(db: Database, sources: list[Source], options: ReadOptions, features: FeatureKinds) -> Summary:
    rows = CheckedRows(
        db, "listed_items", {"item_id": "VARCHAR", "listed": "VARCHAR"}, sources, Layout.of_items(options)
    )
    for group in rows.groups:
        numbers = [group.number_check(name) for name, kind in features.items() if kind == "numeric"]
        values = {"item_id": group.text("item_id"), "listed": _attributes(group, features)}
        checks = [*group.id_checks("item_id"), *numbers, *vector_checks(db, group, rows.groups, features)]
        rows.insert(group, values, checks + availability_checks(db, group, options.items_select))
    # Every row of a conflict is bad: to keep the first would let the order of rows decide.
    db.execute(f"""UPDATE listed_items SET verdict = {rows.code(CONFLICT)}, bad_value = item_id
        WHERE verdict ISNULL AND item_id IN (
            SELECT item_id FROM listed_items WHERE verdict ISNULL GROUP BY 1
            HAVING min(hash(listed)) < max(hash(listed)))""")
    summary = rows.keep_good()
    summary.warnings = [one for group in rows.groups for one in doubtful_amounts(db, group, options.items_select)]
    db.execute(MERGE)
    return summary


def _attributes(group: SourceGroup, features: FeatureKinds) -> str:
    """SQL for a JSON object of the cells that name something, sorted so that the order of columns does not matter."""
    declared = {standard(name): feature_name(name) for name in features}
    cells = {
        name: as_attribute(name, column)
        for name in sorted(group.named)
        if name != "item_id" and (column := group.column(name))
    }
    pairs = [f"to_json({literal(declared.get(name, name))}) || ':' || ({cell})" for name, cell in cells.items()]
    return f"'{{' || concat_ws(',', {', '.join(pairs) or 'NULL'}) || '}}'"
