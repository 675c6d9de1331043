"""Writes a query's rows to a file that the user names, whole or not at all."""

from pathlib import Path

import duckdb

from marsrank.errors import MarsrankError
from marsrank.files import replacing
from marsrank.logs.sql import Database, cause_of

FORMATS = {".parquet": "parquet", ".jsonl": "json", ".csv": "csv", ".jsonl.gz": "json", ".csv.gz": "csv"}


def output_format(out: Path) -> str:
    for ending, kind in FORMATS.items():
        if out.name.lower().endswith(ending):
            return kind
    raise MarsrankError(f"--out {out}: the name must end in one of {', '.join(FORMATS)}")


def write_rows(db: Database, query: str, out: Path) -> int:
    """Returns the number of rows. Their order is the query's."""
    kind = output_format(out)
    if kind == "csv":
        refuse_formulas(db, query)
    compression = ", COMPRESSION gzip" if out.suffix.lower() == ".gz" else ""
    db.execute("SET preserve_insertion_order = true")
    try:
        with replacing(out) as partial:
            [(rows,)] = db.execute(f"COPY ({query}) TO ? (FORMAT {kind}{compression})", [str(partial)]).fetchall()
    except duckdb.IOException as error:
        raise MarsrankError(f"--out {out}: {cause_of(error)}") from None
    return int(rows)


def refuse_formulas(db: Database, query: str) -> None:
    """For a CSV. Escaping would change an id, and leaving it would let a spreadsheet run it."""
    cells = (
        f"SELECT unnest([*COLUMNS(*)]) AS cell FROM (SELECT COLUMNS(*)::VARCHAR FROM ({query})) "
        "UNION ALL SELECT unnest(?)"
    )
    risky = r"regexp_matches(cell, '^[=+\-@\t\r]') AND try_cast(cell AS DOUBLE) IS NULL"
    if found := db.execute(f"FROM ({cells}) WHERE {risky} LIMIT 1", [db.sql(query).columns]).fetchall():
        raise MarsrankError(f"a spreadsheet would run {found[0][0]!r} as a formula; export to .parquet or .jsonl")
