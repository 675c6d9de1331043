"""Loads sources into a table in which every row carries a verdict, and counts the good and the bad."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import duckdb

from marsrank.errors import MarsrankError
from marsrank.events import MAX_ID_LENGTH
from marsrank.logs.names import Layout, loose, standard
from marsrank.logs.source import Source, SourceColumn, lines_of
from marsrank.logs.sql import Database, as_number, cause_of, scalar
from marsrank.logs.summary import BAD_ROWS_SHOWN, BadRow, Fault, Summary, listed, shown

# A verdict is NULL for a good row, FILTERED, or the number that `CheckedRows.code` gave its Fault.
FILTERED = -1
BOOKKEEPING = {"file": "INTEGER", "ordinality": "BIGINT", "verdict": "SMALLINT", "bad_value": "VARCHAR"}
FILES_AT_ONCE = 100


@dataclass(frozen=True)
class Check:
    fails: str  # SQL
    outcome: Fault | int
    value: str = "NULL"  # SQL for the text to show


class SourceGroup:
    """Sources with the same columns, which one statement reads. `relation` has each cell, and beside it its text."""

    def __init__(self, db: Database, sources: dict[int, Source], layout: Layout) -> None:
        first = next(iter(sources.values()))
        self.name, self.columns, self._layout = first.name, first.columns, layout
        found = layout.match([column.name for column in self.columns])
        self.named = {name: [self.columns[at] for at in positions] for name, positions in found.items()}
        files = " UNION ALL ".join(f"SELECT {at} AS file, * FROM ({each.relation})" for at, each in sources.items())
        self.relation = f"(SELECT *, {', '.join(f'{c.text} AS {c.cell}_text' for c in self.columns)} FROM ({files}))"
        if missing := [name for name in layout.required if name not in found]:
            raise MarsrankError(self._missing_message(db, missing))

    def _missing_message(self, db: Database, missing: list[str]) -> str:
        layout = self._layout
        asked = {standard(ours): theirs for ours, theirs in layout.mapping.items()}
        wanted = ", ".join(f"{name} (as {shown(asked[name])})" if name in asked else name for name in missing)
        message = f"{self.name}: no column {wanted} among {listed(column.name for column in self.columns)}"
        message += f"; map a name with {layout.column_option} {missing[0]}=NAME"
        typed = [column for column in self.columns if column.type != "VARCHAR"]
        sample = f"(FROM {self.relation} LIMIT 1000)"
        starts = {c.name: scalar(db, f"SELECT max(left({c.cell}::VARCHAR, 1)) FROM {sample}") for c in typed}
        if nested := [name for name, start in starts.items() if start in ("{", "[")]:
            return (
                f"{message}, or reach the nested values in {listed(nested)} with {layout.select_option} and a query"
                " over `rows`: a.b is a field of the object a, and unnest(a) makes a row of each entry of the list a"
            )
        if not typed and not layout.names and any(column.name[:1].isdigit() for column in self.columns):
            message += f"; if the file has no header, name all its columns in order with {layout.column_option}s A,B,C"
        return f"{message}; if that is several columns, give --delimiter" if len(self.columns) == 1 else message

    def column(self, name: str) -> SourceColumn | None:
        found = self.named.get(standard(name), [])
        if len(found) > 1:
            twins = listed(column.name for column in found)
            raise MarsrankError(f"{self.name}: the columns {twins} all mean {name}; rename all but one")
        return found[0] if found else None

    def text(self, name: str) -> str:
        column = self.column(name)
        return f"{column.cell}_text" if column else "NULL::VARCHAR"

    def text_by_either_name(self, name: str) -> str | None:
        theirs = (f"{column.cell}_text" for column in self.columns if loose(column.name) == loose(name))
        return self.text(name) if self.column(name) else next(theirs, None)

    def id_checks(self, name: str, required: bool = True) -> list[Check]:
        if (column := self.column(name)) is None:
            return []
        text = self.text(name)
        unfit = Fault(name, "is not text or a whole number", f"derive it with {self._layout.select_option}")
        return [
            Check(f"{text} IS NULL" if required else "false", Fault(name, "is empty")),
            Check(f"{text} NOTNULL AND ({column.unfit_for_id})", unfit, text),
            Check(f"length({text}) > {MAX_ID_LENGTH}", Fault(name, f"is longer than {MAX_ID_LENGTH} characters"), text),
        ]

    def number_check(self, name: str) -> Check:
        text = self.text(name)
        fault = Fault(name, "is not a finite number", "write it like 1234.5, or leave the cell empty")
        return Check(f"{text} NOTNULL AND {as_number(text)} IS NULL", fault, text)


class CheckedRows:
    """A table of the rows of all sources. Each has a verdict until `keep_good` removes the bad ones."""

    def __init__(self, db: Database, name: str, columns: dict[str, str], sources: list[Source], layout: Layout) -> None:
        self._db, self._name, self._sources = db, name, sources
        self._faults: list[Fault] = []
        db.execute(f"CREATE TABLE {name} ({', '.join(f'{n} {kind}' for n, kind in (columns | BOOKKEEPING).items())})")
        # One statement reads many files, since planning it takes longer than reading a small one.
        alike = groupby(enumerate(sources), key=lambda each: (each[1].columns, each[0] // FILES_AT_ONCE))
        self.groups = [SourceGroup(db, dict(same), layout) for _, same in alike]

    def insert(self, group: SourceGroup, values: dict[str, str], checks: Sequence[Check], shared: str = "NULL") -> None:
        """The first check that fails gives a row's verdict. `shared` is SQL for more columns that the others use."""
        cases = " ".join(f"WHEN {self.code(check.outcome)} THEN {check.value}" for check in checks)
        verdict = " ".join(f"WHEN {check.fails} THEN {self.code(check.outcome)}" for check in checks)
        try:
            self._db.execute(f"""INSERT INTO {self._name} BY NAME
                SELECT {", ".join(f"{sql} AS {name}" for name, sql in values.items())}, file, ordinality, verdict,
                    CASE WHEN verdict >= 0 THEN CASE verdict {cases} END END AS bad_value
                FROM (SELECT *, CASE {verdict} END AS verdict FROM (SELECT *, {shared} FROM {group.relation}))""")
        except duckdb.Error as error:
            raise MarsrankError(f"{group.name}: cannot be read: {cause_of(error)}") from None

    def code(self, outcome: Fault | int) -> int:
        if isinstance(outcome, int):
            return outcome
        if outcome not in self._faults:
            self._faults.append(outcome)
        return self._faults.index(outcome)

    def bad_rows(self, condition: str) -> list[BadRow]:
        query = f"SELECT {', '.join(BOOKKEEPING)} FROM {self._name} WHERE {condition} ORDER BY 1, 2"
        located = []
        for file, found in groupby(self._db.execute(f"{query} LIMIT {BAD_ROWS_SHOWN}").fetchall(), lambda row: row[0]):
            source, rows = self._sources[file], list(found)
            for line, (*_, verdict, value) in zip(lines_of(source, [row[1] for row in rows]), rows, strict=True):
                located.append(BadRow(source.name, line, self._faults[verdict], value, source.unit))
        return located

    def give_up_column(self, name: str, faults: Sequence[Fault]) -> BadRow | None:
        """If some row has one of these faults, clears them and empties the column. Returns the first such row."""
        at_fault = f"verdict IN ({', '.join(str(self.code(fault)) for fault in faults)})"
        if not (found := self.bad_rows(at_fault)):
            return None
        self._db.execute(f"UPDATE {self._name} SET {name} = NULL, verdict = if({at_fault}, NULL, verdict)")
        return found[0]

    def keep_good(self) -> Summary:
        """Counts and removes all other rows, and then the bookkeeping."""
        summary = Summary(first_bad=self.bad_rows("verdict >= 0"))
        for source in self._sources:
            summary.add(source.summary)
        summary.first_bad = sorted(summary.first_bad, key=lambda row: (row.file, row.line))[:BAD_ROWS_SHOWN]
        summary.columns = {name: columns[0].name for group in self.groups for name, columns in group.named.items()}
        counts = dict(self._db.execute(f"SELECT verdict, count(*) FROM {self._name} GROUP BY 1").fetchall())
        summary.kept, summary.filtered = counts.pop(None, 0), counts.pop(FILTERED, 0)
        for code, count in sorted(counts.items()):
            summary.add_bad(self._faults[code], count)
        summary.empty = summary.read - summary.kept - summary.filtered - summary.bad
        self._db.execute(f"DELETE FROM {self._name} WHERE verdict NOTNULL")
        for name in BOOKKEEPING:
            self._db.execute(f"ALTER TABLE {self._name} DROP COLUMN {name}")
        return summary
