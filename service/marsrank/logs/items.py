"""Fills the table `items`, from the items file and from the categories that events carry."""

from functools import partial
from pathlib import Path

from marsrank.logs.header import DELIMITERS
from marsrank.logs.names import Layout, standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.rows import Check, File, Rows, Selection
from marsrank.logs.sql import Database, literal
from marsrank.logs.summary import Fault, Summary

COLUMNS = {"item_id": "VARCHAR", "attributes": "VARCHAR"}
CONFLICT = Fault("item_id", "is listed more than once, with different values", "keep one row an item")
MERGE = """
    CREATE TABLE items AS
    WITH newest AS (SELECT item_id, max(timestamp_ms) AS timestamp_ms FROM events WHERE category NOTNULL GROUP BY 1),
        carried AS (
            SELECT item_id, max(category) AS category
            FROM events SEMI JOIN newest USING (item_id, timestamp_ms) WHERE category NOTNULL GROUP BY 1)
    SELECT item_id,
        CASE WHEN category ISNULL OR json_exists(attributes, 'category') THEN attributes
        ELSE json_merge_patch(coalesce(attributes, '{}'), json_object('category', category))::VARCHAR END AS attributes
    FROM (SELECT DISTINCT * FROM listed) FULL JOIN carried USING (item_id);
    DROP TABLE listed;
    ALTER TABLE events DROP COLUMN category"""


def read_items(db: Database, folder: Path, paths: list[Path], options: ReadOptions, features: FeatureKinds) -> Summary:
    rows = Rows(db, folder, "listed", COLUMNS)
    layout = Layout(("item_id",), options.column, options.item_columns, "--item-columns")
    # The events' delimiter need not be that of the items.
    delimiters = [options.delimiter, *DELIMITERS] if options.delimiter else DELIMITERS
    for path in paths:
        rows.load(path, layout, options.encoding, delimiters, partial(_select, features))
    # Every row of a conflict is bad: to keep the first would let the order of rows decide.
    db.execute(f"""UPDATE listed SET verdict = {rows.verdict([Check("true", CONFLICT)])}, bad_value = item_id
        WHERE verdict ISNULL AND item_id IN (
            SELECT item_id FROM listed WHERE verdict ISNULL GROUP BY 1
            HAVING min(hash(attributes)) < max(hash(attributes)))""")
    summary = rows.keep_good()
    db.execute(MERGE)
    return summary


def _select(features: FeatureKinds, file: File) -> Selection:
    spelled = {standard(name): name for name in features}
    # Sorted, so that the order of columns makes no difference.
    pairs = [
        f"{literal(spelled.get(name, name))}, {file.text(name)}" for name in sorted(file.named) if name != "item_id"
    ]
    # A merge patch drops the keys whose values are null.
    attributes = f"json_merge_patch('{{}}', json_object({', '.join(pairs)}))"
    numbers = [file.number_check(name) for name, kind in features.items() if kind == "numeric"]
    checks = [*file.shape_checks(), *file.id_checks("item_id"), *numbers]
    return Selection({"item_id": file.text("item_id"), "attributes": attributes}, checks)
