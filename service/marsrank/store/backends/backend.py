"""The little that a database must offer. Histories, counting and snapshots are built on it once."""

from asyncio import Future
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from marsrank.store.errors import StoreError
from marsrank.store.stamps import FORMAT

ANY = b"*"
FOR_EVER = 0
# An entry's body is this, then the number of its changes in four bytes, then the changes: a MessagePack array.
ENTRY_HEADER = bytes([FORMAT, 0xDD])
ENTRY_BYTES_PER_READ = 256 * 1024
TOKEN_SIZE = 8


class Write(Struct, gc=False):
    """Sets a key and appends a change to a log, both or neither. In a cluster, all of its keys share a slot."""

    key: bytes
    expected: bytes  # the stamp that the key must hold: b"" for none, or ANY
    value: bytes
    lifetime_ms: int = FOR_EVER
    log: bytes = b""
    change: bytes = b""  # one MessagePack value
    companion: tuple[bytes, bytes] | None = None  # another key and its value, which are set with it


class Entry(NamedTuple):
    position: int  # the bytes ever appended to the log, this entry's included
    token: bytes  # random, to tell it from another that took its position after a failover
    body: bytes


class Read(NamedTuple):
    places: Sequence[int]  # of its keys, among those that were asked for
    values: Future[list[bytes | None]]


class Backend(Protocol):
    """Every method is safe to repeat, and fails with StoreError. A write returns once SQLite has synced it, or Redis
    and a live replica, if there is one, have it."""

    description: str

    async def is_sharded(self, keys: Sequence[bytes]) -> bool:
        """Finds out whether these keys of different slots must be written apart. Call it before all else."""

    async def require_no_eviction(self, keys: Sequence[bytes]) -> None:
        """Fails if a server of these keys says that it may drop values that have no lifetime."""

    def server_of(self, key: bytes) -> str:
        """Keys of different servers must not wait for each other, since one server can be frozen."""

    def warm(self) -> None:
        """Starts connecting, so that the first burst of score requests does not spend its deadline on that. Call it
        regularly: it also asks Sentinel whether the primary has changed."""

    def read_for_scores(self, keys: Sequence[bytes]) -> list[Read]:
        """One read for each server. It fails when the deadline passes."""

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        """The live keys with this prefix, in pages. A key may come twice. A Redis user needs the SCAN permission."""

    async def lifetimes_ms(self, keys: Sequence[bytes]) -> list[int]:
        """What is left of each key's life; 0 if it has no end, or the server does not say."""

    async def clock_ms(self, key: bytes) -> int:
        """The time on this key's server; 0 if it does not say."""

    async def commit(self, writes: Sequence[Write]) -> dict[bytes, StoreError]:
        """Gives the keys that failed, with Conflict or another cause. A key that already holds the new value's stamp
        has not failed, and its change is not appended again. The changes to one log share entries."""

    async def remove(self, keys: Sequence[bytes]) -> None:
        """Removes keys and whole logs."""

    async def entries(self, log: bytes, position: int) -> list[Entry]:
        """About ENTRY_BYTES_PER_READ of entries from a position on. One at that very position has no body."""

    async def trim(self, log: bytes, position: int) -> None:
        """Drops the entries before a position."""

    async def purge(self) -> None:
        """Frees the space of expired keys."""

    async def close(self) -> None: ...
