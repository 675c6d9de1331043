"""Writing to a backend's append-only logs, and reading on from where one stopped."""

import asyncio
import os
import time

from marsrank.store.backend import Backend, Entry
from marsrank.store.stamps import FORMAT, encode

Cursor = tuple[int, bytes]  # the position and token of a log entry
START: Cursor = (0, b"")
BODY_START = 1  # an entry has the format's byte where a value has its stamp


def entry_body(value: object) -> bytes:
    return bytes([FORMAT]) + encode(value)


def clock_us() -> int:
    return time.time_ns() // 1000


class LogWriter:
    """Numbers its entries, and has one under way at a time, so the log can tell a repeat by its number."""

    def __init__(self, backend: Backend, log: bytes) -> None:
        self._backend, self._log, self._name = backend, log, os.urandom(8)
        self._number_us = 0
        self._turn = asyncio.Lock()

    async def append(self, body: bytes, is_repeat: bool = False) -> None:
        """With `is_repeat` this is the last entry again, which is not added twice."""
        async with self._turn:
            if not is_repeat:
                self._number_us = max(self._number_us + 1, clock_us())
            await self._backend.append(self._log, self._name, self._number_us, body)


async def entries_after(backend: Backend, log: bytes, cursor: Cursor) -> list[Entry] | None:
    """The next entries. None if the cursor's own is gone: it was trimmed, or lost in a crash, a failover or a flush."""
    entries = await backend.entries(log, cursor[0])
    if cursor == START:
        return entries if not entries or entries[0].position == len(entries[0].body) else None
    return entries[1:] if entries and (entries[0].position, entries[0].token) == cursor else None
