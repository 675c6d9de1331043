"""Lets one import at a time run on a namespace, and keeps in the store how far it has come."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

from msgspec import Struct

from marsrank.store.errors import StoreError
from marsrank.store.stamps import decode, encode, stamp_of
from marsrank.store.store import Store
from marsrank.store.tables import Table

RENEW_S, EXPIRY_S = 0.5, 5.0


class ImportState(Struct):
    owner: bytes = b""  # empty if no import is running
    batches: int = 0  # the uncounted batches have numbers below this
    table: Table | None = None  # being written, or with `number_us` whole and due in the change log
    number_us: int = 0
    batches_are_counted: bool = False


class Lease:
    def __init__(self, store: Store) -> None:
        self.state = ImportState()
        self._store, self._owner, self._stamp = store, os.urandom(8), b""
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def held(self, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        await self._take(on_wait)
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            yield
        finally:
            self.state.owner = b""
            with suppress(StoreError, TimeoutError):  # it also expires
                async with asyncio.timeout(1):
                    await self.save()
            renewing.cancel()

    async def save(self) -> None:
        async with self._turn:
            if not await self._put():
                raise StoreError("this import stalled and another has taken over; run it again after that one")

    async def _take(self, on_wait: Callable[[], None]) -> None:
        """A running import changes the stamp all the time, so no two clocks need to agree."""
        changed_at = monotonic()
        while True:
            (stored,) = await self._store.backend.read([self._store.keys.importing])
            if stamp_of(stored) != self._stamp:
                self._stamp, changed_at = stamp_of(stored), monotonic()
            self.state = decode(stored, ImportState, "the state of an import") if stored else ImportState()
            if self.state.owner in (b"", self._owner) or monotonic() > changed_at + EXPIRY_S:
                self.state.owner = self._owner
                if await self._put():
                    return
            on_wait()
            await asyncio.sleep(RENEW_S / 2)

    async def _put(self) -> bool:
        stamp = await self._store.cas.put(self._store.keys.importing, self._stamp, encode(self.state))
        self._stamp = stamp or self._stamp
        return stamp is not None

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEW_S)
            with suppress(StoreError):  # the import's own next step meets the same fault
                await self.save()
