"""Small logs, written by hand or drawn at random."""

import csv
import tempfile
from pathlib import Path

import numpy as np

from marsrank.evaluation.timeline import load_timeline
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log

START = 1_700_000_000


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def timeline_of(events, items=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        paths = write(Path(folder, "events.csv"), events), items and write(Path(folder, "items.csv"), items)
        with open_log(*paths, ReadOptions()) as log:
            return load_timeline(log.db, {}, with_user_ids=True, **options)


def row(user, item, second, **fields):
    return {"user_id": user, "item_id": item, "timestamp": START + second, **fields}


def ms(second):
    return (START + second) * 1000


def random_log(events, users, items, seconds, seed=0):
    random = np.random.default_rng(seed)
    drawn = random.integers(users, size=events), random.zipf(1.3, events) % items, random.integers(seconds, size=events)
    return [row(f"u{user}", f"i{item}", int(second)) for user, item, second in zip(*drawn, strict=True)]
