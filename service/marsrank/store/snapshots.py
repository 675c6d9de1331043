"""Stores tables, and the head: the one key that names the current snapshot."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

from msgspec import Struct, structs

from marsrank.events import now_ms
from marsrank.store import format1
from marsrank.store.backend import Backend
from marsrank.store.compare_and_set import CompareAndSet
from marsrank.store.keys import Keys
from marsrank.store.log import START, Cursor, entries_after
from marsrank.store.stamps import FORMAT, decode, encode, stamp_of
from marsrank.store.tables import Chunk, ChunkMaker, Table

_CLAIM_MS, _CLAIM_MS_A_CHUNK, _LONGEST_CLAIM_MS = 10_000, 100, 3_600_000


class Snapshot(Struct, frozen=True):
    table: Table = Table()
    cursor: Cursor = START  # the last entry that it includes
    # What the counts are as of, and the newest event. Only chunks of format 1 do not say so themselves.
    format1_times_ms: tuple[int, int] = (0, 0)


class Head(Struct, frozen=True):
    current: Snapshot = Snapshot()
    spare: tuple[Table, ...] = ()  # being written or superseded: named here so that a crash leaves none for good
    claimed_until_ms: int = 0
    lacks_links: bool = False  # it has events of format 1, which counted none

    def is_claimed(self) -> bool:
        """Whether another process is writing a snapshot. A claim from a clock that was far ahead does not count."""
        return 0 < self.claimed_until_ms - now_ms() <= _LONGEST_CLAIM_MS


def new_table(chunks: Sequence[ChunkMaker]) -> Table:
    return Table(os.urandom(8).hex(), len(chunks))


class Snapshots:
    def __init__(self, backend: Backend, keys: Keys, cas: CompareAndSet) -> None:
        self._backend, self._keys, self._cas = backend, keys, cas

    async def head(self) -> tuple[bytes, Head]:
        """The head's stamp, and the head. Its format is that of the whole namespace."""
        (stored,) = await self._backend.read([self._keys.head])
        if not stored:
            return b"", Head()
        if stored[0] != format1.FORMAT:
            return stamp_of(stored), decode(stored, Head, "the head of the catalogue")
        old = decode(stored, format1.Head, "the head of the catalogue")
        current = Snapshot(old.current.table(), old.current.cursor, (old.current.reference_ms, old.current.newest_ms))
        return stamp_of(stored), Head(current, (old.spare.table(),), lacks_links=True)

    async def mark_format(self) -> None:
        """Makes an older release refuse the namespace at its start."""
        stamp, head = await self.head()
        if stamp[:1] != bytes([FORMAT]):
            await self._set_head(stamp, head)

    async def mark_linked(self) -> None:
        stamp, head = await self.head()
        while not await self._set_head(stamp, structs.replace(head, lacks_links=False)):
            stamp, head = await self.head()

    async def read(self, table: Table, format1_times_ms: tuple[int, int] = (0, 0)) -> AsyncIterator[Chunk | None]:
        """The table's chunks, with None for one that is gone."""
        for number, key in enumerate(self._keys.chunks(table.name, table.chunks)):
            (stored,) = await self._backend.read([key])
            if not stored:
                yield None
            elif stored[0] == format1.FORMAT:
                for chunk in format1.snapshot_chunks(stored, number, *format1_times_ms):
                    yield chunk
            else:
                yield decode(stored, cast(Any, Chunk), "a chunk of the catalogue")

    async def write(self, table: Table, chunks: Sequence[ChunkMaker]) -> Table:
        size = 0
        for key, make in zip(self._keys.chunks(table.name, table.chunks), chunks, strict=True):
            body = encode(make())
            size += len(body)
            await self._cas.put(key, b"", body)
            await asyncio.sleep(0)
        return structs.replace(table, size=size)

    async def remove(self, tables: Sequence[Table]) -> None:
        if keys := [key for table in tables for key in self._keys.chunks(table.name, table.chunks)]:
            await self._backend.remove(keys)

    async def claim(self, stamp: bytes, head: Head) -> bytes | None:
        """Reserves the next snapshot for this process. Gives the new stamp, or None if another came first."""
        return await self._set_head(stamp, structs.replace(head, claimed_until_ms=now_ms() + _CLAIM_MS))

    async def save(
        self, chunks: Sequence[ChunkMaker], cursor: Cursor, imports: Sequence[Table], stamp: bytes, head: Head
    ) -> Snapshot | None:
        """After a claim, makes these chunks the current snapshot, and removes the last one and the imports that they
        include. None if the claim ran out and another process took it."""
        await self.remove(head.spare)
        table = new_table(chunks)
        until_ms = now_ms() + min(_CLAIM_MS + _CLAIM_MS_A_CHUNK * len(chunks), _LONGEST_CLAIM_MS)
        claim = await self._set_head(stamp, structs.replace(head, spare=(table,), claimed_until_ms=until_ms))
        # A failover may have lost the cursor's entry. If it is there after the claim, it outlives the claim.
        if not claim or await entries_after(self._backend, self._keys.log, cursor) is None:
            return None
        snapshot, superseded = Snapshot(await self.write(table, chunks), cursor), (head.current.table, *imports)
        won = await self._set_head(claim, structs.replace(head, current=snapshot, spare=superseded, claimed_until_ms=0))
        await self.remove(superseded if won else [table])
        return snapshot if won else None

    async def _set_head(self, stamp: bytes, head: Head) -> bytes | None:
        return await self._cas.put(self._keys.head, stamp, encode(head))
