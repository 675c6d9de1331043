"""The store: users' histories, and the catalogue of items with its trend and links."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from itertools import chain
from time import monotonic
from typing import Any, Self

from msgspec import Struct

from marsrank.deletions import Deletions
from marsrank.errors import MarsrankError
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.routes import MOST_BARE_ITEMS, STORED_EVENTS
from marsrank.store.backends.urls import backend_for
from marsrank.store.catalog.item_writer import Delivery, ItemWriter
from marsrank.store.catalog.own_writes import OwnWrites
from marsrank.store.catalog.replica import Replica
from marsrank.store.catalog.snapshots import Snapshots
from marsrank.store.changes import Chosen, count_new
from marsrank.store.deadline import Deadline, Limit
from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.keys import CHANGES, Keys
from marsrank.store.rounds import Rounds, shared
from marsrank.store.upgrade.migration import upgrade
from marsrank.store.users.merging import Merger
from marsrank.store.users.record import MOST_EVENTS
from marsrank.store.users.state import Posted
from marsrank.store.users.users import Deliver, Outcomes, UserRecords

__all__ = ["Store", "StoreError"]

USERS_AT_ONCE = 500  # a few milliseconds of work, so that requests are served in between
_WRITE_WAIT_S = 1.5
_POLL_S = 0.5
_PURGE_EVERY_S = 60.0
_CATCH_UP_WAIT_S = 0.025  # it comes on top of a score's deadline, if the store freezes just after a write

logger = logging.getLogger(__name__)


class Added(Struct, gc=False):
    new_events: int
    refused_ms: dict[str, Collection[int]]  # by user: the times of rows that a deletion kept out


_Rows = list[tuple[bytes, str, Posted]]  # each with its user's key and id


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
        self._event_writes: dict[tuple[str, bool], Rounds[_Rows, Added | StoreError]] = {}
        self._write_deadline = Deadline(_WRITE_WAIT_S)
        self._late = Unreachable(f"the store {self.description} timed out: no answer within {_WRITE_WAIT_S} s")
        self.own_writes, self._read_deadline = OwnWrites(self.replica), Deadline(_CATCH_UP_WAIT_S)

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
        rows, added = list(by_user.items()), Added(0, {})
        for start in range(0, len(rows), USERS_AT_ONCE):
            async with self.timeout():
                await self.open()
                writes = self._submit(rows[start : start + USERS_AT_ONCE], probe)
                for share in await asyncio.gather(*writes) if len(writes) > 1 else [await writes[0]]:
                    if isinstance(share, StoreError):
                        raise copy(share)
                    added.new_events += share.new_events
                    added.refused_ms |= share.refused_ms
        if not (probe or self.keys.is_sharded) and self.own_writes.write_waits():
            await self.own_writes.catch_up(self.timeout())
        return added

    async def catch_up_for_read(self) -> None:
        await self.own_writes.catch_up(self._read_deadline.limit(self._late))

    async def set_items(self, ids: list[str], records: list[dict[str, Any]], delivery: Delivery | None = None) -> None:
        """Sets what each record names, and removes what it gives as None."""
        if ids:
            await self.items.describe(ids, records, delivery=delivery, timeout=self._opened)
            await self.own_writes.catch_up(self.timeout())

    async def get_item(self, item_id: str) -> dict[str, Any] | None:
        """An item's attributes, with what other workers have just written; None if it is unknown or deleted."""
        async with self.timeout():
            await (self.replica.catch_up(only_catalog=True) if self.replica.is_loaded else self.replica.renew())
        return self.catalog.items.get(item_id)

    async def delete_item(self, item_id: str) -> None:
        async with self._opened():
            await self.items.delete([item_id])
        await self.own_writes.catch_up(self.timeout())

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

    async def refresh(self) -> None:
        """Brings the catalogue up to date, and loads it if it must."""
        await self.replica.catch_up()
        await self.replica.renew()

    async def follow(self) -> None:
        """Refreshes and tidies for ever, through outages. Tidying can take seconds, so it has its own task."""
        purge_at = 0.0

        async def keep_up() -> None:
            self.backend.warm()
            written = self.own_writes.written
            try:
                await self.replica.poll()
            except StoreError:
                self.reachable = False
                raise
            self.reachable = True
            self.own_writes.note_counted(written)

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

    def timeout(self) -> Limit:
        return self._write_deadline.limit(self._late)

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

    def _submit(self, rows: list[tuple[str, Posted]], probe: bool) -> list[asyncio.Future[Added | StoreError]]:
        by_server: dict[str, _Rows] = defaultdict(list)
        for user_id, posted in rows:
            key = self.keys.user(user_id)
            by_server[self.backend.server_of(key) if self.keys.is_sharded else ""].append((key, user_id, posted))
        for server in by_server:
            if (server, probe) not in self._event_writes:
                self._event_writes[server, probe] = Rounds(partial(self._write_events, None if probe else CHANGES))
        return [self._event_writes[server, probe].submit(own) for server, own in by_server.items()]

    async def _write_events(self, log: bytes | None, requests: list[_Rows]) -> list[Added | StoreError]:
        """Concurrent requests share one read, one write and one entry, and so never conflict with each other."""
        together: dict[bytes, Posted] = {}
        for key, _, posted in chain.from_iterable(requests):
            together[key] = together[key] | posted if key in together else posted
        outcomes = await self.users.add(together, log)
        return [_share_of(outcomes, request) for request in requests]


def _share_of(outcomes: Outcomes, request: _Rows) -> Added | StoreError:
    added, fault = Added(0, {}), None
    for key, user_id, _ in request:
        if isinstance(outcome := outcomes[key], StoreError):
            fault = fault or outcome
            continue
        if outcome.refused_ms:
            added.refused_ms[user_id] = outcome.refused_ms
        added.new_events += count_new(outcome.changes, Chosen)
        outcome.changes = ()  # only a user's first request counts them
    return fault or added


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
