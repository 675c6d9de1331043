"""How a user's files are to be read. The command line imports this for --help, so it stays light."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DateOrder = Literal["dmy", "mdy"]
FeatureKinds = Mapping[str, Literal["categorical", "numeric"]]


@dataclass(frozen=True)
class ReadOptions:
    column: Mapping[str, str] = field(default_factory=dict)  # our name -> the file's name
    columns: tuple[str, ...] = ()  # the names, in order, of an events file with no header
    item_columns: tuple[str, ...] = ()  # the same for an items file
    timezone: str = "UTC"
    where: str | None = None
    label: str | None = None
    positive_actions: tuple[str, ...] = ()  # for training; reading keeps every action
    skip_bad_rows: bool = False
    delimiter: str | None = None
    encoding: str = "utf-8"
    date_order: DateOrder | None = None
    time_format: str | None = None
