"""The store: users' histories, and the catalogue of items with its trend."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from time import monotonic
from typing import Any

from marsrank.errors import MarsrankError
from marsrank.events import DAY_MS, Event
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.history import History
from marsrank.ranker.routes import STORED_EVENTS
from marsrank.store.deadline import Deadline
from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.follower import Follower
from marsrank.store.keys import Keys
from marsrank.store.merge import merge, tombstone
from marsrank.store.publisher import Publisher
from marsrank.store.record import MOST_EVENTS, unpack
from marsrank.store.rewriting import Rewriter
from marsrank.store.snapshots import Snapshots
from marsrank.store.urls import backend_for

__all__ = ["DEFAULT_URL", "History", "Store", "StoreError"]

DEFAULT_URL = "sqlite:///marsrank.db"
_WRITE_WAIT_S = 1.5
_POLL_S = 0.5
_PURGE_EVERY_S = 60.0

logger = logging.getLogger(__name__)


class Store:
    """Connects on first use, and from then on belongs to that event loop."""

    def __init__(
        self,
        url: str,
        namespace: str = "marsrank",
        max_events: int = STORED_EVENTS,
        retention_days: float = 730.0,
        deadline_ms: float = 100.0,
    ) -> None:
        if not 1 <= max_events <= MOST_EVENTS:
            raise MarsrankError(f"the store keeps 1 to {MOST_EVENTS:,} events a user, not {max_events:,}")
        if not (0 < retention_days <= 1e6 and deadline_ms > 0):
            raise MarsrankError("the store's retention (up to a million days) and deadline must be above zero")
        self.max_events = max_events
        self.lifetime_ms = max(1, round(retention_days * DAY_MS))
        self.keys = Keys(namespace)
        self.catalog = Catalog()
        self._backend = backend_for(url, deadline_ms)
        self.description = self._backend.description
        self._snapshots = Snapshots(self._backend, self.keys)
        self.rewriter = Rewriter(self._backend)
        self.publisher = Publisher(self._backend, self.keys, self._snapshots)
        self.follower = Follower(self._backend, self.keys, self._snapshots, self.catalog)
        self._write_deadline = Deadline(_WRITE_WAIT_S)
        self._writes: set[asyncio.Task[None]] = set()

    async def check(self) -> None:
        """Reaches the store and verifies its format."""
        await self._snapshots.head()
        self._backend.warm()

    async def history(self, user_id: str) -> History:
        return unpack(await self._backend.read_one(self.keys.user(user_id))).history

    async def deleted_until(self, user_ids: Sequence[str]) -> list[int]:
        """For each user, the time up to which events were deleted; 0 if never."""
        stored = await self._backend.read(list(map(self.keys.user, user_ids))) if user_ids else []
        return [unpack(packed).deleted_until_ms if packed else 0 for packed in stored]

    async def add_events(self, by_user: Mapping[str, list[Event]]) -> int:
        """Gives the number of events that were new."""
        wishes: dict[bytes, Sequence[Event]] = dict(zip(map(self.keys.user, by_user), by_user.values(), strict=True))
        new: list[Event] = []

        async def write(abandoned: Callable[[], bool]) -> None:
            landed: list[Sequence[Event]] = []
            try:
                await self.rewriter.rewrite(
                    wishes, partial(merge, self.max_events), self.lifetime_ms, landed, abandoned
                )
            finally:
                new.extend(chain.from_iterable(landed))
                self.publisher.count_events(new)

        if wishes:
            await self._write(write, needs_refresh=lambda: bool(new))
        return len(new)

    async def set_items(self, attributes: Mapping[str, str]) -> None:
        """Replaces each item's attributes, a JSON object as text."""
        if attributes:
            await self._write(partial(self.publisher.describe, attributes), needs_refresh=lambda: True)

    async def delete_user(self, user_id: str) -> None:
        def erase(stored: bytes | None, _: None, stamp: bytes) -> tuple[bytes, None]:
            return tombstone(stored, stamp), None

        await self._write(
            lambda abandoned: self.rewriter.rewrite({self.keys.user(user_id): None}, erase, 0, [], abandoned)
        )

    async def refresh(self) -> None:
        """Catches the catalogue up, with this worker's unsent counts too if the store takes them."""
        with suppress(StoreError):
            await self.publisher.flush()
        await self.follower.catch_up()

    async def follow(self) -> None:
        """Refreshes and tidies for ever, through outages."""
        purge_at, last_fault = 0.0, ""
        while True:
            try:
                await self.refresh()
                self._backend.warm()
                await self.follower.compact()
                if monotonic() > purge_at:
                    purge_at = monotonic() + _PURGE_EVERY_S
                    await self._backend.purge()
                last_fault = ""
            except Exception as error:
                if str(error) != last_fault:
                    logger.warning("keeping up with the store: %s", error, exc_info=not isinstance(error, StoreError))
                last_fault = str(error)
            await asyncio.sleep(_POLL_S)

    async def close(self) -> None:
        """Gives writes under way and unsent counts a moment to land."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_WRITE_WAIT_S):
                if self._writes:
                    await asyncio.wait(self._writes)
                await self.publisher.flush()
        for task in self._writes:
            task.cancel()
        await self._backend.close()

    async def _write(
        self,
        write: Callable[[Callable[[], bool]], Coroutine[Any, Any, None]],
        needs_refresh: Callable[[], bool] = lambda: False,
    ) -> None:
        """Runs a write as a task that outlives its caller's patience, so that what lands is always counted. The write
        is told when it is abandoned, and then starts nothing new."""
        answer: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        stored = False
        fault: Exception | None = None

        def reply() -> None:
            if answer.done():
                return
            if stored:  # only the refresh is late, and `follow` will make up for it
                answer.set_result(None)
            else:
                late = f"the store {self.description} timed out: a write got no answer within {_WRITE_WAIT_S} s"
                answer.set_exception(fault or Unreachable(late))

        async def run() -> None:
            nonlocal stored, fault
            try:
                await write(answer.done)
                stored = True
            except Exception as error:
                fault = error
                reply()
            try:
                if needs_refresh():
                    await self.refresh()
            except StoreError:
                pass
            finally:
                reply()

        task = asyncio.create_task(run())
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        self._write_deadline.watch(answer.done, reply)
        await answer
