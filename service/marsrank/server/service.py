"""One worker's parts, and their life cycle."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from marsrank.journal.writer import Journal
from marsrank.monitoring.drift import DriftReport, FeedState, Rule, drift_report
from marsrank.monitoring.exposition import Page, Watched
from marsrank.monitoring.monitor import Monitor
from marsrank.server.ingest import Writer
from marsrank.server.loaded_versions import LoadedVersions, Serving
from marsrank.server.scoring import Scorer
from marsrank.server.settings import Settings
from marsrank.store.store import StoreError

log = logging.getLogger("marsrank")


class Service:
    def __init__(self, settings: Settings, shared_folder: Path) -> None:
        """All workers of one service get the same `shared_folder`, for their counts."""
        self.settings = settings
        self.store = settings.open_store()
        self.monitor = Monitor(shared_folder, settings.drift_window_s)
        self.roster = LoadedVersions(settings.models, self.store.catalog, self.monitor, settings.dense_from)
        self._journal = Journal(settings.journal, settings.journal_max_mb, self.monitor) if settings.journal else None
        self.scorer = Scorer(settings, self.store, self.roster, self.monitor, self._journal)
        self.writer = Writer(self.store, self.monitor, self._journal, settings.max_batch)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks: list[asyncio.Task[None]] = []
        try:
            await self._load_catalog()
            await self.roster.start()
            jobs = self.store.follow(), self.roster.follow(), self.monitor.keep_flushing(), self.scorer.run_shadow()
            tasks = [asyncio.create_task(job) for job in jobs]
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.monitor.flush()
            await self.store.close()
            if self._journal:
                self._journal.close()

    async def _load_catalog(self) -> None:
        try:
            await self.store.check()
            await self.store.refresh()
        except StoreError as error:
            log.warning("%s. The fallback answers until the store does", error)
        else:
            if not self.store.catalog.trend.newest_ms:
                log.warning("The store is empty, so every user is cold. `marsrank import EVENTS` fills it")

    def drift(self, serving: Serving) -> DriftReport:
        settings, trend = self.settings, self.store.catalog.trend
        serving.monitor.flush()
        rule = Rule(
            settings.drift_window_s, settings.drift_min_samples, settings.drift_threshold, settings.drift_replays
        )
        return drift_report(serving.monitor, FeedState(trend.newest_ms, trend.totals, trend.reference_ms), rule)

    def metrics_page(self) -> Page:
        roles = {"active": self.roster.active, "canary": self.roster.canary, "shadow": self.roster.shadow}
        watched = [Watched(role, serving.monitor, self.drift(serving)) for role, serving in roles.items() if serving]
        return Page(self.monitor, watched, self.roster.refusal is not None)
