"""Cells that hold a vector. SQL calls the service's own reader for them, so that both agree on what one is."""

import duckdb
import orjson

from marsrank.logs.options import FeatureKinds
from marsrank.logs.rows import Check, SourceGroup
from marsrank.logs.source import SourceColumn
from marsrank.logs.sql import Database, scalar
from marsrank.logs.summary import Fault
from marsrank.ranker.requests.messages import MAX_LIST_VALUES, MAX_VECTOR_LENGTH
from marsrank.ranker.spelling import CATEGORY
from marsrank.ranker.vectors import (
    LARGEST_NUMBER,
    packed,
    read_vector,
    split_numbers,
)

NO_VECTOR, TOO_LONG = -1, -2
SAMPLED_ROWS = 1000
# A shorter text, such as a place's `[51.5, -0.12]`, stays a text. A model reads it as a vector all the same.
LEAST_CHARACTERS = 48


def add_functions(db: Database) -> None:
    text, number = duckdb.sqltype("VARCHAR"), duckdb.sqltype("INTEGER")
    db.create_function("vector_length", _length, [text], number)
    db.create_function("vector_json", _json, [text], text)


def vector_text(column: SourceColumn | None) -> str:
    """SQL for a cell with its brackets and its nulls, or NULL if it is empty."""
    if column is None:
        return "NULL::VARCHAR"
    text = f"({column.cell} ->> '$')" if column.type == "JSON" else f"{column.cell}::VARCHAR"
    return f"nullif(nullif({text}, ''), '[]')"


def as_attribute(name: str, column: SourceColumn) -> str:
    """SQL for a cell as JSON. An import knows no declared features, so any list of fractions is kept as numbers."""
    if name == CATEGORY or not (column.type in ("VARCHAR", "JSON") or column.type.startswith(("FLOAT[", "DOUBLE["))):
        return column.attribute
    text, least = vector_text(column), LEAST_CHARACTERS * (column.type == "VARCHAR")
    starts = r"\s*(array\(|tensor\()?[\[({]+\s*(np\.float\d\d\()?[-+]?[\d.]"
    may_be = f"strlen({text}) >= {least} AND regexp_matches({text}, '^{starts}') AND contains({text}, '.')"
    return f"coalesce(CASE WHEN {may_be} THEN nullif(vector_json({text}), '') END, ({column.attribute})::VARCHAR)"


def vector_checks(db: Database, group: SourceGroup, groups: list[SourceGroup], features: FeatureKinds) -> list[Check]:
    """For one of the groups. A declared vector must be as long as most of its column's."""
    checks = []
    for name, kind in features.items():
        if kind != "vector" or not (column := group.column(name)):
            continue
        cells = [f"SELECT {vector_text(one.column(name))} AS text FROM {one.relation}" for one in groups]
        text, usual = vector_text(column), usual_length(db, " UNION ALL ".join(cells))
        cut_short = Fault(name, "was cut short when it was printed", "write `vector.tolist()`, or use Parquet")
        too_long = Fault(name, f"has more than {MAX_VECTOR_LENGTH:,} numbers", "ask the embedding model for fewer")
        numbers = f"is not a list of finite numbers within ±{LARGEST_NUMBER:,}"
        no_vector = Fault(name, numbers, "write it like [0.1, 0.2], or leave the cell empty")
        other_length = Fault(name, f"does not have {usual:,} numbers, as most do", "make all with one embedding model")
        is_odd = f"vector_length({text}) <> {usual}"
        checks += [
            Check(f"contains({text}, '...')", cut_short, text),
            Check(f"vector_length({text}) = {NO_VECTOR}", no_vector, text),
            Check(f"CASE WHEN {is_odd} THEN vector_length({text}) = {TOO_LONG} END", too_long, text),
            Check(is_odd, other_length, text),
        ]
    return checks


def usual_length(db: Database, cells: str) -> int:
    """The most common length among the vectors of a query for `text`, or 0."""
    sample = f"SELECT text FROM ({cells}) WHERE text NOTNULL ORDER BY hash(text) LIMIT {SAMPLED_ROWS}"
    lengths = f"SELECT vector_length(text) AS length FROM ({sample})"
    usual = f"SELECT length FROM ({lengths}) WHERE length > 0 GROUP BY 1 ORDER BY count(*) DESC, 1 DESC LIMIT 1"
    return int(scalar(db, f"SELECT coalesce(({usual}), 0)"))


def _length(text: str) -> int:
    try:
        return len(read_vector(text)) or NO_VECTOR
    except ValueError:
        return TOO_LONG if len(split_numbers(text)) > MAX_VECTOR_LENGTH else NO_VECTOR


def _json(text: str) -> str:
    """Empty for a text that is no vector."""
    try:
        vector = read_vector(text)
    except ValueError:
        return ""
    is_long = len(vector) > MAX_LIST_VALUES
    return orjson.dumps(packed(vector) if is_long else list(map(float, split_numbers(text)))).decode()
