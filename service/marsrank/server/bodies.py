"""Reads large bodies, a few at a time. One that must wait stays unread, so its sender is held back by TCP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from marsrank.server.errors import HTTPError, past_capacity
from marsrank.server.exchange import Exchange

KB, MB = 2**10, 2**20
# A body up to this size waits for nothing.
SMALL_BYTES = 16 * KB
# Up to this size, about 10,000 short ids, the queue of scores is the only limit that a score meets.
LARGE_BYTES = 128 * KB
BUFFERED_BYTES = 64 * MB
# Parsed, a body takes about ten times its size. Writes that overlap also undo each other's work in the store.
SCORING_BYTES, WRITING_BYTES = 4 * MB, 1 * MB
LONGEST_WAIT_S = 20.0


class ByteBudget:
    """A semaphore that counts bytes, first come first served. A larger request than the limit runs alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._queue, self._released = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(LONGEST_WAIT_S), self._queue:
                while self._used and self._used + size > self._limit:
                    self._released.clear()
                    await self._released.wait()
        except TimeoutError:
            raise past_capacity() from None
        self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._released.set()


class BodyReader:
    def __init__(self, max_body_mb: float) -> None:
        self.max_bytes = int(max_body_mb * MB)
        # Separate, so that neither a slow sender nor a slow store holds up the scores that have arrived.
        self._buffered, self._scoring, self._writing = map(ByteBudget, (BUFFERED_BYTES, SCORING_BYTES, WRITING_BYTES))

    def too_large(self) -> HTTPError:
        return HTTPError(413, f"is larger than the limit of {self.max_bytes:,} bytes", "body")

    def needs_no_turn(self, size: int, writes: bool) -> bool:
        return size <= (SMALL_BYTES if writes else LARGE_BYTES) and size <= self.max_bytes

    @asynccontextmanager
    async def reading(self, exchange: Exchange, declared: int, writes: bool) -> AsyncIterator[bytearray]:
        """The whole body. It counts against the budgets until the block ends."""
        async with AsyncExitStack() as budgets:
            body, is_large = bytearray(), False
            while exchange.more_body or exchange.parts:
                await exchange.arrival()
                body += exchange.take()
                if len(body) > self.max_bytes:
                    raise self.too_large()
                if not is_large and len(body) > LARGE_BYTES:
                    is_large = True
                    # All at once: half-read bodies that wait for each other would never finish.
                    await budgets.enter_async_context(self._buffered.holding(declared or self.max_bytes))
            if not self.needs_no_turn(len(body), writes):
                await budgets.enter_async_context((self._writing if writes else self._scoring).holding(len(body)))
            yield body
