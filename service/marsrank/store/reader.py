"""Reads a store from code that has no event loop, such as a mailing's forked workers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.store.settings import StoreSettings
from marsrank.store.store import Store

Result = TypeVar("Result")


class StoreReader:
    """Each call has a connection of its own."""

    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings

    def catalog(self) -> Catalog:
        async def read(store: Store) -> Catalog:
            await store.refresh()
            return store.catalog

        return self._run(read)

    def histories(self, user_ids: Sequence[str]) -> list[tuple[History, int]]:
        """Each with its user's `gone_until_ms`."""
        found = self._run(lambda store: store.users.histories(list(map(store.keys.user, user_ids))))
        return list(zip(found, self.gone_until_ms(user_ids), strict=True))

    def gone_until_ms(self, user_ids: Sequence[str]) -> list[int]:
        """For each user, the time up to which their events were deleted or moved to another user; 0 if never."""
        found = self._run(lambda store: store.users.identities(list(map(store.keys.user, user_ids))))
        return [max(one.deleted_until_ms, one.moved_until_ms) for one in found]

    def _run(self, read: Callable[[Store], Awaitable[Result]]) -> Result:
        async def run() -> Result:
            async with self._settings.open_store() as store:
                await store.open()
                return await read(store)

        return asyncio.run(run())
