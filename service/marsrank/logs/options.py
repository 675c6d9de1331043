"""How a user's files are to be read. The command line imports this for --help, so it stays light."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from marsrank.errors import MarsrankError
from marsrank.events import NEGATIVE_ACTIONS, action_names

DateOrder = Literal["dmy", "mdy"]
FeatureKinds = Mapping[str, Literal["categorical", "numeric", "text", "vector"]]
# The path of a file or a folder, "-" for standard input, or a pandas, Polars or Arrow table.
LogInput = Any


@dataclass(frozen=True)
class ReadOptions:
    column: Mapping[str, str] = field(default_factory=dict)  # our name -> the file's name, for events and items
    item_column: Mapping[str, str] = field(default_factory=dict)  # the same for the items alone
    columns: tuple[str, ...] = ()  # the names, in order, of an events file with no header
    item_columns: tuple[str, ...] = ()  # the same for an items file
    select: str | None = None
    items_select: str | None = None
    timezone: str = "UTC"
    where: str | None = None
    label: str | None = None
    positive_actions: tuple[str, ...] = ()  # for training; reading keeps every action
    negative_actions: str | Collection[str] = NEGATIVE_ACTIONS
    deletions: Path | str | None = None  # a file of `marsrank save-deletions`
    skip_bad_rows: bool = False
    trust_ids: bool = False
    delimiter: str | None = None
    encoding: str = "utf-8"
    date_order: DateOrder | None = None
    time_format: str | None = None

    def rejecting_actions(self) -> frozenset[str]:
        """The negative actions. An action that is to be predicted drops out of the default ones."""
        negative, positive = action_names(self.negative_actions), action_names(self.positive_actions)
        if negative & positive and negative != action_names(NEGATIVE_ACTIONS):
            raise MarsrankError(f"--positive-actions and --negative-actions both name {min(negative & positive)!r}")
        return negative - positive
