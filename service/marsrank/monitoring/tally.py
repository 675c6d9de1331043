"""Counts that several workers add to and any of them can sum."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from marsrank.arrays import Floats


class Tally:
    """Each process writes a mapped file of its own, so there is no lock, and a killed worker's counts remain."""

    def __init__(self, folder: Path, name: str, shape: tuple[int, ...]) -> None:
        self._folder, self._name, self._shape = folder, name, shape
        path = folder / f"{name}.{os.getpid()}"
        if not path.exists():
            # Written out in full: a hole in a mapped file would kill the process once the disk is full.
            partial = folder / f".{path.name}"
            np.zeros(shape).tofile(partial)
            partial.rename(path)
        self.own: Floats = np.asarray(np.memmap(path, np.float64, "r+", shape=shape))
        self.cells: Any = self.own.reshape(-1).data  # for single increments, which numpy makes slow

    def of_each_worker(self) -> Iterator[Floats]:
        for path in self._folder.glob(f"{self._name}.*"):
            yield np.fromfile(path).reshape(self._shape)

    def total(self) -> Floats:
        return sum(self.of_each_worker(), np.zeros(self._shape))
