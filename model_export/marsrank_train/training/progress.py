"""Says what a training run is doing, and how long it has left."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

Work = Literal["sequence", "replay", "heads", "measuring"]
# The cost of an example, or for measuring, of an event of the log. Only ratios matter: the run's pace gives the time.
COSTS: dict[Work, float] = {"sequence": 40, "replay": 300, "heads": 60, "measuring": 10}
LINE_EVERY_S = 60


class Progress:
    """Work is expected as if no fit stopped early, so a run often ends sooner than it first said."""

    def __init__(self, lines: Console | None = None) -> None:
        """`lines` gets a line now and then, for an output that cannot show a bar."""
        self._lines, self._title, self._done = lines, "Preparing", 0.0
        self._left = dict.fromkeys(COSTS, 0.0)
        self._started = self._advanced = self._printed = 0.0

    def expect(self, work: Work, count: float) -> None:
        """Sets how much of one kind of work is left."""
        self._left[work] = count * COSTS[work]

    def advance(self, title: str, work: Work, count: int) -> None:
        self._title, self._advanced = title, time.monotonic()
        if self._started:
            self._done += count * COSTS[work]
        else:  # the first step also compiles and warms up, and says little of the pace
            self._started = self._printed = self._advanced
        self._left[work] = max(0, self._left[work] - count * COSTS[work])
        if self._lines and self._advanced - self._printed >= LINE_EVERY_S:
            self._printed = self._advanced
            self._lines.print(f"{title}: {self._time_left()}", markup=False, highlight=False)

    def _time_left(self) -> str:
        if not self._done:
            return ""
        pace = (self._advanced - self._started) / self._done
        seconds = max(1, pace * sum(self._left.values()) - (time.monotonic() - self._advanced))
        return f"about {seconds / 60:.0f} min left" if seconds > 100 else f"about {math.ceil(seconds / 5) * 5} s left"

    def __rich__(self) -> Table:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(self._done + sum(self._left.values()) or None, self._done, width=20)
        row.add_row(bar, self._time_left(), self._title)
        return row


@contextmanager
def shown_progress(is_shown: bool) -> Iterator[Progress]:
    console = Console(stderr=True)
    if is_shown and console.is_terminal:
        with Live(progress := Progress(), console=console, transient=True):
            yield progress
    else:
        yield Progress(console if is_shown else None)
