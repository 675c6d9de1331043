"""The scratch database, and the only ways in which a user's text enters its SQL."""

from pathlib import Path
from typing import Any

import duckdb

from marsrank.events import REJECTED
from marsrank.prices import FORMS, LONGEST

Database = duckdb.DuckDBPyConnection
# DuckDB starts a thread for each core, and each holds buffers that cannot spill, such as a part of a Parquet file.
BYTES_A_THREAD, MOST_THREADS = 500_000_000, 8


def connect(folder: Path) -> Database:
    db = duckdb.connect(
        ":memory:",  # what outgrows the limit spills to the folder
        config={
            "temp_directory": str(folder / "spill"),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        },
    )
    # DuckDB's own defaults know a container's quotas. A --select has a second database, hence half of the memory.
    defaults = "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit')) // 2"
    cores, most_bytes = db.execute(defaults).fetchall()[0]
    threads = max(1, min(cores, MOST_THREADS, most_bytes // BYTES_A_THREAD))
    db.execute(f"SET threads = {threads}; SET memory_limit = '{max(threads, 2) * BYTES_A_THREAD}B'")
    db.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
    return db


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def scalar(db: Database, query: str) -> Any:
    return db.execute(query).fetchall()[0][0]


def cause_of(error: duckdb.Error) -> str:
    """DuckDB's message without its class and the SQL that follows."""
    return str(error).partition("\n")[0].split("Error: ", 1)[-1]


def as_number(text: str) -> str:
    """SQL for a cell as a finite number, else NULL. It agrees with `number_or_none`."""
    priced = " ".join(
        f"""WHEN length({text}) <= {LONGEST} AND regexp_full_match({text}, {literal(form)})
            THEN TRY_CAST(replace(regexp_replace({text}, {literal(beside)}, '', 'g'), ',', '.') AS DOUBLE)"""
        for form, beside in FORMS
    )
    return f"""CASE WHEN isfinite(TRY_CAST({text} AS DOUBLE)) THEN TRY_CAST({text} AS DOUBLE)
        WHEN {text} IN ('true', 'True', 'TRUE') THEN 1 WHEN {text} IN ('false', 'False', 'FALSE') THEN 0 {priced} END"""


def as_flag(text: str) -> str:
    """SQL for a cell as 0 or 1, else NULL. DuckDB's booleans are true, t, yes and y, and their opposites."""
    return f"""CASE WHEN TRY_CAST({text} AS DOUBLE) IN (0, 1) THEN TRY_CAST({text} AS DOUBLE)::TINYINT
        ELSE TRY_CAST(trim({text}) AS BOOLEAN)::TINYINT END"""


def as_label(text: str) -> str:
    """SQL for a cell as -1, 0 or 1, else NULL."""
    number = f"TRY_CAST(replace({text}, '\N{MINUS SIGN}', '-') AS DOUBLE)"  # as some locales write it
    return f"CASE WHEN {number} = {REJECTED} THEN {REJECTED} ELSE {as_flag(text)} END"
