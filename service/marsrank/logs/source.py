"""One file as a table of text, whatever its format."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from marsrank.logs.summary import BadRow


@dataclass(frozen=True)
class Column:
    name: str
    text: str  # SQL for the cell as text, NULL if empty
    unfit_for_id: str = "false"  # SQL: the cell is a list, a fraction or the like


@dataclass
class Unscanned:
    """The rows that a scan did not yield."""

    empty: int = 0
    bad_by_cause: Counter[str] = field(default_factory=Counter)
    first_bad: list[BadRow] = field(default_factory=list)


class Source(ABC):
    path: Path
    columns: list[Column]
    relation: str  # SQL that `columns` select from; its `ordinality` counts the rows that it yields from 1
    is_empty: str  # SQL: the row holds nothing
    is_malformed = "false"  # SQL: the row is no record
    unit = "line"

    def unscanned(self, scanned: int) -> Unscanned:
        """To be called once, straight after the full scan that yielded `scanned` rows."""
        return Unscanned()

    @abstractmethod
    def lines(self, ordinals: Sequence[int]) -> list[int]:
        """Where in the user's file these rows, in rising order, stand."""
