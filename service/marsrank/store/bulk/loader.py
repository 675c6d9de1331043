"""Writes a sorted log's batches and items to a store, and counts the events that were new."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.ranker.trend import Counts
from marsrank.store.bulk.batches import Batch, SortedLog
from marsrank.store.bulk.packing import first_records, packed_sizes
from marsrank.store.errors import Busy, Unreachable
from marsrank.store.merge import merge
from marsrank.store.stamps import STAMP_SIZE
from marsrank.store.store import Store

_USERS_AT_ONCE = 1000
_BATCHES_AT_ONCE = 3
_ATTEMPTS = 5

# A user of the batch, all of whose events were new; or the places in the batch of the events that were.
_New = int | list[int]


class Loader:
    def __init__(self, store: Store, log: SortedLog) -> None:
        self.events = self.new_events = 0
        self.changed_items = 0
        self._store = store
        self._item_ids, self._item_sizes = log.item_ids, packed_sizes(log.item_ids)
        self._uncounted: list[tuple[Ints, Ints]] = []  # items and times

    async def add_items(self, attributes: Mapping[str, str]) -> None:
        changed = attributes
        if changed:
            await _patiently(partial(self._store.publisher.describe, changed))
            self.changed_items += len(changed)

    async def add_events(self, batches: Iterator[Batch], on_written: Callable[[Batch], None]) -> None:
        async def write() -> None:
            for batch in batches:
                await self._add_batch(batch)
                self.events += len(batch.times_ms)
                on_written(batch)

        # Several at a time, so that we pack while the store writes.
        for fault in await asyncio.gather(*(write() for _ in range(_BATCHES_AT_ONCE)), return_exceptions=True):
            if fault:
                raise fault

    async def _add_batch(self, batch: Batch) -> None:
        store = self._store
        change = partial(self._change, batch, first_records(batch, self._item_sizes, store.max_events))
        landed: list[_New] = []
        try:
            for first in range(0, len(batch.user_ids), _USERS_AT_ONCE):
                user_ids = batch.user_ids[first : first + _USERS_AT_ONCE]
                wishes = dict(zip(map(store.keys.user, user_ids), range(first, first + len(user_ids)), strict=True))
                await _patiently(partial(store.rewriter.rewrite, wishes, change, store.lifetime_ms, landed))
        finally:
            new = _flags(batch, landed)
            self.new_events += int(new.sum())
            self._uncounted.append((batch.items[new], batch.times_ms[new]))
        # An entry costs by its items, not by its events. A crash loses the counts that wait here.
        if sum(len(items) for items, _ in self._uncounted) >= 2 * len(self._item_ids):
            await self.publish()

    def hand_over_counts(self) -> None:
        """Leaves the counts with the store, which sends them on its next flush or when it closes."""
        uncounted, self._uncounted = self._uncounted, []
        if any(len(items) for items, _ in uncounted):
            items, times_ms = (np.concatenate(parts) for parts in zip(*uncounted, strict=True))
            used = np.bincount(items, minlength=len(self._item_ids)) > 0
            places = np.cumsum(used) - 1
            self._store.publisher.count(Counts.of(self._item_ids[used].tolist(), places[items], times_ms))

    async def publish(self) -> None:
        self.hand_over_counts()
        await _patiently(self._store.publisher.flush)
        await _patiently(self._store.follower.catch_up)
        await _patiently(self._store.follower.compact)

    def _change(
        self, batch: Batch, first: list[bytes] | None, stored: bytes | None, user: int, stamp: bytes
    ) -> tuple[bytes, _New] | None:
        if first is not None:
            if stored is None:
                return stamp + first[user], user
            if stored[STAMP_SIZE:] == first[user]:
                return None
        events = batch.events_of(user)
        merged = merge(self._store.max_events, stored, events, stamp)
        if merged is None:
            return None
        packed, unseen = merged[0], set(merged[1])
        if len(unseen) == len(events):
            return packed, user
        return packed, [place for place, event in enumerate(events, int(batch.bounds[user])) if event in unseen]


def _flags(batch: Batch, landed: list[_New]) -> Flags:
    whole = np.zeros(len(batch.user_ids), bool)
    whole[[new for new in landed if isinstance(new, int)]] = True
    flags = np.repeat(whole, np.diff(batch.bounds))
    flags[[place for new in landed if isinstance(new, list) for place in new]] = True
    return flags


async def _patiently(step: Callable[[], Awaitable[None]]) -> None:
    """Nobody waits on an import by the millisecond, so it sits out a stall or a failover."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return await step()
        except (Unreachable, Busy):
            await asyncio.sleep(attempt)
    return await step()
