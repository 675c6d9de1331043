"""Work that concurrent callers share."""

import asyncio
from collections.abc import Awaitable, Callable

from marsrank.store.errors import StoreError


class SingleFlight:
    """One round runs at a time. All who arrive during it are served by the next one, and share its failure too: in an
    outage they would otherwise wait out one timeout each, in a queue that grows."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._begun = 0
        self._finished = 0
        self._fault: StoreError | None = None

    async def join(self, work: Callable[[], Awaitable[None]]) -> None:
        begun_before = self._begun
        async with self._turn:
            if self._finished <= begun_before:
                self._begun += 1
                try:
                    await work()
                    self._fault = None
                except StoreError as fault:
                    self._fault = fault
                self._finished = self._begun
            if self._fault:
                raise type(self._fault)(str(self._fault))
