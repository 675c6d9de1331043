"""Reads a user's events and items into a scratch database."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from marsrank.errors import MarsrankError
from marsrank.logs.events import read_events
from marsrank.logs.files import list_files
from marsrank.logs.items import read_items
from marsrank.logs.names import listed, loose, standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.sql import Database, connect
from marsrank.logs.summary import Summary, counted, shown


@dataclass(frozen=True)
class Log:
    """`db` holds the valid rows, unsorted and with their duplicates:

    events(user_id, item_id, timestamp_ms, action, label, request_id, "f:<name>" for each declared feature)
    items(item_id, attributes), one row an item; the attributes are a JSON object of texts
    """

    db: Database
    summary: Summary


@contextmanager
def open_log(
    events: Path, items: Path | None, options: ReadOptions, features: FeatureKinds = MappingProxyType({})
) -> Iterator[Log]:
    # The items file may lie in the events' folder, and the other way round.
    event_files = list_files(events, without=items)
    item_files = list_files(items, without=events) if items else []
    with tempfile.TemporaryDirectory(prefix="marsrank-") as folder, connect(Path(folder)) as db:
        summary = read_events(db, Path(folder), event_files, options, features)
        _refuse_unusable(events, "events", summary, options)
        of_items = read_items(db, Path(folder), item_files, options, features)
        if items:
            _refuse_unusable(items, "items", of_items, options)
        _refuse_absent_columns([summary, of_items], options, features)
        summary.items = of_items if items else None
        yield Log(db, summary)


def _refuse_unusable(path: Path, what: str, summary: Summary, options: ReadOptions) -> None:
    if summary.bad and not options.skip_bad_rows:
        raise MarsrankError(
            f"{summary.first_bad[0]} ({counted(summary.bad, 'bad row')} in all: `marsrank validate` lists them"
            ", --skip-bad-rows goes on without them)"
        )
    if not summary.kept:
        first = f". The first bad row is {summary.first_bad[0]}" if summary.first_bad else ""
        raise MarsrankError(f"{path}: no {what} are left after reading {summary.own_line()}{first}")


def _refuse_absent_columns(summaries: list[Summary], options: ReadOptions, features: FeatureKinds) -> None:
    ours = {name for summary in summaries for name in summary.columns}
    theirs = list(dict.fromkeys(name for summary in summaries for name in summary.columns.values()))
    for name, source in options.column.items():
        if loose(source) not in map(loose, theirs):
            raise MarsrankError(f"--column {name}: no file has a column {shown(source)}, only {listed(theirs)}")
    for name in features:
        if standard(name) not in ours:
            raise MarsrankError(
                f"the declared feature {shown(name)} is in neither the events nor the items, which have"
                f" {listed(theirs)}; map a name with --column {name}=NAME"
            )
