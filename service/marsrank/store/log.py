"""Reads a backend's append-only logs on from where one stopped."""

from collections.abc import AsyncGenerator

from marsrank.store.backends.backend import ANY, ENTRY_BYTES_PER_READ, Backend, Entry, Write
from marsrank.store.errors import StoreError
from marsrank.store.stamps import Value, decode, encode, new_stamp

Cursor = tuple[int, bytes]  # the position and token of a log entry
START: Cursor = (0, b"")
ANYWHERE: Cursor = (-1, b"")  # takes whatever the log still has
BODY_START = 1  # an entry has the format's byte where a value has its stamp


class CursorLost(StoreError):
    """The cursor's own entry is gone: it was trimmed, or lost in a crash, a failover or a flush."""


async def pages_after(backend: Backend, log: bytes, cursor: Cursor) -> AsyncGenerator[list[Entry], None]:
    """The entries up to the log's end. No page is empty."""
    while True:
        entries = await backend.entries(log, max(cursor[0], 0))
        if cursor == START:
            is_found = not entries or entries[0].position == len(entries[0].body)
        else:
            is_found = cursor == ANYWHERE or (bool(entries) and cursor_of(entries.pop(0)) == cursor)
        if not is_found:
            raise CursorLost(f"part of {log.decode()} is missing from the store")
        if entries:
            yield entries
            cursor = cursor_of(entries[-1])
        if sum([len(entry.body) for entry in entries]) < ENTRY_BYTES_PER_READ:
            return


async def holds(backend: Backend, log: bytes, cursor: Cursor) -> bool:
    return list(map(cursor_of, (await backend.entries(log, cursor[0]))[:1])) == [cursor]


def cursor_of(entry: Entry) -> Cursor:
    return entry.position, entry.token


def body_of(entry: Entry, kind: type[Value]) -> Value:
    return decode(entry.body, kind, "an entry of a log", BODY_START)


def appending(log: bytes, change: object) -> Write:
    """For a change that may stand in the log twice, as it can after a retry."""
    return Write(log + b":written", ANY, new_stamp(), log=log, change=encode(change))
