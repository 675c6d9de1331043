"""JSON Lines, and JSON arrays of objects."""

from collections.abc import Iterator
from functools import partial
from itertools import count as numbers
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.logs.files import count
from marsrank.logs.names import standard
from marsrank.logs.source import Source, columns_of, lines_of
from marsrank.logs.sql import Database, literal, scalar
from marsrank.logs.summary import BAD_ROWS_SHOWN, BadRow, Fault, Summary

MOST_KEYS = 1000
NO_OBJECT = Fault("the row", "is not a JSON object", "write one whole object a line")


def open_json(db: Database, name: str, staged: Path, is_array: bool, for_query: bool) -> Source:
    """A query gets typed structs and lists. Otherwise cells stay JSON, which tells a `null` from an absent key."""
    table = staged.stem
    layout = "format = 'array'" if is_array else "format = 'newline_delimited', ignore_errors = true"
    db.execute(f"""CREATE TABLE {table} AS SELECT ordinality, json, (json ^@ '{{') IS TRUE AS is_object
        FROM read_json_objects({literal(staged)}, {layout}, hive_partitioning = false) WITH ORDINALITY""")
    objects = f"{table} WHERE is_object AND json::VARCHAR <> '{{}}'"
    # An optional key may first appear on the last line, so no sample will do.
    shapes = f"SELECT DISTINCT json_keys(json) AS keys FROM {objects}"
    keys = db.execute(f"SELECT DISTINCT unnest(keys) FROM ({shapes}) ORDER BY 1 LIMIT {MOST_KEYS + 1}").fetchall()
    if not 0 < len(keys) <= MOST_KEYS:
        raise MarsrankError(f"{name}: is not JSON Lines; write one object a line, with 1 to {MOST_KEYS} keys")
    if for_query:
        structure = scalar(db, f"SELECT json_group_structure(json) FROM {objects}")
        # A key that is always null, or has values of several types, is read as text.
        structure = structure.replace(':"NULL"', ':"VARCHAR"').replace(':"JSON"', ':"VARCHAR"')
        cells = f"SELECT ordinality, unnest(json_transform(json, {literal(structure)})) FROM {objects}"
        columns = columns_of([row[:2] for row in db.execute(f"DESCRIBE {cells}").fetchall()[1:]])
    else:
        pointers = [literal("/" + key.replace("~", "~0").replace("/", "~1")) for (key,) in keys]
        spellings: dict[str, dict[str, str]] = {}  # lines may spell one key in several ways
        for at, (key,) in enumerate(keys, 1):
            spellings.setdefault(standard(key), {})[key] = f"cells[{at}]"
        columns = columns_of([(next(iter(spelled)), "JSON") for spelled in spellings.values()])
        values = ", ".join(f"coalesce({', '.join(spelled.values())})" for spelled in spellings.values())
        cells = f"SELECT ordinality, {values} FROM (SELECT *, json -> [{', '.join(pointers)}] AS cells FROM {objects})"
    rows, bad = db.execute(f"SELECT count(*), count(*) FILTER (NOT is_object) FROM {table}").fetchall()[0]
    summary = Summary([name], read=rows if is_array else count(staged, b"\n"))
    relation = f"FROM ({cells}) AS file(ordinality, {', '.join(column.cell for column in columns)})"
    unit, lines = ("row", partial(numbers, 1)) if is_array else ("line", partial(_filled_lines, staged))
    source = Source(name, relation, columns, summary, unit, lines)
    summary.add_bad(NO_OBJECT, bad)
    first = db.execute(f"SELECT ordinality FROM {table} WHERE NOT is_object ORDER BY 1 LIMIT {BAD_ROWS_SHOWN}")
    for line in lines_of(source, [ordinality for (ordinality,) in first.fetchall()]):
        summary.first_bad.append(BadRow(name, line, NO_OBJECT, unit=unit))
    return source


def _filled_lines(staged: Path) -> Iterator[int]:
    with staged.open("rb") as file:
        yield from (line for line, text in enumerate(file, 1) if not text.isspace())
