"""Writes small files and reads them back."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from marsrank.errors import MarsrankError
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.logs.summary import Summary

HEADER = "user_id,item_id,timestamp"
T = 1_710_498_600  # 2024-03-15 10:30:00 UTC
T_MS = T * 1000


@dataclass
class Result:
    events: list[dict]
    items: dict[str, dict]
    summary: Summary

    def column(self, name):
        return [event[name] for event in self.events]

    @property
    def bad_lines(self):
        return [row.line for row in self.summary.first_bad]


@dataclass
class Reader:
    folder: Path

    def __call__(self, events, items=None, features=None, **options):
        paths = self._file("events.csv", events), self._file("items.csv", items)
        with open_log(*paths, ReadOptions(**options), features or {}) as log:
            rows = log.db.execute("FROM events ORDER BY ALL")
            names = [column[0] for column in rows.description]
            found = [dict(zip(names, row, strict=True)) for row in rows.fetchall()]
            listed = log.db.execute("SELECT item_id, attributes FROM items").fetchall()
            assert len(listed) == len(dict(listed))
            return Result(found, {item: json.loads(text) for item, text in listed}, log.summary)

    def error(self, *files, **options):
        with pytest.raises(MarsrankError) as caught:
            self(*files, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    def _file(self, name, content):
        if content is None or isinstance(content, Path):
            return content
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name
