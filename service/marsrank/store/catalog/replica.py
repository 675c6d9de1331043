"""A worker's copy of the store's catalogue, from its first load through each new edition."""

import asyncio
import ctypes
import gc
import logging
from collections.abc import Awaitable, Callable

from marsrank.store.catalog.compaction import Compactor
from marsrank.store.catalog.counting import warm_up
from marsrank.store.catalog.follower import Follower
from marsrank.store.catalog.snapshots import Snapshots
from marsrank.store.errors import CatalogLost
from marsrank.store.rounds import shared

_REQUESTS_END_WITHIN_S = 0.5

logger = logging.getLogger(__name__)


class Replica:
    """The old catalogue goes on serving, and following if it can, until the new one is whole."""

    def __init__(self, snapshots: Snapshots, open_store: Callable[[], Awaitable[None]], most_bare_items: int) -> None:
        self.follower = Follower(snapshots)
        self.is_loaded = False
        self.loss: CatalogLost | None = None  # why it is not loaded, if the store answers
        self.salvages = False  # set by an import, which then writes a whole catalogue
        self.flushes = 0  # how often this process has found that the store lost its data
        # Called with each new follower before it takes over, so that rankers can move to its catalogue.
        self.on_load: Callable[[Follower], Awaitable[None]] | None = None
        self.compactor = Compactor(snapshots, most_bare_items)
        self._snapshots, self._open_store = snapshots, open_store
        self._successor: Follower | None = None
        self._renewals = shared(self._renew)

    async def catch_up(self, only_catalog: bool = False) -> None:
        for follower in self.follower, self._successor:
            if follower and follower.is_following:
                await follower.catch_up(only_catalog)

    async def poll(self) -> None:
        """As `catch_up`, but it waits for the catalogue's own log alone, so a frozen shard holds up no other."""
        for follower in self.follower, self._successor:
            if follower and follower.is_following and self._snapshots.keys.is_sharded:
                follower.start_catching_up()
        if self.follower.is_following:
            await self.catch_up(only_catalog=True)
        else:
            await self._snapshots.head()

    async def renew(self) -> None:
        """Loads a new catalogue if there is none yet, if it has lost its place, or if the store has a new edition."""
        await self._renewals.submit(None)

    async def compact(self) -> None:
        await self.compactor.compact(self.follower)

    async def close(self) -> None:
        await self._renewals.close()
        await self.follower.close()

    async def _renew(self) -> None:
        while not await self._is_current():
            if not (self.is_loaded or self.salvages):  # no request waits for an import's kernels
                await warm_up()
            await self._open_store()  # its data may have been replaced, by an earlier format's too
            self._successor = successor = Follower(self._snapshots, self.salvages)
            try:
                await successor.load((await self._snapshots.head())[1].current)
                if not successor.is_following:
                    await successor.close()
                    continue
                if self.on_load:
                    await self.on_load(successor)
            except BaseException as fault:
                if isinstance(fault, CatalogLost):
                    self.is_loaded, self.loss = False, CatalogLost(str(fault))  # its traceback holds a catalogue
                await successor.close()
                raise
            finally:
                self._successor = None
            await self._take_over(successor)

    async def _take_over(self, successor: Follower) -> None:
        self._report_loss(successor)
        retired, self.follower, self.is_loaded = self.follower, successor, True
        self.loss = None
        await retired.retire()
        if not self.salvages:  # an import will soon end
            asyncio.get_running_loop().call_later(_REQUESTS_END_WITHIN_S, return_free_memory)

    async def _is_current(self) -> bool:
        edition = self.follower.snapshot.edition
        return (
            self.is_loaded
            and self.follower.is_following
            and (await self._snapshots.head())[1].current.edition == edition
        )

    def _report_loss(self, successor: Follower) -> None:
        had, has = (one.catalog.trend.totals[-1] for one in (self.follower, successor))
        if has < had / 2:
            self.flushes += 1
            logger.error(
                "the store has lost its data (flushed, evicted or replaced?): its trend had %s events, and now has %s. "
                "Users are cold until a backup is restored or the log is imported again",
                *(f"{count:,.0f}" for count in (had, has)),
            )


def return_free_memory() -> None:
    """glibc would keep the pages of a load and of the last catalogue, and a worker would grow with each new one."""
    gc.collect()  # the traceback of a failed read can hold it in a cycle
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
