"""Rows that `open_log` reads in a second of CPU time, for each format of one generated log."""

import time
from pathlib import Path

import duckdb

from loadtest.bench.measuring import print_table
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log

ROWS = 500_000
SPELLED = "strftime(make_timestamp(seconds * 1000000), '{}')"
LOGS = {
    "Parquet": ("seconds", "FORMAT parquet"),
    "CSV with unix times": ("seconds", "FORMAT csv"),
    "CSV with ISO 8601 times": (SPELLED.format("%Y-%m-%dT%H:%M:%SZ"), "FORMAT csv"),
    "CSV with every cell quoted": ("seconds", "FORMAT csv, FORCE_QUOTE *"),
    "JSON Lines": ("seconds", "FORMAT json"),
    "CSV with times like `15/03/2024 10:30:00`": (SPELLED.format("%d/%m/%Y %H:%M:%S"), "FORMAT csv"),
}


def main(folder: Path) -> None:
    rates, path = [], folder / "log"
    for name, (timestamp, layout) in LOGS.items():
        with duckdb.connect() as db:
            db.execute(
                f"""COPY (SELECT printf('u%07d', hash(n) % 50000) AS user_id,
                    printf('i%07d', hash(n + 1) % 9000) AS item_id, {timestamp} AS timestamp, 'view' AS action
                FROM (SELECT n, 1700000000 + 7 * n AS seconds FROM range({ROWS}) AS numbers(n))) TO ? ({layout})""",
                [str(path)],
            )
        start = time.process_time()
        with open_log(path, None, ReadOptions()) as log:
            rates.append([name, log.summary.kept / (time.process_time() - start)])
    print_table(["log", "rows a second"], rates)
