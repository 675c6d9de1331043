"""Which of a file's columns is which of ours."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.logs.summary import shown

STANDARD = ("user_id", "item_id", "timestamp", "action", "label", "request_id", "category")


def folded(name: str) -> str:
    return name.strip().lower()


def loose(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def standard(name: str) -> str:
    """`User ID` and `userId` are `user_id`; other names only lose their case and padding."""
    return next((known for known in STANDARD if loose(known) == loose(name)), folded(name))


def listed(names: Sequence[str]) -> str:
    return shown(", ".join(names), 300)


@dataclass(frozen=True)
class Layout:
    """What one kind of file must hold, and what the user said about its names."""

    required: tuple[str, ...]
    mapping: Mapping[str, str]
    headerless: tuple[str, ...]
    headerless_option: str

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

    def missing(self, names: Sequence[str]) -> list[str]:
        found = self.match(names)
        return [name for name in self.required if name not in found]

    def missing_error(self, path: Path, names: Sequence[str], advice: str = "") -> MarsrankError:
        missing = self.missing(names)
        asked = {standard(ours): theirs for ours, theirs in self.mapping.items()}
        wanted = ", ".join(f"{name} (as {shown(asked[name])})" if name in asked else name for name in missing)
        return MarsrankError(
            f"{path}: no column {wanted} among {listed(names)}; map a name with --column {missing[0]}=NAME{advice}"
        )
