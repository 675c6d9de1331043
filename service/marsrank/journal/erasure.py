"""Removes deleted users from the journal's files, wherever they were deleted."""

import asyncio
import errno
import fcntl
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from marsrank.deletions import Deletions, hash_user
from marsrank.errors import MarsrankError
from marsrank.files import locked, replacing
from marsrank.journal.format import (
    LENGTH_BYTES,
    SUFFIX,
    DeletedRecord,
    EventsRecord,
    GapRecord,
    MergedRecord,
    ScoredHead,
    ScoredRecord,
    frame,
    journal_files,
    read_bodies,
    read_header,
)

LOCK = ".erasure.lock"
SWEEP_EVERY_S = 5.0
# A new deletion means reading every file, so a long sweep is followed by a longer rest.
REST_FACTOR, LONGEST_REST_S = 20, 240.0
LAST_SWEEP_S = 5.0
# The thread lets go of the interpreter this often, so that requests do not wait for it.
RECORDS_A_TURN, PAUSE_S = 100, 0.001
# The store's time of a deletion is up to a second earlier than the deletion.
SLACK_MS = 1000
# After this long, a partial record at the end of a file is taken to be abandoned.
ABANDONED_AFTER_S = 60.0

log = logging.getLogger("marsrank")
_decode_start = msgspec.msgpack.Decoder(ScoredHead | EventsRecord | MergedRecord | DeletedRecord | GapRecord).decode
_decode_scored = msgspec.msgpack.Decoder(ScoredRecord).decode


