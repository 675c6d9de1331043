"""Named arrays of counts that every worker adds to, and that any worker can sum.

Each worker writes a mapped file of its own, so counting takes no lock, and a killed worker's counts remain. A file is
a series of records: a header, a name that is padded to a multiple of 8 bytes, and the numbers.
"""

import math
import mmap
import os
import struct
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from marsrank.arrays import Floats
from marsrank.files import locked, make_private_folder, replacing

_HEADER = struct.Struct("II")  # the bytes of the name, and how many numbers follow it
_WIDTH = 8  # of a number, and of a header
_FILES = "[!.]*.counts"


class TallyFile:
    """This worker's file, in the folder that all workers share."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / f"{uuid.uuid4().hex}.counts"
        self._starts: dict[bytes, int] = {}
        # A cleaner may remove temporary files at any time. An open file can still be read, so each is kept open.
        self._open: dict[Path, BinaryIO] = {}
        self._use(bytearray(_HEADER.size))  # an empty record, since an empty file cannot be mapped
        self.restore()

    def start_of(self, name: bytes, size: int) -> int:
        """Where an array starts in `numbers`. A new one is added as zeros, which replaces `numbers`."""
        if name not in self._starts:
            padded = name + b"\0" * (-len(name) % _WIDTH)
            self._append(_HEADER.pack(len(padded), size) + padded + bytes(size * _WIDTH))
            self._starts[name] = len(self.numbers) - size
        return self._starts[name]

    def of_each_worker(self) -> Iterator[dict[bytes, Floats]]:
        """The arrays by name, of dead workers too."""
        yield _arrays(self._content)
        for path in self._folder.glob(_FILES):
            if path != self._path:
                with suppress(FileNotFoundError), path.open("rb") as file:
                    yield _arrays(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def restore(self) -> bool:
        """Writes the files that are missing from the folder, and says whether there were any."""
        lost = [path for path, file in self._open.items() if not os.fstat(file.fileno()).st_nlink]
        is_unsaved = self._path in lost or self._path not in self._open
        if lost or is_unsaved:
            make_private_folder(self._folder)
            with locked(self._folder / "restoring.lock"):
                if is_unsaved:
                    self._save()
                # The file's owner may be dead. If it lives, it writes its own counts over this copy.
                for path in set(lost) - {self._path}:
                    if not path.exists():
                        self._open[path].seek(0)
                        _write(path, self._open[path].read())
                    self._open.pop(path).close()
        for path in set(self._folder.glob(_FILES)) - self._open.keys():
            self._open[path] = path.open("rb", buffering=0)
        return bool(lost)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _save(self) -> None:
        _write(self._path, bytes(self._content))
        file = self._path.open("a+b", buffering=0)
        self._use(mmap.mmap(file.fileno(), 0))
        self._close_own()
        self._open[self._path] = file

    def _append(self, record: bytes) -> None:
        # The zeros are written out: a hole in a mapped file would kill the process once the disk is full.
        with suppress(OSError):
            if (file := self._open.get(self._path)) and file.write(record) == len(record):
                self._use(mmap.mmap(file.fileno(), 0))
                return
        # A full disk must not fail a request. The counts stay in memory until `restore` can save them.
        self._close_own()
        self._use(bytearray(self._content) + record)

    def _close_own(self) -> None:
        if file := self._open.pop(self._path, None):
            file.close()

    def _use(self, content: mmap.mmap | bytearray) -> None:
        # Adding to one number is quicker through a memoryview than through an array.
        self._content, self.numbers = content, memoryview(content).cast("d")


class Tally:
    """One array of a TallyFile, with its shape."""

    def __init__(self, file: TallyFile, name: str, shape: tuple[int, ...]) -> None:
        self._file, self._name, self._shape = file, name.encode(), shape
        self._start = file.start_of(self._name, math.prod(shape))
        self._end = self._start + math.prod(shape)

    @property
    def own(self) -> Floats:
        """This worker's counts, to add to. Do not keep the array, since the file may be replaced."""
        return np.asarray(self._file.numbers[self._start : self._end]).reshape(self._shape)

    def of_each_worker(self) -> Iterator[Floats]:
        return (one[self._name].reshape(self._shape) for one in self._file.of_each_worker() if self._name in one)

    def total(self) -> Floats:
        return sum(self.of_each_worker(), np.zeros(self._shape))


def _arrays(content: mmap.mmap | bytearray) -> dict[bytes, Floats]:
    arrays: dict[bytes, Floats] = {}
    numbers, end = np.frombuffer(content, np.float64, len(content) // _WIDTH), 0
    while end < len(numbers):
        name_bytes, size = _HEADER.unpack_from(content, end * _WIDTH)
        name_at = end * _WIDTH + _HEADER.size
        start = (name_at + name_bytes) // _WIDTH
        if (end := start + size) <= len(numbers):  # or else the record is still being written
            arrays[bytes(content[name_at : name_at + name_bytes]).rstrip(b"\0")] = numbers[start:end]
    return arrays


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)
