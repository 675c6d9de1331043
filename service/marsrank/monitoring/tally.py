"""Arrays of counts that several workers add to and any of them can sum.

prometheus-client takes one value at a time. λ, α and drift are binned many requests at once, so they use this.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from marsrank.arrays import Floats
from marsrank.files import replacing


class Tally:
    """Each process writes a mapped file of its own, so there is no lock, and a killed worker's counts remain."""

    def __init__(self, folder: Path, name: str, shape: tuple[int, ...]) -> None:
        self._name, self._path = name, folder / f"{name}.{os.getpid()}"
        self.own: Floats = np.zeros(shape)
        self.reopen()

    def reopen(self) -> None:
        """Writes the file if it is missing, from the counts so far."""
        if not self._path.exists():
            # Written out in full: a hole in a mapped file would kill the process once the disk is full.
            with replacing(self._path) as partial:
                partial.write_bytes(self.own.tobytes())
        self.own = np.asarray(np.memmap(self._path, np.float64, "r+", shape=self.own.shape))

    @property
    def is_lost(self) -> bool:
        return not self._path.exists()

    def of_each_worker(self) -> Iterator[Floats]:
        yield self.own
        for path in self._path.parent.glob(f"{self._name}.*"):
            if path != self._path:
                with suppress(FileNotFoundError):
                    yield np.fromfile(path).reshape(self.own.shape)

    def total(self) -> Floats:
        return sum(self.of_each_worker(), np.zeros(self.own.shape))
