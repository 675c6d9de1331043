"""Writes small files and reads them back."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pytest
import typer
from typer.testing import CliRunner

from marsrank.cli.validate import COMMANDS
from marsrank.errors import MarsrankError
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.logs.summary import Summary

HEADER = "user_id,item_id,timestamp"
T = 1_710_498_600  # 2024-03-15 10:30:00 UTC
T_MS = T * 1000


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def validate(*arguments):
    return run(COMMANDS["validate"], *arguments)


def parquet(path, query):
    path.parent.mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        db.sql(query).write_parquet(str(path))
    return path


def json_lines(*rows):
    return "\n".join(map(json.dumps, rows))


def suggested(message):
    """The options that a message suggests, as a shell would pass them on."""
    pairs = re.findall(r"""--(select|items-select|where) ("[^"]*"|(?:'[^']*'|"'")+)""", message)
    return {option.replace("-", "_"): shlex.split(value)[0] for option, value in pairs}


@dataclass
class Result:
    events: list[dict]
    items: dict[str, dict]
    item_sources: dict[str, tuple]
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
        inputs = self._file("events.csv", events), self._file("items.csv", items)
        with open_log(*inputs, ReadOptions(**options), features or {}) as log:
            rows = log.db.execute("FROM events ORDER BY ALL")
            names = [column[0] for column in rows.description]
            found = [dict(zip(names, row, strict=True)) for row in rows.fetchall()]
            listed = log.db.execute("SELECT item_id, attributes FROM items").fetchall()
            assert len(listed) == len(dict(listed))
            given = log.db.execute("SELECT item_id, listed::JSON, log_category FROM items").fetchall()
            sources = {item: (text and json.loads(text), category) for item, text, category in given}
            return Result(found, {item: json.loads(text) for item, text in listed}, sources, log.summary)

    def error(self, *files, **options):
        with pytest.raises(MarsrankError) as caught:
            self(*files, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    def _file(self, name, content):
        if not isinstance(content, str | bytes):
            return content
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name
