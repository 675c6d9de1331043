"""Reads a user's events and items into a scratch database."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from marsrank.errors import MarsrankError
from marsrank.logs.checks import check_ids
from marsrank.logs.events import read_events
from marsrank.logs.files import STANDARD_INPUT
from marsrank.logs.inputs import Report, as_path, open_input
from marsrank.logs.items import read_items
from marsrank.logs.names import VALUE, Layout, loose, standard
from marsrank.logs.options import FeatureKinds, LogInput, ReadOptions
from marsrank.logs.source import Source
from marsrank.logs.sql import Database, connect
from marsrank.logs.summary import Summary, counted, listed, shown
from marsrank.logs.vectors import add_functions

Fill = Callable[[Database, list[Source], ReadOptions, FeatureKinds], Summary]


@dataclass(frozen=True)
class Log:
    """`db` holds the valid rows, unsorted and with their duplicates:

    events(user_id, item_id, timestamp_ms, action, label, request_id, position, value, "f:<name>" for each feature)
    items(item_id, listed, log_category, attributes), one row an item

    `label` is -1 for every rejection, also for one that the file gave by its action alone.

    `listed` is the JSON object that the items file gave, in which `null` removes an attribute. `log_category` came
    with the item's newest event, and only fills a gap. `attributes` is what the two make of an item that had nothing.
    """

    db: Database
    summary: Summary


@contextmanager
def open_log(
    events: LogInput, items: LogInput | None, options: ReadOptions, features: FeatureKinds = MappingProxyType({})
) -> Iterator[Log]:
    if as_path(events) == as_path(items) == STANDARD_INPUT:
        raise MarsrankError("only the events or the items can come from standard input, not both")
    with tempfile.TemporaryDirectory(prefix="marsrank-") as scratch, connect(Path(scratch)) as db:
        add_functions(db)
        with _progress() as report:

            def read(given: LogInput, other: LogInput, layout: Layout, fill: Fill, options: ReadOptions) -> Summary:
                folder = Path(scratch, layout.what)
                folder.mkdir()
                sources = open_input(db, folder, given, other, layout, report)
                report(f"Checking {sum(source.summary.read for source in sources):,} rows of {layout.what}")
                summary = fill(db, sources, options, features)
                _drop_copies(db, folder)
                _refuse_unusable(as_path(given) or f"the {layout.what} table", layout, summary, options)
                return summary

            summary = read(events, items, Layout.of_events(options), read_events, options)
            if items is None:
                read_items(db, [], options, features)
            else:
                of_items = _for_items(options, summary, features)
                summary.items = read(items, events, Layout.of_items(of_items), read_items, of_items)
            _refuse_absent_columns(summary, options, features)
            report("Checking the ids")
            check_ids(db, summary, options)
        for warning in dict.fromkeys(summary.warnings + (summary.items.warnings if summary.items else [])):
            logging.getLogger("marsrank").warning("Warning: %s", warning)
        yield Log(db, summary)


def _for_items(options: ReadOptions, events: Summary, features: FeatureKinds) -> ReadOptions:
    """`--column value=price` for the events must leave the items their `price`."""
    if VALUE not in events.columns or VALUE in map(standard, features):
        return options
    return replace(options, column={ours: theirs for ours, theirs in options.column.items() if standard(ours) != VALUE})


@contextmanager
def _progress() -> Iterator[Report]:
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)
        yield lambda step: progress.update(task, description=step)


def _drop_copies(db: Database, folder: Path) -> None:
    copies = db.execute(f"SELECT table_name FROM duckdb_tables WHERE table_name ^@ '{folder.name}_'").fetchall()
    for (table,) in copies:
        db.execute(f"DROP TABLE {table}")
    shutil.rmtree(folder)


def _refuse_unusable(name: Path | str, layout: Layout, summary: Summary, options: ReadOptions) -> None:
    if summary.bad and not options.skip_bad_rows:
        ways = "`marsrank validate` lists them" + (", --skip-bad-rows goes on without them" if summary.kept else "")
        raise MarsrankError(f"{summary.first_bad[0]} ({counted(summary.bad, 'bad row')} in all: {ways})")
    if not summary.kept:
        first = f". The first bad row is {summary.first_bad[0]}" if summary.first_bad else ""
        read = summary.own_line() if summary.files else "nothing"
        raise MarsrankError(f"{name}: no {layout.what} are left after reading {read}{first}")


def _refuse_absent_columns(summary: Summary, options: ReadOptions, features: FeatureKinds) -> None:
    of_items = summary.items.columns if summary.items else {}
    if not summary.items and (options.items_select or options.item_column):
        raise MarsrankError("--items-select and --item-column apply to the items file; give one with --items")
    theirs = list(dict.fromkeys([*summary.columns.values(), *of_items.values()]))
    for option, mapping, names in (
        ("--column", options.column, theirs),
        ("--item-column", options.item_column, list(of_items.values())),
    ):
        for name, source in mapping.items():
            if loose(source) not in map(loose, names):
                raise MarsrankError(f"{option} {name}: no file has a column {shown(source)}, only {listed(names)}")
    for name in features:
        if standard(name) not in summary.columns | of_items:
            raise MarsrankError(
                f"the declared feature {shown(name)} is in neither the events nor the items, which have"
                f" {listed(theirs)}; map a name with --column {name}=NAME"
            )
