"""Large generated logs, with ids of 8 characters and a long tail of users and items."""

import time
from pathlib import Path

import duckdb


def write_log(folder: Path, events: int, users: int, items: int) -> tuple[Path, Path]:
    paths = folder / f"events-{events}-{items}.csv", folder / f"items-{items}.csv"
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false; CREATE MACRO lot(n, salt) AS hash(n * 7 + salt) / 2 ** 64")
        db.execute(
            f"""COPY (SELECT printf('u%07d', floor(lot(n, 0) ** 2 * {users})::INT) AS user_id,
                printf('i%07d', if(n < {items}, n, floor(lot(n, 1) ** 3 * {items})::INT)) AS item_id,
                {int(time.time())} - (({events} - n) * 30000000 // {events}) AS timestamp
            FROM range({events}) AS numbers(n)) TO ?""",
            [str(paths[0])],
        )
        listing = f"SELECT printf('i%07d', n) AS item_id, 'c' || n % 500 AS category FROM range({items}) AS numbers(n)"
        db.execute(f"COPY ({listing}) TO ?", [str(paths[1])])
    return paths
