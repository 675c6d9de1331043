"""The store: users' histories, and the catalogue of items with its trend and links."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain
from time import monotonic
from types import MappingProxyType
from typing import Any, Self

from marsrank.arrays import Ints
from marsrank.deletions import Deletions
from marsrank.errors import MarsrankError
from marsrank.events import DAY_MS, Event
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.routes import STORED_EVENTS
from marsrank.store.changes import Deleted
from marsrank.store.compare_and_set import CompareAndSet
from marsrank.store.deadline import Deadline
from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.follower import Follower
from marsrank.store.keys import Keys
from marsrank.store.merge import Added, Posted
from marsrank.store.publisher import Publisher
from marsrank.store.record import MOST_EVENTS
from marsrank.store.snapshots import Snapshots
from marsrank.store.urls import backend_for
from marsrank.store.users import Deliver, Users

__all__ = ["Store", "StoreError"]

USERS_AT_ONCE = 500  # a few milliseconds of work, so that requests are served in between
_WRITE_WAIT_S = 1.5
_POLL_S = 0.5
_PURGE_EVERY_S = 60.0

ByUser = Mapping[str, Sequence[Event]]

logger = logging.getLogger(__name__)


class Store:
    """Connects on first use, and from then on belongs to that event loop. It keeps a catalogue only once it has been
    refreshed, so a process that only writes needs no memory for one."""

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
        self.reachable = True  # whether `follow` last got an answer
        self.keys = keys = Keys(namespace)
        self.catalog = Catalog()
        self.backend = backend = backend_for(url, deadline_ms)
        self.description = backend.description
        self.cas = cas = CompareAndSet(backend)
        self.users = Users(backend, keys, cas, max_events, max(1, round(retention_days * DAY_MS)))
        self.snapshots = Snapshots(backend, keys, cas)
        self.publisher = Publisher(backend, keys, cas, self.snapshots)
        self.follower = Follower(backend, keys, self.snapshots, self.catalog)
        self._write_deadline = Deadline(_WRITE_WAIT_S)
        self._refreshes: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def flushes(self) -> int:
        """How often this process has found that the store lost its data."""
        return self.follower.flushes

    async def check(self) -> None:
        """Reaches the store and verifies its format."""
        await self.snapshots.head()
        self.backend.warm()

    async def history(self, user_id: str, skips: bool = False) -> History:
        return await self.users.history(self.keys.user(user_id), skips)

    def read_histories(self, user_ids: Sequence[str], skips: bool, deliver: Deliver) -> None:
        """Returns at once. `deliver` is called for each server's share of the users, by the deadline at the latest."""
        self.users.read_histories(list(map(self.keys.user, user_ids)), skips, deliver)

    async def add_events(self, events: ByUser, skips: ByUser = MappingProxyType({}), probe: bool = False) -> int:
        """Merges events and skips into their users' records, and then counts those that were new, unless they are a
        probe's. Returns how many events were new."""
        new_events = 0

        def count(writes: list[Added]) -> None:
            nonlocal new_events
            new_events += sum([len(added.events) for added in writes])
            if not probe:
                self.publisher.count(writes)
                self._start(self.flush())  # the request may have timed out by now

        posted = self.posted(events, skips)
        for start in range(0, len(posted), USERS_AT_ONCE):
            async with self.timeout():
                await self.users.add(dict(posted[start : start + USERS_AT_ONCE]), count)
        await self._refresh_briefly()
        return new_events

    def posted(self, events: ByUser, skips: ByUser) -> list[tuple[bytes, Posted]]:
        """Each user's key, and their rows in order."""
        return [
            (self.keys.user(user), Posted(_in_order(events.get(user, ())), _in_order(skips.get(user, ()))))
            for user in dict.fromkeys(chain(events, skips))
        ]

    async def set_items(self, ids: list[str], records: list[dict[str, Any]]) -> None:
        """Sets what each record names, and removes what it gives as None."""
        if ids:
            async with self.timeout():
                await self.publisher.describe(ids, records)
            await self._refresh_briefly()

    async def get_item(self, item_id: str) -> dict[str, Any] | None:
        """An item's attributes, with what other workers have just written; None if it is unknown or deleted."""
        if not self.follower.is_loading:
            async with self.timeout():
                await asyncio.shield(self._start(self.follower.catch_up()))
        return self.catalog.items.get(item_id)

    async def delete_item(self, item_id: str) -> None:
        async with self.timeout():
            await self.publisher.publish([Deleted([item_id])])
        await self._refresh_briefly()

    async def add_items(self, ids: Sequence[str]) -> Ints:
        """As `catalog.add`, in short steps. It gives a model's items rows, and writes nothing."""
        return await self.follower.add_items(ids)

    async def merge_user(self, user_id: str, from_id: str) -> int:
        """Returns how many events moved."""
        async with self.timeout():
            return await self.users.merge(self.keys.user(user_id), self.keys.user(from_id))

    async def delete_user(self, user_id: str) -> Deletions:
        """Returns the deletions: this user's, and those of the users who were merged into them."""
        async with self.timeout():
            return await self.users.delete(self.keys.user(user_id))

    async def deletions(self) -> Deletions:
        """Every deletion in the namespace. A time may be up to a second before its request."""
        return await self.users.deletions()

    async def deleted_until(self, user_ids: Sequence[str]) -> list[int]:
        """For each user, the time up to which events were deleted; 0 if never."""
        return [record.deleted_until_ms for _, record in await self.users.load(list(map(self.keys.user, user_ids)))]

    async def merges(self, user_ids: Sequence[str]) -> list[list[tuple[int, bytes]]]:
        """For each user, the times up to which events went to another user, each with that user's hash."""
        found = await self.users.marks(list(map(self.keys.user, user_ids)))
        return [marks.merged_into if marks else [] for marks in found]

    async def flush(self) -> None:
        """Returns once the change log has the counts of all events so far."""
        await self.publisher.flush()

    async def refresh(self) -> None:
        """Catches the catalogue up, with this worker's unsent counts too if the store takes them."""
        with suppress(StoreError):
            await self.flush()
        await self.follower.catch_up()

    async def follow(self) -> None:
        """Refreshes and tidies for ever, through outages. A snapshot can take seconds, so it has its own task."""
        purge_at = 0.0

        async def keep_up() -> None:
            self.backend.warm()
            try:
                await self.refresh()
            except StoreError:
                self.reachable = False
                raise
            self.reachable = True

        async def tidy() -> None:
            nonlocal purge_at
            if self.reachable:
                await self.follower.compact()
                if monotonic() > purge_at:
                    purge_at = monotonic() + _PURGE_EVERY_S
                    await self.backend.purge()

        await asyncio.gather(_repeat(keep_up, "keeping up with the store"), _repeat(tidy, "tidying the store"))

    async def close(self) -> None:
        """Gives writes under way and unsent counts a moment to arrive."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_WRITE_WAIT_S):
                if self.cas.commits:
                    await asyncio.wait(self.cas.commits)
                await self.flush()
        for task in (*self.cas.commits, *self._refreshes):
            task.cancel()
        await self.backend.close()

    async def _refresh_briefly(self) -> None:
        """So that a worker sees its own writes at once. If it fails or is slow, `follow` makes up for it."""
        keeps_up = self.follower.has_started and not self.follower.is_loading
        with suppress(StoreError):
            async with self.timeout():
                await asyncio.shield(self._start(self.refresh() if keeps_up else self.flush()))

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work that other requests share, and that must go on when this one stops waiting."""

        def forget(task: asyncio.Task[None]) -> None:
            self._refreshes.discard(task)
            with suppress(StoreError, asyncio.CancelledError):  # `follow` reports the store's faults
                task.result()

        task = asyncio.create_task(work)
        self._refreshes.add(task)
        task.add_done_callback(forget)
        return task

    @asynccontextmanager
    async def timeout(self) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but the time in which this process is busy does not count."""
        is_done = False
        try:
            async with asyncio.timeout(None) as timeout:
                self._write_deadline.watch(lambda: is_done, lambda: timeout.reschedule(0))
                yield
        except TimeoutError:
            raise Unreachable(f"the store {self.description} timed out: no answer within {_WRITE_WAIT_S} s") from None
        finally:
            is_done = True


def _in_order(events: Sequence[Event]) -> Sequence[Event]:
    return sorted(set(events)) if len(events) > 1 else events


async def _repeat(step: Callable[[], Awaitable[None]], what: str) -> None:
    last_fault = ""
    while True:
        try:
            await step()
            last_fault = ""
        except Exception as error:
            if str(error) != last_fault:
                logger.warning("%s: %s", what, error, exc_info=not isinstance(error, StoreError))
            last_fault = str(error)
        await asyncio.sleep(_POLL_S)
