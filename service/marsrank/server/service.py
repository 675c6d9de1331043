"""One worker's parts, and their life cycle."""

import asyncio
import ctypes
import gc
import logging
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from marsrank.journal.writer import Journal
from marsrank.monitoring.drift import FeedState, Rule, drift_report
from marsrank.monitoring.exposition import Page, Watched
from marsrank.monitoring.monitor import FLUSH_EVERY_S, Monitor
from marsrank.server.access_log import AccessLog
from marsrank.server.ingest import Writer
from marsrank.server.loaded_versions import LoadedVersions
from marsrank.server.scoring import Scorer
from marsrank.server.settings import Settings
from marsrank.store.errors import StoreError
from marsrank.versions.copies import SharedCopies
from marsrank.versions.pointer import POINTER
from marsrank.versions.shelves import SHELVES

# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, each with the highest value that glibc would choose by itself.
_MALLOC_OPTIONS = {-1: 64 << 20, -3: 32 << 20}

log = logging.getLogger("marsrank")


class Service:
    def __init__(self, settings: Settings, shared_folder: Path) -> None:
        """All workers of one service get the same `shared_folder`, for their counts and their copies of versions."""
        self.settings = settings
        self.store = settings.open_store(max_bare_items=settings.max_bare_items)
        self.monitor = Monitor(shared_folder, settings.drift_window_s)
        self.versions = LoadedVersions(settings, SharedCopies(shared_folder), self.store, self.monitor)
        dropped = partial(self.monitor.count, "journal_dropped")
        self.journal = Journal(settings.journal, settings.journal_max_mb, dropped) if settings.journal else None
        self.access_log = AccessLog(self.monitor) if settings.access_log else None
        self.scorer = Scorer(settings, self.store, self.versions, self.monitor, self.journal)
        self.writer = Writer(
            self.store, self.monitor.count, self.journal, settings.max_batch, settings.negative_actions
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close)
            # Loads and requests leave few cycles, and by default all that they hold is searched again and again.
            gc.set_threshold(50_000)
            await asyncio.gather(self._load_catalog(), self.versions.open_ahead())
            await self.versions.start()
            for job in self._background_jobs():
                stack.callback(asyncio.create_task(job).cancel)
            # What exists by now stays, and a full collection over it would pause requests for tens of milliseconds.
            gc.freeze()
            _keep_freed_memory()
            yield

    async def watched(self) -> list[Watched]:
        """Each version that serves, with its drift. The active one comes first."""
        await self.monitor.settle()
        settings, trend, versions = self.settings, self.store.catalog.trend, self.versions
        feed = FeedState(trend.newest_ms, trend.totals, trend.reference_ms)
        rule = Rule(
            settings.drift_window_s, settings.drift_min_samples, settings.drift_threshold, settings.drift_replays
        )
        roles = [("active", versions.active), ("canary", versions.canary), ("shadow", versions.shadow)]
        named = {one.name for _, one in roles if one}
        roles += [("arm", one) for name, one in sorted(versions.of_arms.items()) if name not in named]
        return [Watched(role, one.monitor, drift_report(one.monitor, feed, rule)) for role, one in roles if one]

    async def metrics_page(self) -> Page:
        watched, reachable = await self.watched(), self.store.reachable
        is_empty = reachable and not self.store.catalog.trend.newest_ms
        refused = self.versions.refusals
        return Page(self.monitor, watched, POINTER in refused, SHELVES in refused, reachable, is_empty)

    def _background_jobs(self) -> Iterator[Coroutine[None, None, None]]:
        yield from (self.store.follow(), self.versions.follow(), self.scorer.run_shadow(), self._keep_counting())
        if self.journal:
            failed = partial(self.monitor.count, "journal_erasure_failures")
            yield self.journal.eraser.follow(self.store.deletions, failed)
        if self.access_log:
            yield self.access_log.keep_writing()

    async def _load_catalog(self) -> None:
        try:
            await self.store.refresh()
        except StoreError as error:
            log.warning("%s. Until it answers, scores get the fallback and lists are refused", error)
        else:
            if not self.store.catalog.trend.newest_ms:
                log.warning("The store is empty, so every user is cold. `marsrank import EVENTS` fills it")

    async def _keep_counting(self) -> None:
        flushes = 0
        while True:
            await asyncio.sleep(FLUSH_EVERY_S)
            self.monitor.flush()
            self.monitor.count("store_flushes", self.store.replica.flushes - flushes)
            flushes = self.store.replica.flushes

    async def _close(self) -> None:
        await self.store.close()
        if self.journal:
            await self.journal.close()
        if self.access_log:
            await self.access_log.flush()
        self.monitor.flush()


def _keep_freed_memory() -> None:
    """By the luck of the heap's layout, glibc may give back a batch's arrays after each batch. Mapping their pages
    again adds a third to a large score."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, size in _MALLOC_OPTIONS.items():
            mallopt(option, size)
