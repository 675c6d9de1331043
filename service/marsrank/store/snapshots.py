"""Snapshots of the catalogue: chunks under keys of their own, and one head key that names the current ones."""

import asyncio
import os
from collections.abc import Awaitable, Callable

import numpy as np
from msgspec import Struct, msgpack

from marsrank.events import now_ms
from marsrank.ranker.catalog import COLUMNS, HAS_EVENTS, Catalog, with_room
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
        capacity = max(len(catalog.ids), snapshot.rows + 1) * 9 // 8
        trend, codes = np.zeros((capacity, COLUMNS)), np.zeros(capacity, np.int32)
        for key in self._chunk_keys(snapshot):
            (stored,) = await self._backend.read([key])
            if not stored:
                if despite_gaps:
                    continue
                return False
            try:
                chunk = msgpack.decode(memoryview(stored)[STAMP_SIZE:], type=_Chunk)
            except ValueError:
                raise StoreError("a chunk of the store's catalogue is damaged") from None
            rows = catalog.add(chunk.items)
            trend, codes = with_room(trend, len(catalog.ids)), with_room(codes, len(catalog.ids))
            trend[rows] = np.frombuffer(chunk.trend, "<f8").reshape(-1, COLUMNS)
            places = np.frombuffer(chunk.attribute_places, "<i4")
            codes[rows] = np.append(0, catalog.intern(chunk.attribute_texts))[places]
            await asyncio.sleep(0)
        catalog.replace(trend, codes, snapshot.reference_ms, snapshot.newest_ms)
        return True

    async def save(
        self, catalog: Catalog, cursor: Cursor, stamp: bytes, head: Head, in_log: Callable[[Cursor], Awaitable[bool]]
    ) -> Snapshot | None:
        """Makes the catalogue, as it is at the call, the current snapshot. None if another process came first."""
        size = len(catalog.ids)
        trend, codes = catalog.trend[:size].copy(), catalog.attribute_codes[:size].copy()
        rows = np.flatnonzero(trend[:, HAS_EVENTS] + codes)
        new = Snapshot(os.urandom(8).hex(), cursor, len(rows), 0, catalog.reference_ms, catalog.newest_ms)
        await self._backend.remove(self._chunk_keys(head.spare))
        claim = await self._put(self._keys.head, stamp, Head(head.current, new, now_ms() + 10_000 + len(rows) // 50))
        # A failover may have lost the cursor's entry. If it is there after the claim, it outlives the claim.
        if not claim or not await in_log(cursor):
            return None
        for number, key in enumerate(self._chunk_keys(new)):
            part = rows[number * ROWS_AT_ONCE : (number + 1) * ROWS_AT_ONCE]
            used, places = np.unique(np.append(0, codes[part]), return_inverse=True)
            items = list(map(catalog.ids.__getitem__, part.tolist()))
            texts = list(map(catalog.attribute_texts.__getitem__, used[1:].tolist()))
            chunk = _Chunk(items, trend[part].astype("<f8").tobytes(), texts, places[1:].astype("<i4").tobytes())
            body = msgpack.encode(chunk)
            new.size += len(body)
            await self._put(key, b"", body)
        won = await self._put(self._keys.head, claim, Head(new, head.current))
        await self._backend.remove(self._chunk_keys(head.current if won else new))
        return new if won else None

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
