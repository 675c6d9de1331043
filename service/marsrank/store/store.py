"""The store: users' histories, and the catalogue of items with its trend and links."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from time import monotonic
from typing import Any, NamedTuple, Self

from marsrank.deletions import Deletions
from marsrank.errors import MarsrankError
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import NEW
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.routes import MOST_BARE_ITEMS, STORED_EVENTS
from marsrank.store.backends.urls import backend_for
from marsrank.store.catalog.item_writer import Delivery, ItemWriter
from marsrank.store.catalog.replica import Replica
from marsrank.store.catalog.snapshots import Snapshots
from marsrank.store.changes import Change, Chosen
from marsrank.store.deadline import Deadline
from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.keys import CHANGES, Keys
from marsrank.store.rounds import Rounds, shared
from marsrank.store.upgrade.migration import upgrade
from marsrank.store.users.merging import Merger
from marsrank.store.users.record import MOST_EVENTS
from marsrank.store.users.state import Posted
from marsrank.store.users.users import Deliver, Outcome, Outcomes, UserRecords

__all__ = ["Store", "StoreError"]

USERS_AT_ONCE = 500  # a few milliseconds of work, so that requests are served in between
_WRITE_WAIT_S = 1.5
_POLL_S = 0.5
_PURGE_EVERY_S = 60.0

logger = logging.getLogger(__name__)


class Added(NamedTuple):
    new_events: int
    refused_ms: dict[str, Collection[int]]  # by user: the times of rows that a deletion kept out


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
        max_bare_items: int = MOST_BARE_ITEMS,
    ) -> None:
        if not 1 <= max_events <= MOST_EVENTS:
            raise MarsrankError(f"the store keeps 1 to {MOST_EVENTS:,} events a user, not {max_events:,}")
        if not (0 < retention_days <= 1e6 and deadline_ms > 0):
            raise MarsrankError("the store's retention (up to a million days) and deadline must be above zero")
        self.reachable = True  # whether `follow` last got an answer
        self.keys = keys = Keys(namespace)
        self.backend = backend = backend_for(url, deadline_ms)
        self.description = backend.description
        self.users = UserRecords(backend, keys, max_events, max(1, round(retention_days * DAY_MS)))
        self._merger = Merger(backend, keys, self.users, max_events)
        self.items = ItemWriter(backend, keys)
        self.snapshots = Snapshots(backend, keys)
        self._openings = shared(self._open)
        self.replica = Replica(self.snapshots, partial(self._openings.submit, None), max_bare_items)
        self._is_open = False
        self._event_writes: dict[tuple[str, bool], Rounds[dict[bytes, Posted], Outcomes]] = {}
        self._write_deadline = Deadline(_WRITE_WAIT_S)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def catalog(self) -> Catalog:
        """Another takes its place when the store has a new edition."""
        return self.replica.follower.catalog

    async def open(self) -> None:
        """Reaches the store, and upgrades it if an earlier release wrote it."""
        if not self._is_open:
            await self._openings.submit(None)

    async def history(self, user_id: str, skips: bool = False, archive: bool = False) -> History:
        async with self.timeout():
            await self.open()
        return await self.users.history(self.keys.user(user_id), skips, archive)

    def read_histories(self, user_ids: Sequence[str], skips: bool, deliver: Deliver, archives: bool = False) -> None:
        """Returns at once. `deliver` is called for each server's share of the users, by the deadline at the latest."""
        if self._is_open:
            self.users.read_histories(list(map(self.keys.user, user_ids)), skips, archives, deliver)
        else:
            deliver(range(len(user_ids)), [self.not_reached()] * len(user_ids))

    def not_reached(self) -> StoreError:
        if self.replica.loss:
            return StoreError(str(self.replica.loss))
        return Unreachable(f"the store {self.description} is down: this worker has not yet been able to read it")

    async def add(self, by_user: Mapping[str, Posted], probe: bool = False) -> Added:
        """Stores each user's rows in one step with what is to be counted of them. A probe's count for nothing."""
        ids = dict(zip(map(self.keys.user, by_user), by_user, strict=True))
        posted = list(zip(ids, by_user.values(), strict=True))
        new_events, refused_ms = 0, {}
        for start in range(0, len(posted), USERS_AT_ONCE):
            async with self.timeout():
                await self.open()
                by_server: dict[str, dict[bytes, Posted]] = defaultdict(dict)
                for key, rows in posted[start : start + USERS_AT_ONCE]:
                    by_server[self.backend.server_of(key)][key] = rows
                for outcomes in await asyncio.gather(*(self._submit(*pair, probe) for pair in by_server.items())):
                    new_events += count_new(outcomes, Chosen)
                    for key, outcome in outcomes.items():
                        if isinstance(outcome, Outcome) and outcome.refused_ms:
                            refused_ms[ids[key]] = outcome.refused_ms
        if not (probe or self.keys.is_sharded):
            await self._catch_up_briefly()
        return Added(new_events, refused_ms)

    async def set_items(self, ids: list[str], records: list[dict[str, Any]], delivery: Delivery | None = None) -> None:
        """Sets what each record names, and removes what it gives as None."""
        if ids:
            await self.items.describe(ids, records, delivery=delivery, timeout=self._opened)
            await self._catch_up_briefly()

    async def get_item(self, item_id: str) -> dict[str, Any] | None:
        """An item's attributes, with what other workers have just written; None if it is unknown or deleted."""
        async with self.timeout():
            await (self.replica.catch_up(only_catalog=True) if self.replica.is_loaded else self.replica.renew())
        return self.catalog.items.get(item_id)

    async def delete_item(self, item_id: str) -> None:
        async with self._opened():
            await self.items.delete([item_id])
        await self._catch_up_briefly()

    async def merge_user(self, user_id: str, from_id: str) -> int:
        """Returns how many events moved."""
        async with self._opened():
            return await self._merger.merge(self.keys.user(user_id), self.keys.user(from_id))

    async def delete_user(self, user_id: str) -> Deletions:
        """Returns the deletions: this user's, and those of the users who were merged into them."""
        async with self._opened():
            return await self.users.delete(self.keys.user(user_id))

    async def deletions(self) -> Deletions:
        """Every deletion in the namespace. A time may be up to a second before its request."""
        await self.open()
        return await self.users.deletions()

    async def deleted_until(self, user_ids: Sequence[str]) -> list[int]:
        """For each user, the time up to which events were deleted; 0 if never."""
        await self.open()
        return [state.record.deleted_until_ms for state in await self.users.load(list(map(self.keys.user, user_ids)))]

    async def merges(self, user_ids: Sequence[str]) -> list[list[tuple[int, bytes]]]:
        """For each user, the times up to which events went to another user, each with that user's hash."""
        await self.open()
        return [one.merged_into for one in await self.users.identities(list(map(self.keys.user, user_ids)))]

    async def refresh(self) -> None:
        """Brings the catalogue up to date, and loads it if it must."""
        await self.replica.catch_up()
        await self.replica.renew()

    async def follow(self) -> None:
        """Refreshes and tidies for ever, through outages. Tidying can take seconds, so it has its own task."""
        purge_at = 0.0

        async def keep_up() -> None:
            self.backend.warm()
            try:
                await self.replica.poll()
            except StoreError:
                self.reachable = False
                raise
            self.reachable = True

        async def tidy() -> None:
            nonlocal purge_at
            if self.reachable:
                await self.replica.renew()
                await self.replica.compact()
                if monotonic() > purge_at:
                    purge_at = monotonic() + _PURGE_EVERY_S
                    await self.backend.purge()

        await asyncio.gather(_repeat(keep_up, "keeping up with the store"), _repeat(tidy, "tidying the store"))

    async def close(self) -> None:
        await self._openings.close()
        for rounds in self._event_writes.values():
            await rounds.close()
        await self.replica.close()
        await self.users.close()
        await self.backend.close()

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

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[None]:
        async with self.timeout():
            await self.open()
            yield

    async def _open(self) -> None:
        self.keys.is_sharded = await self.backend.is_sharded([shard + CHANGES for shard in self.keys.shards])
        if not self._is_open:
            await self.backend.require_no_eviction(self.keys.logs(CHANGES))
        await upgrade(self.snapshots, self.users)
        self.backend.warm()
        self._is_open = True

    def _submit(self, server: str, posted: dict[bytes, Posted], probe: bool) -> asyncio.Future[Outcomes]:
        if (server, probe) not in self._event_writes:
            self._event_writes[server, probe] = Rounds(partial(self._write_events, None if probe else CHANGES))
        return self._event_writes[server, probe].submit(posted)

    async def _write_events(self, log: bytes | None, requests: list[dict[bytes, Posted]]) -> list[Outcomes]:
        """Concurrent requests share one read, one write and one entry, and so never conflict with each other."""
        together: dict[bytes, Posted] = {}
        for key, posted in chain.from_iterable(request.items() for request in requests):
            together[key] = together[key] | posted if key in together else posted
        outcomes, shares = await self.users.add(together, log), []
        for request in requests:
            shares.append({key: outcomes[key] for key in request})
            for key in request:  # only the first request counts the changes
                if isinstance(outcome := outcomes[key], Outcome):
                    outcomes[key] = Outcome((), outcome.refused_ms)
        return shares

    async def _catch_up_briefly(self) -> None:
        """So that a worker sees its own writes at once. If it fails or is slow, `follow` makes up for it."""
        if self.replica.is_loaded:
            with suppress(StoreError):
                async with self.timeout():
                    await self.replica.catch_up(only_catalog=True)


def count_new(outcomes: Outcomes, kind: type[Any]) -> int:
    """How many new events, or skips, some writes have stored. Raises the first fault, if one failed."""
    changes: list[Change] = []
    for outcome in outcomes.values():
        if isinstance(outcome, StoreError):
            raise type(outcome)(str(outcome))
        changes += outcome.changes
    return sum([change.run.kinds.count(NEW) for change in changes if isinstance(change, kind)])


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
