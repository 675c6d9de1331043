"""Opens what the user gave, a path or a table, as sources. With --select, the one source is the query's result."""

import os
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import duckdb

from marsrank.errors import MarsrankError
from marsrank.logs.delimited import open_delimited
from marsrank.logs.files import STANDARD_INPUT, list_files, partitions, stage
from marsrank.logs.jsonlines import open_json
from marsrank.logs.names import Layout, loose
from marsrank.logs.options import LogInput
from marsrank.logs.query import run_query
from marsrank.logs.source import Source, SourceColumn, columns_of
from marsrank.logs.sql import Database, cause_of, connect, literal, scalar
from marsrank.logs.summary import Summary

LINES_SEARCHED = 50
Report = Callable[[str], None]


def as_path(given: LogInput) -> Path | None:
    return Path(given) if isinstance(given, str | os.PathLike) else None


def name_of(given: LogInput) -> str:
    if (path := as_path(given)) is None:
        return "a table"
    return "standard input" if path == STANDARD_INPUT else path.absolute().name


def open_input(
    db: Database, folder: Path, given: LogInput, other: LogInput, layout: Layout, report: Report
) -> list[Source]:
    """`other` is the items if `given` is the events, or the other way round: one may lie in the other's folder."""
    if not layout.select:
        return _open_all(db, folder, given, other, layout, report)
    # The query gets a database of its own, since a database cannot be given its access to files back.
    with connect(folder) as sandbox:
        sources = _open_all(sandbox, folder, given, other, layout, report)
        if not sources:
            return []
        report(f"Running {layout.select_option}")
        result = run_query(sandbox, folder, sources, layout.select, layout.select_option)
    source = _open_typed(db, f"the result of {layout.select_option}", f"read_parquet({literal(result)})", True)
    for each in sources:
        source.summary.add(Summary([], each.summary.bad, bad_by_cause=each.summary.bad_by_cause))
        source.summary.first_bad += each.summary.first_bad
    return [source]


def _open_all(
    db: Database, folder: Path, given: LogInput, other: LogInput, layout: Layout, report: Report
) -> list[Source]:
    if (path := as_path(given)) is None:
        return [_open_table(db, given, layout)]
    files, sources = list_files(path, as_path(other)), []
    for number, file in enumerate(files, 1):
        report(f"Reading {file.name} ({number:,} of {len(files):,})")
        staged = stage(file, folder / f"{layout.what}_{number}", layout.encoding)
        try:
            source = _open_file(db, str(file), staged, layout)
        except duckdb.Error as error:
            raise MarsrankError(f"{file}: cannot be read: {cause_of(error).replace(str(staged), file.name)}") from None
        if source:
            _add_partitions(source, file)
            sources.append(source)
    return sources


def _open_file(db: Database, name: str, staged: Path, layout: Layout) -> Source | None:
    """None for a file that holds nothing."""
    if staged.suffix == ".parquet":
        return _open_typed(db, name, f"read_parquet({literal(staged)}, hive_partitioning = false)", bool(layout.select))
    with staged.open(encoding="utf-8", newline="\n") as file:
        lines = [line.removesuffix("\n") for line in islice(file, LINES_SEARCHED)]
        start = "\n".join(lines).lstrip()
        if not start:
            if all(line.isspace() for line in file):
                return None
            raise MarsrankError(f"{name}: the first {LINES_SEARCHED} lines are empty; remove them")
    if re.match(r"\{ *\n", start):
        raise MarsrankError(f"{name}: is JSON, not JSON Lines; write one object a line, as `jq -c` does")
    if re.match(r'\{\s*["}]|\[\s*\{', start) or {".jsonl", ".ndjson"} & set(Path(name).suffixes):
        return open_json(db, name, staged, bool(re.match(r"\[\s*\{", start)), bool(layout.select))
    return open_delimited(db, name, staged, lines, layout)


def _open_table(db: Database, table: LogInput, layout: Layout) -> Source:
    try:
        # Left to itself, DuckDB would need pyarrow to read a Polars table.
        db.register("given", table.lazy().collect().__arrow_c_stream__() if hasattr(table, "lazy") else table)
        db.execute(f"CREATE TABLE {layout.what}_given AS FROM given; DROP VIEW given")
    except duckdb.Error as error:
        raise MarsrankError(
            f"the {layout.what} must be a path or a pandas, Polars or Arrow table, and this {type(table).__name__}"
            f" cannot be read as one: {cause_of(error)}"
        ) from None
    return _open_typed(db, f"the {layout.what} table", f"{layout.what}_given", bool(layout.select))


def _open_typed(db: Database, name: str, table: str, keep_empty: bool) -> Source:
    columns = columns_of([row[:2] for row in db.execute(f"DESCRIBE FROM {table}").fetchall()])
    cells = [column.cell for column in columns]
    relation = f"SELECT row_number() OVER () AS ordinality, * FROM {table} AS file({', '.join(cells)})"
    if not keep_empty:
        relation = f"FROM ({relation}) WHERE {' OR '.join(f'{cell} NOTNULL' for cell in cells)}"
    return Source(name, relation, columns, Summary([name], read=scalar(db, f"SELECT count(*) FROM {table}")))


def _add_partitions(source: Source, file: Path) -> None:
    """DuckDB's hive_partitioning would let any folder of the path, such as `label=test`, replace the file's column."""
    for name, value in partitions(file).items():
        if loose(name) not in [loose(column.name) for column in source.columns]:
            source.columns.append(SourceColumn(name, "VARCHAR", f"c{len(source.columns)}"))
            constant = f"nullif({literal(value)}, '') AS {source.columns[-1].cell}"
            source.relation = f"SELECT *, {constant} FROM ({source.relation})"
