"""The reads of score requests: those of one loop turn go out together, under the deadline."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from marsrank.store.deadline import Deadline
from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.redis.link import Command, Link
from marsrank.store.redis.router import Router

Read = Callable[[Sequence[bytes]], Coroutine[Any, Any, list[bytes | None]]]


class ScoreReads:
    """Goes straight to a node's link, with no task of its own. On any trouble `read_carefully` takes over, which
    reconnects, follows redirects and names causes."""

    def __init__(self, router: Router, read_carefully: Read, deadline_ms: float, description: str) -> None:
        self.router, self.read_carefully = router, read_carefully
        self.missed = f"the store {description} timed out: no answer within {deadline_ms:g} ms"
        self.gathering: dict[Link | None, _Batch] = {}  # by node, so that a bad node fails only its own users
        self.retries: set[asyncio.Task[None]] = set()
        self._deadline = Deadline(deadline_ms / 1000)

    def read(self, key: bytes) -> asyncio.Future[bytes | None]:
        link = self.router.score_link(key)
        batch = self.gathering.get(link)
        if batch is None:
            batch = self.gathering[link] = _Batch(self, link)
            self._deadline.watch(batch.done, batch.expire)
            if link:
                link.submit(batch)
            else:
                batch.retry()
        future: asyncio.Future[bytes | None] = batch.loop.create_future()
        batch.keys.append(key)
        batch.futures.append(future)
        return future


class _Batch:
    def __init__(self, reads: ScoreReads, link: Link | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.keys: list[bytes] = []
        self.futures: list[asyncio.Future[bytes | None]] = []
        self._reads, self._link = reads, link
        self._done = False

    def commands(self) -> list[Command]:
        self._stop_gathering()
        return [(b"MGET", *keys) for keys in self._reads.router.groups(self.keys)]

    def finish(self, replies: list[Any]) -> None:
        values = []
        for reply in replies:
            if isinstance(reply, Exception):
                self.retry()
                return
            values += reply
        self._deliver(values)

    def done(self) -> bool:
        return self._done

    def expire(self) -> None:
        self._fail(self._reads.missed)

    def retry(self) -> None:
        task = self.loop.create_task(self._read_carefully())
        self._reads.retries.add(task)
        task.add_done_callback(self._reads.retries.discard)

    async def _read_carefully(self) -> None:
        self._stop_gathering()
        try:
            if not all(future.done() for future in self.futures):
                self._deliver(await self._reads.read_carefully(self.keys))
        except StoreError as error:
            self._fail(str(error))
        self._done = True

    def _deliver(self, values: list[bytes | None]) -> None:
        self._done = True
        for future, value in zip(self.futures, values, strict=True):
            if not future.done():
                future.set_result(value)

    def _fail(self, cause: str) -> None:
        self._stop_gathering()
        for future in self.futures:
            if not future.done():
                future.set_exception(Unreachable(cause))

    def _stop_gathering(self) -> None:
        if self._reads.gathering.get(self._link) is self:
            del self._reads.gathering[self._link]
