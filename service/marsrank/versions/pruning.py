"""Removes the older versions of a folder that nothing names."""

import tempfile
from pathlib import Path

from marsrank.versions.pointer import Versions
from marsrank.versions.shelves import read_shelves


def prune(versions: Versions, keep: int) -> list[str]:
    """Keeps the newest versions, those that serve, the one that a rollback would take, and those of shelves' arms.
    Returns the names of the others."""
    # A version leaves its name at once and is deleted afterwards, so that nobody finds half of one.
    with tempfile.TemporaryDirectory(dir=versions.folder, prefix=".removed-") as removed, versions.editing() as pointer:
        names = versions.names()
        earlier = [name for name in pointer.previous if name in names and name != pointer.active]
        named = {*pointer.serving, *earlier[-1:], *read_shelves(versions.folder, names).versions}
        gone = [name for name in names[:-keep] if name not in named]
        for name in gone:
            (versions.folder / name).rename(Path(removed, name))
        pointer.previous = [name for name in pointer.previous if name in names and name not in gone]
    return gone
