"""What the change log holds. Each write adds one list of these to an entry."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from marsrank.ranker.catalog.activity import NEW
from marsrank.ranker.catalog.fatigue import Lesson
from marsrank.store.backends.backend import Entry
from marsrank.store.log import body_of


class Run(Struct, array_like=True, gc=False):
    """Some rows of one user, in order: those that a write adds or removes, and the rows around them that it affects."""

    time_size: int
    times: bytes
    ids: bytes
    kinds: bytes  # OLD, NEW or GONE, for each row
    # Where the user also had a row's item in a row that is left out: its place, and the milliseconds between the two.
    repeats: tuple[tuple[int, int], ...] = ()
    places: bytes = b""  # for each row of skips, where it was shown


class Chosen(Struct, array_like=True, gc=False, tag=0):
    run: Run


class Skipped(Struct, array_like=True, gc=False, tag=1):
    run: Run


class Described(Struct, array_like=True, tag=2):
    ids: list[str]
    records: list[dict[str, Any]]
    only_gaps: bool = False


class ItemsDeleted(Struct, array_like=True, tag=3):
    ids: list[str]


class UserErased(Struct, array_like=True, tag=4):
    """The entries before this one may hold a deleted user's events, so a snapshot must take their place soon."""


class Marker(Struct, array_like=True, tag=5):
    """Changes nothing. Once a replica has confirmed it, that replica has all entries before it too."""

    name: str


class Clicked(Struct, array_like=True, gc=False, tag=6):
    """Some of a write's events were clicks in a reported list."""

    ids: list[str]


class Taught(Struct, array_like=True, gc=False, tag=7):
    lesson: Lesson


class ActionsUsed(Struct, array_like=True, gc=False, tag=8):
    """Those that are new to the user."""

    actions: list[str]


UserChange = Chosen | Skipped | Clicked | Taught | ActionsUsed
Change = UserChange | Described | ItemsDeleted | UserErased | Marker


def changes_in(entry: Entry) -> list[Change]:
    return [change for of_write in body_of(entry, list[list[Change]]) for change in of_write]


def count_new(changes: Iterable[Change], kind: type[Chosen | Skipped]) -> int:
    """How many events, or skips, they add."""
    new = 0
    for change in changes:
        if isinstance(change, kind):
            new += change.run.kinds.count(NEW)
    return new
