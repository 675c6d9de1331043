"""The account of a read: every row is kept, filtered, empty or bad."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

BAD_ROWS_SHOWN = 10


def shown(value: str, limit: int = 80) -> str:
    """A user's text, fit for a one-line message."""
    return repr(value[:limit] + "..." if len(value) > limit else value)


def listed(names: Iterable[str]) -> str:
    return shown(", ".join(names), 300)


def pasteable(argument: str) -> str:
    """An argument quoted for a shell. SQL is full of single quotes, so double ones read better where they are safe."""
    return shlex.quote(argument) if set(argument) & set('"$`\\!') else f'"{argument}"'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


@dataclass(frozen=True)
class Fault:
    subject: str  # a column, an option or "the row"
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.subject} {self.cause}"


@dataclass(frozen=True)
class BadRow:
    file: str
    line: int
    fault: Fault
    value: str | None = None
    unit: str = "line"  # Parquet files and tables have rows

    def __str__(self) -> str:
        value = f" {shown(self.value)}" if self.value else ""
        fix = f"; {self.fault.fix}" if self.fault.fix else ""
        return f"{self.file}, {self.unit} {self.line}: {self.fault.subject}{value} {self.fault.cause}{fix}"


@dataclass
class Summary:
    files: list[str] = field(default_factory=list)
    read: int = 0
    kept: int = 0
    rejections: int = 0  # among those kept
    filtered: int = 0
    deleted: int = 0
    empty: int = 0
    bad_by_cause: Counter[str] = field(default_factory=Counter)
    first_bad: list[BadRow] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # our name -> the file's name, for every column
    items: "Summary | None" = None  # the items file has an account of its own
    value_passed_over: str = ""  # why a column `value` was not read as what events earned
    matches: str = ""  # how many of the log's items the items file has
    warnings: list[str] = field(default_factory=list)  # what was read, but perhaps not as the user means it

    @property
    def bad(self) -> int:
        return self.bad_by_cause.total()

    def add_bad(self, fault: Fault, count: int) -> None:
        self.bad_by_cause += Counter({str(fault): count})

    def add(self, other: "Summary") -> None:
        self.files += other.files
        self.read += other.read
        self.bad_by_cause += other.bad_by_cause
        self.first_bad += other.first_bad

    def own_line(self) -> str:
        source = Path(self.files[0]).name if len(self.files) == 1 else counted(len(self.files), "file")
        dropped = {
            "filtered by --where": self.filtered,
            "of deleted users": self.deleted,
            "empty": self.empty,
            "bad": self.bad,
        }
        kept = f"{self.kept:,} kept" + f" ({counted(self.rejections, 'rejection')})" * bool(self.rejections)
        counts = [kept, *(f"{count:,} {name}" for name, count in dropped.items() if count)]
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in self.bad_by_cause.most_common(3))
        line = f"{counted(self.read, 'row')} of {source}: {', '.join(counts)}"
        return f"{line} ({causes}{', ...' * (len(self.bad_by_cause) > 3)})" if causes else line

    def __str__(self) -> str:
        items = f"; and {self.items.own_line()}" if self.items else ""
        return f"Read {self.own_line()}{items}{self.matches and '. '}{self.matches}"
