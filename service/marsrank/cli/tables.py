"""Tables on the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marsrank.versions.card import TierMetrics


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def print_metrics(title: str, metrics: "Sequence[TierMetrics]") -> None:
    measures = ("GAUC", "AUC", "log loss")
    rows = [
        [row.tier, f"{row.positives:,}", *(figure(value) for side in (row.model, row.popularity) for _, value in side)]
        for row in metrics
    ]
    print_table(title, ["history", "positives", *measures, *(f"popularity\n{name}" for name in measures)], rows)
