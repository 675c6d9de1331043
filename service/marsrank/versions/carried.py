"""A version that travels with the ranker that opened it, to a process that may not see its folder."""

import mmap
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from marsrank.errors import MarsrankError
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.ranker import CoreRanker
from marsrank.versions.copies import private_copy
from marsrank.versions.loading import load_ranker


@dataclass(frozen=True)
class CarriedVersion:
    folder: Path  # where it was read
    files: dict[str, bytes | mmap.mmap]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The files are maps of a copy, so they take no memory and outlast any change to the folder."""
        with private_copy(folder) as copy:
            return cls(folder, {path.name: _mapped(path) for path in copy.iterdir()})

    def ranker(self, catalog: Catalog, dense_from: int | None) -> CoreRanker:
        with tempfile.TemporaryDirectory(prefix="marsrank-") as scratch:
            copy = Path(scratch, self.folder.name)
            try:
                copy.mkdir()
                for name, content in self.files.items():
                    (copy / name).write_bytes(content)
                return load_ranker(copy, catalog, dense_from)
            except (MarsrankError, OSError) as error:
                raise MarsrankError(str(error).replace(str(copy), str(self.folder))) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, {name: content[:] for name, content in self.files.items()})


def _mapped(path: Path) -> bytes | mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