class Eraser:
    """Reads each record once, and all of them again after a new deletion. One worker does it for the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._deleted: Deletions = {}
        self._clean_bytes: dict[Path, int] = {}
        self._has_news = False
        self._sweeping = threading.Lock()
        self._stop_at = float("inf")

    async def follow(self, deletions: Callable[[], Awaitable[Deletions]], on_failure: Callable[[], None]) -> None:
        """Runs until it is cancelled. `deletions` gives all that the store knows of."""
        while True:
            with suppress(OSError), locked(self._folder / LOCK, wait=False):
                lock = (self._folder / LOCK).stat()
                self._has_news = True  # another worker may have rewritten the files meanwhile
                while os.path.samestat(lock, (self._folder / LOCK).stat()):
                    await self._sweep_and_rest(deletions, on_failure)
            await asyncio.sleep(SWEEP_EVERY_S)

    def close(self) -> None:
        """Gives a deletion made just before the stop a moment to take effect. The next start does the rest."""
        self._stop_at = time.monotonic() + LAST_SWEEP_S
        with suppress(OSError, MarsrankError), locked(self._folder / LOCK, wait=False):
            self.sweep({})

    def sweep(self, deletions: Deletions) -> None:
        """Raises the first fault, after it has done what it can with the other files."""
        with self._sweeping:
            for number, (user_hash, until_ms) in enumerate(deletions.items()):
                self._note(user_hash, until_ms)
                self._pace(number)
            for partial in self._folder.rglob(f".*{SUFFIX}"):  # left by a sweep that was killed
                partial.unlink(missing_ok=True)
            faults = self._sweep_files()
            if self._has_news:  # the files told of deletions themselves
                faults = self._sweep_files()
        if faults:
            raise faults[0]

    async def _sweep_and_rest(
        self, deletions: Callable[[], Awaitable[Deletions]], on_failure: Callable[[], None]
    ) -> None:
        started, stored = time.monotonic(), {}
        with suppress(MarsrankError):  # the store's outage is reported elsewhere
            stored = dict(await deletions())
        try:
            await asyncio.to_thread(self.sweep, stored)
        except Exception as error:  # whatever it was, the next sweep must still run
            log.error("deleted users may still be in the journal: %s", error)
            on_failure()
        await rest_after(started)

    def _sweep_files(self) -> list[Exception]:
        before = {} if self._has_news else self._clean_bytes
        self._clean_bytes, self._has_news = {}, False
        faults: list[Exception] = []
        for path in reversed(journal_files(self._folder)):
            try:
                self._clean_bytes[path] = self._sweep_file(path, before.get(path, 0))
            except FileNotFoundError:
                pass  # rotated away
            except (OSError, MarsrankError) as error:
                faults.append(error)
        return faults

    def _sweep_file(self, path: Path, clean_bytes: int) -> int:
        """Returns how many bytes at the start of the file are known to be clean."""
        if path.stat().st_size == clean_bytes:
            return clean_bytes
        with path.open("rb") as file:
            header = read_header(file, path)
            clean_bytes, is_dirty = file.seek(max(clean_bytes, len(header))), False
            for whole, kept in self._filtered(file):
                clean_bytes += len(whole)
                is_dirty |= kept != whole
            status = os.fstat(file.fileno())
            is_cut_short = clean_bytes < status.st_size and time.time() - status.st_mtime > ABANDONED_AFTER_S
            if not (is_dirty or (is_cut_short and self._deleted)):
                return clean_bytes
            # A writer that meets this lock starts a new file.
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(len(header))
            return self._rewrite(path, header, file)

    def _rewrite(self, path: Path, header: bytes, file: BinaryIO) -> int:
        try:
            with replacing(path) as partial:
                with partial.open("wb") as out:
                    size = out.write(header) + sum(out.write(kept) for _, kept in self._filtered(file))
                written_ns = os.fstat(file.fileno()).st_mtime_ns  # rotation takes it for the time of the last record
                os.utime(partial, ns=(written_ns, written_ns))
            return size
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            log.warning("%s holds a deleted user and there is no room to rewrite it, so all of it goes", path)
            path.unlink()
            return 0

    def _filtered(self, file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
        """Each frame, and what may stay of it."""
        for number, body in enumerate(read_bodies(file)):
            self._pace(number)
            whole = len(body).to_bytes(LENGTH_BYTES) + body
            try:
                yield whole, self._kept(body, whole)
            except msgspec.DecodeError:  # nobody can tell whose it is
                yield whole, b"" if self._deleted else whole

    def _kept(self, body: bytes, whole: bytes) -> bytes:
        record = _decode_start(body)
        if isinstance(record, DeletedRecord):
            self._note(record.user_hash, record.at_ms - SLACK_MS)
        elif not self._deleted or isinstance(record, GapRecord):
            pass
        elif isinstance(record, EventsRecord):
            until = {user_id: self._until_ms(user_id) for user_id in {event.user_id for event in record.events}}
            events = [
                event
                for event in record.events
                if not is_deleted(until[event.user_id], record.arrived_ms or event.time_ms, event.time_ms)
            ]
            if len(events) < len(record.events):
                return frame(msgspec.structs.replace(record, events=events)) if events else b""
        elif isinstance(record, MergedRecord):
            if is_deleted(max(map(self._until_ms, (record.user_id, record.from_id))), record.arrived_ms):
                return b""
        elif record.user_id is not None and (until_ms := self._until_ms(record.user_id)):
            scored = _decode_scored(body)
            times_ms = [event[0] for event in (*scored.history, *scored.skipped)]
            if is_deleted(until_ms, scored.arrived_ms or scored.t_now_ms, *times_ms):
                return b""
        return whole

    def _until_ms(self, user_id: str) -> int:
        return self._deleted.get(hash_user(user_id), 0)

    def _note(self, user_hash: bytes, until_ms: int) -> None:
        if until_ms > self._deleted.get(user_hash, 0):
            self._deleted[user_hash], self._has_news = until_ms, True

    def _pace(self, number: int) -> None:
        if number % RECORDS_A_TURN == RECORDS_A_TURN - 1:
            if time.monotonic() > self._stop_at:
                raise InterruptedError("the service is stopping")
            time.sleep(PAUSE_S)


async def rest_after(started: float) -> None:
    """Waits for the next sweep, after one that began at this time."""
    await asyncio.sleep(min(max(SWEEP_EVERY_S, REST_FACTOR * (time.monotonic() - started)), LONGEST_REST_S))


def is_deleted(until_ms: int, arrived_ms: int, *event_times_ms: int) -> bool:
    """True if the record, or an event in it, came before the deletion. What a user does after coming back stays."""
    return bool(until_ms) and min([arrived_ms - SLACK_MS, *event_times_ms]) <= until_ms
