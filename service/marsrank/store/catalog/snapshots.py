"""Stores snapshots, and the head: the one key that names the current snapshot and the namespace's format."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from marsrank.events import now_ms
from marsrank.store.backends.backend import ANY, Backend, Write
from marsrank.store.catalog.chunks import Chunk, ChunkMaker
from marsrank.store.compare_and_set import put
from marsrank.store.errors import Conflict, StoreError
from marsrank.store.keys import Keys
from marsrank.store.log import Cursor
from marsrank.store.stamps import FORMAT, decode, encode, new_stamp, require_format, stamp_of

CLAIM_MS = 5000


class Snapshot(Struct, frozen=True):
    name: str = ""
    chunks: int = 0
    items: int = 0
    size: int = 0  # in bytes
    cursors: dict[bytes, Cursor] = {}  # for each log, the last entry that it includes
    # It changes when a snapshot is more than the last one plus the change log. Every worker then loads it.
    edition: str = ""


class Head(Struct, frozen=True):
    current: Snapshot = Snapshot()
    spare: Snapshot = Snapshot()  # being written or superseded: named here so that a crash leaves none for good
    claimed_until_ms: int = 0
    is_upgraded: bool = True

    def is_claimed(self) -> bool:
        """Whether another process is writing a snapshot. A claim from a clock that was far ahead does not count."""
        return 0 < self.claimed_until_ms - now_ms() <= 60 * CLAIM_MS


class Snapshots:
    def __init__(self, backend: Backend, keys: Keys) -> None:
        self.backend, self.keys = backend, keys

    async def head(self) -> tuple[bytes, Head]:
        """The head's stamp, and the head. Of an earlier format's, it only says that it is not upgraded."""
        (stored,) = await self.backend.read([self.keys.head])
        if stored and stored[0] == FORMAT:
            return stamp_of(stored), decode(stored, Head, "the head of the catalogue")
        if stored:
            require_format(stored[0])
        return stamp_of(stored), Head(is_upgraded=not stored)

    async def had_head(self) -> bool:
        """Whether a snapshot was ever saved. In a cluster the witness may be on a node that is down."""
        with suppress(StoreError):
            return await self.backend.read([self.keys.witness]) != [None]
        return False

    async def set_head(self, expected: bytes, head: Head) -> bytes:
        """Gives the new stamp. Raises Conflict if another process has changed the head."""
        stamp = new_stamp()
        if not await put(self.backend, [Write(self.keys.head, expected, stamp + encode(head))]):
            raise Conflict("another process has taken over the next snapshot")
        return stamp

    async def read(self, snapshot: Snapshot) -> AsyncIterator[Chunk | None]:
        """The chunks, with None for one that is gone."""
        for key in self.keys.chunks(snapshot.name, snapshot.chunks):
            (stored,) = await self.backend.read([key])
            yield decode(stored, cast(Any, Chunk), "a chunk of the catalogue") if stored else None

    async def write(self, snapshot: Snapshot, chunks: Sequence[ChunkMaker]) -> Snapshot:
        size = 0
        for key, make in zip(self.keys.chunks(snapshot.name, snapshot.chunks), chunks, strict=True):
            value = new_stamp() + encode(make())
            size += len(value)
            await put(self.backend, [Write(key, b"", value)])
        return replace(snapshot, size=size)

    async def remove(self, snapshot: Snapshot) -> None:
        if snapshot.chunks:
            await self.backend.remove(self.keys.chunks(snapshot.name, snapshot.chunks))

    @asynccontextmanager
    async def claiming(self, stamp: bytes, head: Head) -> AsyncIterator["Claim"]:
        """Reserves the next snapshot. It only spares others the same work: the head's stamp decides who saves one."""
        claim = Claim(self, stamp, head)
        await claim.change()
        renewing = asyncio.create_task(claim.keep_renewing())
        try:
            await self.remove(head.spare)
            yield claim
        finally:
            with suppress(StoreError, TimeoutError):  # it also runs out
                async with asyncio.timeout(1):
                    await claim.release(renewing)
            renewing.cancel()


class Claim:
    def __init__(self, snapshots: Snapshots, stamp: bytes, head: Head) -> None:
        self.name = os.urandom(8).hex()
        self._snapshots, self._stamp, self.head, self._turn = snapshots, stamp, head, asyncio.Lock()

    async def save(self, chunks: Sequence[ChunkMaker], items: int, cursors: dict[bytes, Cursor], edition: str) -> None:
        """Makes these chunks the current snapshot, and removes the last one."""
        snapshot, superseded = Snapshot(self.name, len(chunks), items, 0, cursors, edition), self.head.current
        await self.change(spare=snapshot)
        snapshot = await self._snapshots.write(snapshot, chunks)
        try:
            await self.change(current=snapshot, spare=superseded)
        except Conflict:
            if (await self._snapshots.head())[1].current.name != self.name:  # a repeated write conflicts too
                await self._snapshots.remove(snapshot)
            raise
        await self._snapshots.remove(superseded)
        await self._snapshots.backend.commit([Write(self._snapshots.keys.witness, ANY, new_stamp())])

    async def change(self, **fields: Any) -> None:
        async with self._turn:
            head = replace(self.head, claimed_until_ms=now_ms() + CLAIM_MS, **fields)
            self._stamp, self.head = await self._snapshots.set_head(self._stamp, head), head

    async def keep_renewing(self) -> None:
        with suppress(StoreError):  # the holder's next step meets the same fault
            while True:
                await asyncio.sleep(CLAIM_MS / 4000)
                await self.change()

    async def release(self, renewing: asyncio.Task[None]) -> None:
        async with self._turn:
            renewing.cancel()
            await self._snapshots.set_head(self._stamp, replace(self.head, claimed_until_ms=0))
