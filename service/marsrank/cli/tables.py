"""Tables on the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from typer import echo

if TYPE_CHECKING:
    from marsrank.evaluation.tables import TextTable
    from marsrank.versions.quality import Quality


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(title, style="bold")
    if note:
        console.print(note, style="dim")
    console.print(table)


def print_tables(tables: "Iterable[TextTable]") -> None:
    for table in tables:
        print_table(table.title, table.header, table.rows, table.note)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def print_quality(quality: "Quality") -> None:
    from marsrank.evaluation.tables import quality_tables, warnings_of

    print_tables(quality_tables(quality))
    for verdict in quality.verdicts:
        echo(verdict.text)
    for warning in warnings_of(quality):
        echo(f"Warning: {warning}")
