"""Large generated logs, with ids of 8 characters and a long tail of users and items."""

import time
from pathlib import Path

import duckdb

SPAN_S = 30_000_000
CATEGORIES = 500
USERS_OF_A_LENGTH = 1000
LOT = "CREATE MACRO lot(n, salt) AS hash(n * 7 + salt) / 2 ** 64"


def write_events(path: Path, events: int, users: int, items: int, lengths: tuple[int, ...] = ()) -> Path:
    """Every item has an event. For each of `lengths`, the users `h<length>-<n>` have that many, in the last 60 days."""
    now = int(time.time())
    query = f"""SELECT printf('u%07d', floor(lot(n, 0) ** 2 * {users})::INT) AS user_id,
            printf('i%07d', if(n < {items}, n, floor(lot(n, 1) ** 3 * {items})::INT)) AS item_id,
            {now} - (({events} - n) * {SPAN_S} // {events}) AS timestamp
        FROM range({events}) AS numbers(n)"""
    for length in lengths:
        query += f""" UNION ALL SELECT printf('h{length}-%d', n // {length}),
                printf('i%07d', floor(lot(n, {length} + 2) ** 3 * {items})::INT),
                {now} - floor((n % {length} + lot(n, 4)) * 60 * 86400 / {length})::INT
            FROM range({length * USERS_OF_A_LENGTH}) AS numbers(n)"""
    return _write(path, query)


def write_tastes(path: Path, events: int, users: int, items: int) -> Path:
    """A log with something to learn. Two in three choices are of one of the user's three categories, which take turns
    by the month. In each category the bestsellers change slowly."""
    of_category = max(items // CATEGORIES, 1)
    query = f"""SELECT printf('u%07d', shopper) AS user_id, printf('i%07d', if(n < {items}, n,
            category + {CATEGORIES} * ((floor(lot(n, 1) ** 4 * {of_category})::INT + month // 2) % {of_category})
        )) AS item_id, {int(time.time())} - (({events} - n) * {SPAN_S} // {events}) AS timestamp
        FROM (SELECT n, floor(lot(n, 0) ** 2 * {users})::INT AS shopper, n * 12 // {events} AS month,
            floor({CATEGORIES} * if(lot(n, 2) < 2 / 3,
                lot(-1 - shopper, (month + floor(lot(n, 3) * 1.3)::INT) % 3), lot(n, 4)) ** 2)::INT AS category
            FROM range({events}) AS numbers(n))"""
    return _write(path, query)


def write_items(path: Path, items: int, described: bool = False) -> Path:
    """Described items have a price from 1 to 100, and a title of three words."""
    words = ", ".join(f"floor(lot(n, {salt}) ** 2 * 5000)::INT" for salt in range(3))
    more = f", 1 + n * 37 % 100 AS price, printf('w%d w%d w%d', {words}) AS title" if described else ""
    columns = f"printf('i%07d', n) AS item_id, 'c' || n % {CATEGORIES} AS category {more}"
    return _write(path, f"SELECT {columns} FROM range({items}) AS numbers(n)")


def _write(path: Path, query: str) -> Path:
    if not path.exists():
        with duckdb.connect() as db:
            db.execute(f"SET enable_progress_bar = false; {LOT}")
            db.execute(f"COPY ({query}) TO ?", [str(path)])
    return path
