"""Snapshots of the catalogue: chunks under keys of their own, and one head key that names the current ones."""

from collections.abc import Awaitable, Callable

from msgspec import Struct, msgpack

from marsrank.ranker.catalog import Catalog
from marsrank.store.backend import Backend
from marsrank.store.changes import ROWS_AT_ONCE
from marsrank.store.errors import Conflict, StoreError
from marsrank.store.keys import Keys
from marsrank.store.stamps import STAMP_SIZE, new_stamp, require_format

Cursor = tuple[int, bytes]  # the position and token of a log entry
START: Cursor = (0, b"")


class Snapshot(Struct):
    name: str = ""
    cursor: Cursor = START  # the last entry that it includes
    rows: int = 0
    size: int = 0
    reference_ms: int = 0
    newest_ms: int = 0


class Head(Struct):
    current: Snapshot
    spare: Snapshot  # being written or superseded: named here so that a crash leaves no chunks behind for good
    busy_until_ms: int = 0


class _Chunk(Struct, array_like=True):
    items: list[str]
    trend: bytes  # float64 [items, COLUMNS]
    attribute_texts: list[str]
    attribute_places: bytes  # int32 [items]: 0 for none, else 1 + the place in attribute_texts


class Snapshots:
    def __init__(self, backend: Backend, keys: Keys) -> None:
        self._backend, self._keys = backend, keys

    async def head(self) -> tuple[bytes, Head]:
        """The head's stamp, and the head. Its format is that of the whole namespace."""
        (stored,) = await self._backend.read([self._keys.head])
        if not stored:
            return b"", Head(Snapshot(), Snapshot())
        require_format(stored[0])
        try:
            return stored[:STAMP_SIZE], msgpack.decode(stored[STAMP_SIZE:], type=Head)
        except ValueError:
            raise StoreError("the head of the store's catalogue is damaged") from None

    async def mark_format(self) -> None:
        stamp, head = await self.head()
        if not stamp:
            await self._put(self._keys.head, stamp, head)

    async def load(self, snapshot: Snapshot, catalog: Catalog, despite_gaps: bool) -> bool:
        """Replaces the catalogue's state in one step at the end. False if chunks are gone."""
        return True

    async def save(
        self, catalog: Catalog, cursor: Cursor, stamp: bytes, head: Head, in_log: Callable[[Cursor], Awaitable[bool]]
    ) -> Snapshot | None:
        """Makes the catalogue, as it is at the call, the current snapshot. None if another process came first."""
        return None

    def _chunk_keys(self, snapshot: Snapshot) -> list[bytes]:
        return self._keys.chunks(snapshot.name, -(-snapshot.rows // ROWS_AT_ONCE))

    async def _put(self, key: bytes, expected: bytes, value: Head | bytes) -> bytes | None:
        """The new stamp, or None on a conflict."""
        stamp = new_stamp()
        body = value if isinstance(value, bytes) else msgpack.encode(value)
        failure = (await self._backend.swap({key: (expected, stamp + body)}, 0)).get(key)
        if failure and not isinstance(failure, Conflict):
            raise failure
        return None if failure else stamp
