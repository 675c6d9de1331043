"""Loads files into a table in which every row carries a verdict, and gives the account of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import duckdb

from marsrank.errors import MarsrankError
from marsrank.events import MAX_ID_LENGTH
from marsrank.logs.files import stage
from marsrank.logs.formats import open_source
from marsrank.logs.names import Layout, listed, loose, standard
from marsrank.logs.source import Column, Source
from marsrank.logs.sql import Database, as_number, cause_of, scalar
from marsrank.logs.summary import BAD_ROWS_SHOWN, BadRow, Fault, Summary

# A verdict is NULL for a good row, one of these, or the position of a Fault.
EMPTY, FILTERED = -1, -2
BOOKKEEPING = {"file": "INTEGER", "ordinality": "BIGINT", "verdict": "SMALLINT", "bad_value": "VARCHAR"}


@dataclass(frozen=True)
class Check:
    fails: str  # SQL
    outcome: Fault | int
    value: str = "NULL"  # SQL for the text to show


class File:
    """A source under our column names."""

    def __init__(self, source: Source, layout: Layout) -> None:
        names = [column.name for column in source.columns]
        if layout.missing(names):
            raise layout.missing_error(source.path, names)
        self.source = source
        self.named = {name: [source.columns[at] for at in found] for name, found in layout.match(names).items()}

    def column(self, name: str) -> Column | None:
        found = self.named.get(standard(name), [])
        if len(found) > 1:
            twins = listed([column.name for column in found])
            raise MarsrankError(f"{self.source.path}: the columns {twins} all mean {name}; rename all but one")
        return found[0] if found else None

    def by_either_name(self, name: str) -> Column | None:
        theirs = (column for column in self.source.columns if loose(column.name) == loose(name))
        return self.column(name) or next(theirs, None)

    def text(self, name: str) -> str:
        column = self.column(name)
        return column.text if column else "NULL::VARCHAR"

    def shape_checks(self) -> list[Check]:
        not_a_record = Fault("the row", "is not a JSON object", "write one whole object a line")
        return [Check(self.source.is_empty, EMPTY), Check(self.source.is_malformed, not_a_record)]

    def id_checks(self, name: str, required: bool = True) -> list[Check]:
        if (column := self.column(name)) is None:
            return []
        text = column.text
        return [
            Check(f"{text} IS NULL" if required else "false", Fault(name, "is empty")),
            Check(f"{text} NOTNULL AND ({column.unfit_for_id})", Fault(name, "is not text or a whole number"), text),
            Check(f"length({text}) > {MAX_ID_LENGTH}", Fault(name, f"is longer than {MAX_ID_LENGTH} characters"), text),
        ]

    def number_check(self, name: str) -> Check:
        text = self.text(name)
        fault = Fault(name, "is not a finite number", "write it like 1234.5, or leave the cell empty")
        return Check(f"{text} NOTNULL AND {as_number(text)} IS NULL", fault, text)


@dataclass(frozen=True)
class Selection:
    """What to take from one file."""

    values: dict[str, str]  # column of the table -> SQL
    checks: list[Check]  # the first that fails gives the verdict
    shared: dict[str, str] = field(default_factory=dict)  # name -> SQL that several values use


class Rows:
    def __init__(self, db: Database, folder: Path, table: str, columns: dict[str, str]) -> None:
        self.db, self.table, self._folder = db, table, folder
        self.files: list[File] = []
        self._faults: list[Fault] = []
        self._summary = Summary()
        db.execute(f"CREATE TABLE {table} ({', '.join(f'{n} {kind}' for n, kind in (columns | BOOKKEEPING).items())})")

    def load(
        self, path: Path, layout: Layout, encoding: str, delimiters: Sequence[str], select: Callable[[File], Selection]
    ) -> None:
        self._summary.files.append(path)
        staged = stage(path, self._folder / f"{self.table}_{len(self._summary.files)}", encoding)
        try:
            if source := open_source(self.db, path, staged, layout, delimiters):
                file = File(source, layout)
                self._insert(file, select(file))
        except duckdb.Error as error:
            raise MarsrankError(f"{path}: cannot be read: {cause_of(error).replace(str(staged), path.name)}") from None

    def _insert(self, file: File, selection: Selection) -> None:
        values = "".join(f"{sql} AS {name}, " for name, sql in selection.values.items())
        shared = "".join(f"{sql} AS {name}, " for name, sql in selection.shared.items())
        shown = " ".join(f"WHEN {self._code(check.outcome)} THEN {check.value}" for check in selection.checks)
        scanned = scalar(
            self.db,
            f"""INSERT INTO {self.table} BY NAME
            SELECT {values} {len(self.files)} AS file, ordinality, verdict,
                CASE WHEN verdict >= 0 THEN CASE verdict {shown} END END AS bad_value
            FROM (SELECT *, {shared} {self.verdict(selection.checks)} AS verdict FROM {file.source.relation})""",
        )
        self.files.append(file)
        unscanned = file.source.unscanned(scanned)
        self._summary.empty += unscanned.empty
        self._summary.bad_by_cause += unscanned.bad_by_cause
        self._summary.first_bad += unscanned.first_bad
        self._summary.columns |= {name: columns[0].name for name, columns in file.named.items()}

    def verdict(self, checks: Sequence[Check]) -> str:
        return f"CASE {' '.join(f'WHEN {check.fails} THEN {self._code(check.outcome)}' for check in checks)} END"

    def _code(self, outcome: Fault | int) -> int:
        if isinstance(outcome, int):
            return outcome
        if outcome not in self._faults:
            self._faults.append(outcome)
        return self._faults.index(outcome)

    def bad_rows(self, query: str) -> list[BadRow]:
        """Locates the first rows of a query for (file, ordinality, verdict, value)."""
        first = self.db.execute(f"FROM ({query}) ORDER BY 1, 2 LIMIT {BAD_ROWS_SHOWN}").fetchall()
        located = []
        for file, group in groupby(first, key=lambda row: row[0]):
            source, rows = self.files[file].source, list(group)
            for line, (*_, verdict, value) in zip(source.lines([row[1] for row in rows]), rows, strict=True):
                located.append(BadRow(source.path, line, self._faults[verdict], value, source.unit))
        return located

    def keep_good(self) -> Summary:
        """Counts and removes all other rows, and then the bookkeeping."""
        summary = self._summary
        counts = dict(self.db.execute(f"SELECT verdict, count(*) FROM {self.table} GROUP BY 1").fetchall())
        summary.kept, summary.filtered = counts.pop(None, 0), counts.pop(FILTERED, 0)
        summary.empty += counts.pop(EMPTY, 0)
        for code, count in sorted(counts.items()):
            summary.bad_by_cause[str(self._faults[code])] += count
        summary.read = summary.kept + summary.filtered + summary.empty + summary.bad
        summary.first_bad += self.bad_rows(f"SELECT {', '.join(BOOKKEEPING)} FROM {self.table} WHERE verdict >= 0")
        summary.first_bad = sorted(summary.first_bad, key=lambda row: (row.file, row.line))[:BAD_ROWS_SHOWN]
        self.db.execute(f"DELETE FROM {self.table} WHERE verdict NOTNULL")
        for name in BOOKKEEPING:
            self.db.execute(f"ALTER TABLE {self.table} DROP COLUMN {name}")
        for staged in self._folder.glob(f"{self.table}_*"):
            staged.unlink()
        return summary
