"""What a worker reports to: its counters and latencies, and a monitor for each model version."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from weakref import WeakValueDictionary

from marsrank.monitoring.metrics import METRICS, SharedMetrics
from marsrank.monitoring.tally import TallyFile
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.result import Result
from marsrank.ranker.routes import ROUTES, Route
from marsrank.versions.card import ModelCard

ENDPOINTS = ("score", "rank", "recommend", "similar", "events", "items", "other")
STATUSES = {status: str(status) for status in (200, 400, 401, 403, 404, 405, 413, 422, 431, 500, 503)}
FLUSH_EVERY_S = 0.25
REPEAT_WARNING_AFTER_S = 60.0

log = logging.getLogger("marsrank")


class Monitor(SharedMetrics):
    """Count only from the event loop's thread. All workers of a service get the same `folder`."""

    def __init__(self, folder: Path, window_s: float) -> None:
        super().__init__(TallyFile(folder))
        self._window_s = window_s
        self._versions: WeakValueDictionary[tuple[str, str], VersionMonitor] = WeakValueDictionary()
        self._warned: tuple[str, float] = ("", 0.0)
        self._restored_at = float("-inf")
        # An alert cannot see a counter rise from nothing, so every series that is known starts at zero.
        for name, declared in METRICS.items():
            if not declared.labels:
                self.count(name, 0)
        for name, explored in product(("listed_items", "clicks"), ("true", "false")):
            self.count(name, 0, (explored,))
        for labels in product(ENDPOINTS, [*STATUSES.values(), "other"]):
            self.count("responses", 0, labels)

    def responded(self, endpoint: str, status: int) -> None:
        self.count("responses", 1, (endpoint, STATUSES.get(status, "other")))

    def served(self, version: str, results: Sequence[Result], seconds: Sequence[float]) -> None:
        by_route: dict[Route, list[float]] = defaultdict(list)
        listed = explored = 0
        for result, own in zip(results, seconds, strict=True):
            by_route[result.route].append(own)
            if result.query.degraded:
                self.count("degraded", 1, (version,))
            if result.query.rules and not result.query.rules.probe:
                listed, explored = listed + len(result.items), explored + len(result.explored)
                if result.query.shelf is not None:
                    labels = result.query.shelf, result.query.arm or ""
                    self.count("shelf_requests", 1, labels)
                    self.count("shelf_items", len(result.items), labels)
        if listed:
            self.count("listed_items", listed - explored, ("false",))
            self.count("listed_items", explored, ("true",))
        for route, latencies in by_route.items():
            self.observe("request_seconds", latencies, (version, route))

    def store_failed(self, error: Exception) -> None:
        self.count("store_errors")
        self._warn(str(error))

    def for_version(self, version: str, digest: str, card: ModelCard) -> VersionMonitor:
        self.count("degraded", 0, (version,))
        for route in ROUTES:
            self.observe("request_seconds", (), (version, route))
        monitor = self._versions.get((version, digest))
        monitor = monitor or VersionMonitor(self._file, version, card, self._window_s, digest)
        self._versions[version, digest] = monitor
        self.flush()
        return monitor

    def flush(self) -> None:
        try:
            if self._file.restore():
                self._restored_at = time.monotonic()
        except OSError as error:
            self._warn(f"the metrics cannot be written: {error}")
        for monitor in list(self._versions.values()):
            monitor.flush()

    async def settle(self) -> None:
        """Call before reading totals. After a loss of the folder, the other workers need a moment to write again."""
        self.flush()
        await asyncio.sleep(max(0, self._restored_at + 2 * FLUSH_EVERY_S - time.monotonic()))

    def close(self) -> None:
        self._file.close()

    def _warn(self, text: str) -> None:
        if text != self._warned[0] or time.monotonic() > self._warned[1] + REPEAT_WARNING_AFTER_S:
            self._warned = text, time.monotonic()
            log.warning("%s", text)
