"""The little that a database must offer. Merging, counting and compaction are built on it once."""

from asyncio import Future
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

from marsrank.store.errors import StoreError

ENTRY_BYTES_PER_READ = 256 * 1024
WRITER_MEMORY_US = 30 * 86_400 * 10**6


class Entry(NamedTuple):
    position: int  # the bytes ever appended to the log, this entry's included
    token: bytes
    body: bytes


class Read(NamedTuple):
    places: Sequence[int]  # of its keys, among those that were asked for
    values: Future[list[bytes | None]]


class Backend(Protocol):
    """Every method is safe to repeat, and fails with StoreError. A write returns once SQLite has synced it, or Redis
    and a live replica, if there is one, have it."""

    description: str

    def warm(self) -> None:
        """Starts connecting, so that the first burst of score requests does not spend its deadline on that. Call it
        regularly: it also asks Sentinel whether the primary has changed."""

    def read_for_scores(self, keys: Sequence[bytes]) -> list[Read]:
        """One read for each server, so that one that is slow holds up no other. It fails when the deadline passes."""

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        """The live keys with this prefix, in pages. A key may come twice. A Redis user needs the SCAN permission."""

    async def swap(self, changes: dict[bytes, tuple[bytes, bytes]], lifetime_ms: int) -> dict[bytes, StoreError]:
        """Compare-and-set of key -> (the stamp that it must hold, b"" for none; its new value). A lifetime of 0 is
        for ever. Gives the keys that failed, with Conflict or another cause. A key that already holds the new
        value's stamp has not failed."""

    async def remove(self, keys: Sequence[bytes]) -> None: ...

    async def append(self, log: bytes, writer: bytes, number_us: int, body: bytes) -> None:
        """Adds an entry, unless this writer has already added this or a higher number."""

    async def entries(self, log: bytes, position: int) -> list[Entry]:
        """About ENTRY_BYTES_PER_READ of entries from a position on. One at that very position has no body."""

    async def trim(self, log: bytes, position: int) -> None:
        """Drops the entries before a position."""

    async def purge(self) -> None:
        """Frees the space of expired keys."""

    async def close(self) -> None: ...


def entry_token(writer: bytes, number_us: int) -> bytes:
    return writer + number_us.to_bytes(8)
