"""Writes the journal on a thread of its own. When that cannot keep up, records are dropped and counted."""

import asyncio
import fcntl
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from marsrank.errors import MarsrankError
from marsrank.events import now_ms
from marsrank.journal.erasure import Eraser
from marsrank.journal.format import HEADER, SUFFIX, GapRecord, Record, frame, journal_files

# A record that waits keeps its batch's arrays in memory.
WRITE_EVERY_S = 0.01
# The most candidates and events that may wait for a slow disk, which bounds the memory. Each record adds 50.
MOST_WAITING = 500_000
RECORD_WEIGHT = 50
BODY_BYTES_A_UNIT = 16
FILES_IN_LIMIT = 32

log = logging.getLogger("marsrank")


def make_journal_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise MarsrankError(f"cannot make the journal folder {folder}: {error.strerror}") from None


class Journal:
    """Belongs to the event loop on which it is made. Its owner also runs `eraser.follow`."""

    def __init__(self, folder: Path, max_mb: float, on_dropped: Callable[[int], None]) -> None:
        make_journal_folder(folder)
        self.eraser = Eraser(folder)
        self._loop = asyncio.get_running_loop()
        self._folder, self._max_bytes, self._on_dropped = folder, int(max_mb * 2**20), on_dropped
        self._waiting: deque[tuple[int, Callable[..., Record] | None, tuple[Any, ...]]] = deque()
        self._path: Path | None = None
        self._size = self._added = self._taken = 0
        self._failing = self._closing = self._has_dropped = False
        self._gap: GapRecord | None = None  # what was dropped since the last write
        self._gap_lock = threading.Lock()
        self._wake = threading.Event()
        self._flushes: deque[Future[None]] = deque()
        self._thread = threading.Thread(target=self._keep_writing, name="journal", daemon=True)
        self._thread.start()

    def add(self, entries: int, build: Callable[..., Record], *arguments: Any) -> None:
        """`build` is called with the arguments later, on the journal's thread."""
        if self._added - self._taken < MOST_WAITING:
            self._added += entries + RECORD_WEIGHT
            self._waiting.append((self._added, build, arguments))
        else:
            self._has_dropped = True
            self._widen_gap(GapRecord(now_ms(), now_ms(), 1))
            self._on_dropped(1)

    def count_body(self, size: int) -> None:
        """A record keeps its request in memory while it waits, and features can make that far larger than its ids."""
        if self._added > self._taken and self._added - self._taken < MOST_WAITING:
            self._added += size // BODY_BYTES_A_UNIT
            self._waiting.append((self._added, None, ()))

    async def flush(self) -> bool:
        """Waits until all that was added is in a file. False if a record has been dropped since the last call."""
        written: Future[None] = Future()
        self._flushes.append(written)
        self._wake.set()
        await asyncio.shield(asyncio.wrap_future(written))
        has_dropped, self._has_dropped = self._has_dropped, False
        return not has_dropped

    async def close(self) -> None:
        self._closing = True
        self._wake.set()
        await asyncio.to_thread(self._thread.join)
        await asyncio.to_thread(self.eraser.close)

    def _keep_writing(self) -> None:
        is_last = False
        while not is_last:
            self._wake.wait(WRITE_EVERY_S)
            self._wake.clear()
            is_last, flushes = self._closing, len(self._flushes)
            self._drain()
            for _ in range(flushes):
                self._flushes.popleft().set_result(None)

    def _drain(self) -> None:
        while self._waiting:
            frames, size = [], 0
            while self._waiting and size < min(self._max_bytes / FILES_IN_LIMIT, 2**20):
                self._taken, build, arguments = self._waiting.popleft()
                try:
                    frames.append(frame(build(*arguments)) if build else b"")
                    size += len(frames[-1])
                except Exception as error:  # one bad record must not end the thread
                    self._drop(1, error)
            if not size:
                continue
            with self._gap_lock:
                gap, self._gap = self._gap, None
            try:
                self._write(b"".join([frame(gap), *frames] if gap else frames))
                self._failing = False
            except (OSError, MarsrankError) as error:
                # The file may now end in part of a record, so nothing more goes into it.
                self._path = None
                if gap:
                    self._widen_gap(gap)
                self._drop(sum(map(bool, frames)), error)

    def _drop(self, records: int, error: Exception) -> None:
        if not self._failing:
            log.error("the journal drops records: %s", error)
        self._failing = self._has_dropped = True
        self._widen_gap(GapRecord(now_ms(), now_ms(), records))
        self._loop.call_soon_threadsafe(self._on_dropped, records)

    def _widen_gap(self, gap: GapRecord) -> None:
        with self._gap_lock:
            if old := self._gap:
                since_ms, until_ms = min(old.since_ms, gap.since_ms), max(old.until_ms, gap.until_ms)
                gap = GapRecord(since_ms, until_ms, old.dropped + gap.dropped)
            self._gap = gap

    def _write(self, frames: bytes) -> None:
        if self._path and self._size <= self._max_bytes / FILES_IN_LIMIT and self._append(self._path, frames):
            return
        cleaned_ms = 0 if self._folder.is_dir() else now_ms()  # a cleaner may have removed it
        make_journal_folder(self._folder)
        if removed_until_ms := max(cleaned_ms, self._make_room()):
            frames = frame(GapRecord(0, removed_until_ms)) + frames
        self._path = self._folder / f"{time.time_ns()}-{os.getpid()}{SUFFIX}"
        with self._path.open("xb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            self._size = file.write(HEADER + frames)

    def _append(self, path: Path, frames: bytes) -> bool:
        """False if the file is gone, or if a deleted user is being erased from it."""
        with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                self._size = file.seek(0, os.SEEK_END) + file.write(frames)
                return True
        return False

    def _make_room(self) -> int:
        """Deletes the oldest files, of any worker, and what a full disk left empty. Returns the time of the newest
        record that went, or 0."""
        kept, until_ms = 2 * self._max_bytes / FILES_IN_LIMIT, 0
        for path in reversed(journal_files(self._folder)):
            with suppress(FileNotFoundError):
                status = path.stat()
                kept += status.st_size
                if kept > self._max_bytes or (self._failing and not status.st_size):
                    path.unlink()
                    until_ms = max(until_ms, status.st_mtime_ns // 1_000_000 if status.st_size else 0)
        return until_ms
