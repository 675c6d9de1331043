"""One catalogue in memory: a snapshot, and then all that the change logs have after it."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from itertools import groupby, islice
from time import monotonic

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.events import CLOCK_SLACK_MS, now_ms
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.store.backends.backend import Entry
from marsrank.store.catalog.chunks import ITEMS_IN_CHUNK, ItemsChunk, LinksChunk
from marsrank.store.catalog.counting import RunCounter
from marsrank.store.catalog.snapshots import Snapshot, Snapshots
from marsrank.store.changes import Change, Chosen, Described, ItemsDeleted, UserErased, changes_in
from marsrank.store.errors import CatalogLost, StoreError
from marsrank.store.keys import CHANGES
from marsrank.store.log import ANYWHERE, START, CursorLost, cursor_of, pages_after
from marsrank.store.rounds import shared

# No event is more than CLOCK_SLACK_MS ahead of its writer's clock, and clocks differ a little.
_CLOCK_FAULT_MS = 6 * CLOCK_SLACK_MS
_LOST = (
    "part of the catalogue is missing from the store (evicted or deleted?), so lists are refused. Restore a backup, or "
    "run `marsrank import` and then post and delete again what its files do not hold"
)

logger = logging.getLogger(__name__)


class Follower:
    """It is loaded once. When it can follow no further, or the store has a new edition, another takes its place."""

    def __init__(self, snapshots: Snapshots, salvages: bool = False) -> None:
        self.salvages = salvages  # it takes what is left of a damaged catalogue, in order to write a whole one
        self.catalog = Catalog()
        self.counter, self.turn = RunCounter(self.catalog), asyncio.Lock()  # whoever changes the catalogue has the turn
        self.snapshot = Snapshot()  # the one that it started from
        self.cursors = dict(self.snapshot.cursors)
        self.is_following = self.has_loaded = False
        self.has_gap = False  # part of the store was missing, so the snapshot should be replaced
        self.erasures: dict[bytes, tuple[int, float]] = {}  # by log: the last one's position, and when it was read
        self.in_models: Flags = np.zeros(1, bool)  # by row
        self._snapshots, self._backend, self._keys = snapshots, snapshots.backend, snapshots.keys
        self._reads = {log: shared(partial(self._read_on, log)) for log in self._keys.logs(CHANGES)}

    async def load(self, snapshot: Snapshot) -> None:
        """Afterwards it is following, unless a newer snapshot took this one's place meanwhile."""
        self.snapshot, self.cursors = snapshot, dict(snapshot.cursors)
        if not snapshot.name and await self._snapshots.had_head() and not await self._accept_gap():
            return
        await asyncio.to_thread(self.catalog.reserve, snapshot.items + 1)
        on_thread = partial(asyncio.get_running_loop().run_in_executor, None)
        of_links = on_thread(self.catalog.links.touch, snapshot.items + 1)
        rows = np.arange(snapshot.items + 1, dtype=np.int32)
        async for chunk in self._snapshots.read(snapshot):
            if chunk is None:
                if not await self._accept_gap():
                    return
                break
            if not isinstance(chunk, ItemsChunk):
                await of_links
            if isinstance(chunk, LinksChunk):  # most of a snapshot, so the next one is read meanwhile
                of_links = on_thread(chunk.add_to, self.catalog, rows)
            else:
                chunk.add_to(self.catalog, rows)
            await asyncio.sleep(0)
        await of_links
        self.catalog.hide_only_shown(np.flatnonzero(self.catalog.skips.first_ms[: self.catalog.skips.size]))
        self.is_following = True
        await self.catch_up()
        self.has_loaded = True

    async def catch_up(self, only_catalog: bool = False) -> None:
        """Applies every entry that the logs had at the call. A shard whose server is down is left for later."""
        if only_catalog or len(self._reads) == 1:
            return await self._reads[self._keys.changes].submit(None)
        own, *of_shards = await self.start_catching_up()
        for fault in own, *(fault for fault in of_shards if not isinstance(fault, StoreError)):
            if fault:
                raise fault
        return None

    def start_catching_up(self) -> asyncio.Future[list[BaseException | None]]:
        return asyncio.gather(*(reads.submit(None) for reads in self._reads.values()), return_exceptions=True)

    async def add_model_items(self, ids: Iterable[str]) -> Ints:
        """As `catalog.add`, in short steps. It writes nothing, and keeps the items from being forgotten."""
        parts: list[Ints] = [np.zeros(0, np.int64)]
        left = iter(ids)
        while some := list(islice(left, ITEMS_IN_CHUNK)):
            async with self.turn:
                parts.append(await self.counter.add_items(some))
            await asyncio.sleep(0)
        rows = np.concatenate(parts)
        self.in_models = with_room(self.in_models, len(self.catalog.items.ids))
        self.in_models[rows] = True
        return rows

    async def retire(self) -> None:
        """Stops following once the reads under way have ended. Their callers get no error."""
        self.is_following = False
        await self.start_catching_up()
        await self.close()

    async def close(self) -> None:
        self.is_following = False
        reads, self._reads = self._reads, {}  # they refer to this follower, and a cycle would keep it in memory
        for rounds in reads.values():
            await rounds.close()

    async def _read_on(self, log: bytes) -> None:
        if not self.is_following:
            return
        await self._mend_clock()  # for every log, or a shard's events would be counted as long past
        try:
            async for page in pages_after(self._backend, log, self.cursors.get(log, START)):
                async with self.turn:
                    await self._apply(log, page)
        except CursorLost:
            is_at_start = self.cursors.get(log) == self.snapshot.cursors.get(log)
            if not (is_at_start and await self._accept_gap(of_items=log == self._keys.changes)):
                self.is_following = False
                return
            self.cursors[log] = ANYWHERE
            await self._read_on(log)

    async def _apply(self, log: bytes, page: list[Entry]) -> None:
        changes = []
        for entry in page:
            changes += (own := changes_in(entry))
            if UserErased in map(type, own):
                self.erasures[log] = entry.position, self.erasures.get(log, (0, monotonic()))[1]
        try:
            for kind, alike in groupby(changes, lambda one: type(one) in (Described, ItemsDeleted) and type(one)):
                await (self._change_items if kind else self._count)(list(alike))
        except BaseException:
            self.is_following = False  # a fault half-way must lead to a new load, and not to a second count
            raise
        self.cursors[log] = cursor_of(page[-1])

    async def _count(self, changes: list[Change]) -> None:
        if runs := [change.run for change in changes if isinstance(change, Chosen)]:
            await self.counter.count(*await self.counter.activity(runs, self._present_if_before))
        if len(runs) < len(changes):
            await self.counter.count_reports(changes, self._present_if_before)

    async def _change_items(self, changes: list[Change]) -> None:
        # A deletion looks through all rows of links, so those that come together share that.
        if deleted := [item for change in changes if isinstance(change, ItemsDeleted) for item in change.ids]:
            await self.counter.add_items(deleted)
            self.catalog.delete(deleted)
        for change in changes:
            if isinstance(change, Described):
                await self.counter.add_items(change.ids)
                self.catalog.items.merge(change.ids, change.records, change.only_gaps)
                await asyncio.sleep(0)

    async def _mend_clock(self) -> None:
        if present_ms := await self._present_if_before(max(self.catalog.trend.newest_ms, self.catalog.skips.newest_ms)):
            async with self.turn:
                self.catalog.rewind(present_ms)

    async def _present_if_before(self, time_ms: int) -> int:
        """The present, if this time is far ahead of both our clock and the store's. One of them alone may be slow."""
        if time_ms <= now_ms() + _CLOCK_FAULT_MS:
            return 0
        present_ms = max(now_ms(), await self._backend.clock_ms(self._keys.head))
        return present_ms if time_ms > present_ms + _CLOCK_FAULT_MS else 0

    async def _accept_gap(self, of_items: bool = True) -> bool:
        """False if what is missing was removed because a newer snapshot includes it. A shard's log holds only counts,
        which lists can do without. The rest says which items are hidden."""
        if (await self._snapshots.head())[1].current != self.snapshot:
            return False
        if of_items and not self.salvages:
            if self.has_loaded:  # a new load decides: the whole store may have been flushed
                return False
            raise CatalogLost(_LOST)
        if not self.has_gap:
            logger.warning("part of the catalogue is missing from the store (evicted or deleted?); using what is left")
        self.has_gap = True
        return True
