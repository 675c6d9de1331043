"""A frozen split's later events and requests, in time order.

Its folder holds train.csv.gz, items.csv.gz, later.csv.gz and requests.jsonl.gz. If only some actions are predicted,
wanted.txt lists them.
"""

import csv
import gzip
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def rows_of(path: Path) -> list[Record]:
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def events_of(path: Path) -> list[Record]:
    return [row | {"timestamp": int(row["timestamp"])} for row in rows_of(path)]


def wanted_actions(folder: Path) -> list[str]:
    return path.read_text().strip().split(",") if (path := folder / "wanted.txt").exists() else []


def requests_of(folder: Path) -> list[Record]:
    with gzip.open(folder / "requests.jsonl.gz", "rt") as file:
        return list(map(json.loads, file))


def replay(folder: Path) -> Iterator[tuple[list[Record], Record]]:
    """Each request, after the events that came since the last one."""
    pending = deque(events_of(folder / "later.csv.gz"))
    for request in requests_of(folder):
        due = []
        while pending and pending[0]["timestamp"] < request["at"]:
            due.append(pending.popleft())
        yield due, request | {"items": [request["positive"], *request["uniform"], *request["popular"]]}
