"""Which of a file's columns is which of ours."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from marsrank.logs.options import ReadOptions
from marsrank.ranker.spelling import feature_name

STANDARD = ("user_id", "item_id", "timestamp", "action", "label", "request_id", "position", "category")
VALUE = "value"  # not among them, since a feature or an attribute may have this name
DELIMITERS = (",", "\t", ";", "|", "::")


def loose(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def standard(name: str) -> str:
    """`User ID` and `userId` are `user_id`. Any other name is a feature's."""
    return next((known for known in STANDARD if loose(known) == loose(name)), feature_name(name))


@dataclass(frozen=True)
class Layout:
    """What the events or the items must hold, and what the user said about their files."""

    what: str
    required: tuple[str, ...]
    mapping: Mapping[str, str]
    names: tuple[str, ...]  # of a file with no header
    select: str | None
    delimiters: Sequence[str]
    encoding: str
    column_option: str
    select_option: str

    @classmethod
    def of_events(cls, options: ReadOptions) -> "Layout":
        delimiters = [options.delimiter] if options.delimiter else DELIMITERS
        given = options.column, options.columns, options.select, delimiters, options.encoding
        return cls("events", STANDARD[:3], *given, "--column", "--select")

    @classmethod
    def of_items(cls, options: ReadOptions) -> "Layout":
        # The events' delimiter need not be that of the items.
        delimiters = [options.delimiter, *DELIMITERS] if options.delimiter else DELIMITERS
        mapping = {**options.column, **options.item_column}
        given = mapping, options.item_columns, options.items_select, delimiters, options.encoding
        return cls("items", ("item_id",), *given, "--item-column", "--items-select")

    def match(self, names: Sequence[str]) -> dict[str, list[int]]:
        """Our name -> the positions of the columns that answer to it."""
        mapped = {}
        for ours, theirs in self.mapping.items():
            exact = [at for at, name in enumerate(names) if name == theirs]
            if positions := exact or [at for at, name in enumerate(names) if loose(name) == loose(theirs)]:
                mapped[standard(ours)] = positions
        taken = {at for positions in mapped.values() for at in positions}
        others: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            if name.strip() and at not in taken:
                others.setdefault(standard(name), []).append(at)
        return others | mapped
