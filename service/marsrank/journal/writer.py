"""Writes the journal on a thread of its own. When that cannot keep up, records are dropped and counted."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from marsrank.errors import MarsrankError
from marsrank.journal.format import HEADER, SUFFIX, Record, frame, journal_files
from marsrank.monitoring.monitor import Monitor

WRITE_EVERY_S = 0.05
# In candidates and events, so that the memory behind a slow disk is bounded. A record itself counts as 50.
MOST_WAITING = 500_000
RECORD_WEIGHT = 50
FILES_IN_LIMIT = 32

log = logging.getLogger("marsrank")


class Journal:
    def __init__(self, folder: Path, max_mb: float, monitor: Monitor) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise MarsrankError(f"cannot make the journal folder {folder}: {error.strerror}") from None
        self._folder, self._max_bytes, self._monitor = folder, int(max_mb * 2**20), monitor
        self._waiting: deque[tuple[int, Callable[..., Record], tuple[Any, ...]]] = deque()
        self._path: Path | None = None
        self._size = self._added = self._taken = 0
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="journal", daemon=True)
        self._thread.start()

    def add(self, entries: int, build: Callable[..., Record], *arguments: Any) -> None:
        if self._added - self._taken < MOST_WAITING:
            self._added += entries + RECORD_WEIGHT
            self._waiting.append((self._added, build, arguments))
        else:
            self._monitor.count("journal_dropped")

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_writing(self) -> None:
        while not self._closing.wait(WRITE_EVERY_S):
            self._drain()
        self._drain()

    def _drain(self) -> None:
        while self._waiting:
            frames, size = [], 0
            while self._waiting and size < min(self._max_bytes / FILES_IN_LIMIT, 2**20):
                self._taken, build, arguments = self._waiting.popleft()
                frames.append(frame(build(*arguments)))
                size += len(frames[-1])
            try:
                self._append(b"".join(frames))
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.error("the journal drops records: %s", error)
                # The file may now end in part of a record, so nothing more goes into it.
                self._path, self._failing = None, True
                self._monitor.count("journal_dropped", len(frames))

    def _append(self, frames: bytes) -> None:
        if self._path is None or self._size > self._max_bytes / FILES_IN_LIMIT or not self._path.exists():
            self._make_room()
            self._path, self._size = self._folder / f"{time.time_ns()}-{os.getpid()}{SUFFIX}", 0
            frames = HEADER + frames
        with self._path.open("ab") as file:
            self._size += file.write(frames)

    def _make_room(self) -> None:
        """Deletes the oldest files, of any worker, and what a full disk left empty."""
        kept = 2 * self._max_bytes / FILES_IN_LIMIT
        for path in reversed(journal_files(self._folder)):
            with suppress(FileNotFoundError):
                size = path.stat().st_size
                kept += size
                if kept > self._max_bytes or (self._failing and not size):
                    path.unlink()
