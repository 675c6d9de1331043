"""The service's own counts, and a monitor for each model version."""

import asyncio
import logging
from pathlib import Path
from weakref import WeakValueDictionary

from marsrank.monitoring.tally import Tally
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.versions.card import ModelCard

COUNTERS = {
    "events": "Events accepted over HTTP.",
    "graph_runs": "Runs of a model. Requests that are ready together share one.",
    "graph_cpu_seconds": "CPU time of those runs.",
    "store_errors": "Reads and writes that the store failed, or answered too late.",
    "shadow_scored": "Requests that the shadow version scored.",
    "shadow_dropped": "Requests that the shadow version skipped.",
    "journal_dropped": "Records that the journal could not keep.",
}
ENDPOINTS = ("score", "rank", "events", "items", "other")
STATUSES = ("200", "400", "401", "403", "404", "405", "413", "422", "500", "503", "other")
FLUSH_EVERY_S = 0.25

log = logging.getLogger("marsrank")


class Monitor:
    def __init__(self, folder: Path, window_s: float) -> None:
        self._folder, self._window_s = folder, window_s
        self.counters = Tally(folder, "counters", (len(COUNTERS),))
        self.responses = Tally(folder, "responses", (len(ENDPOINTS), len(STATUSES)))
        self._counter_cell = {name: cell for cell, name in enumerate(COUNTERS)}
        self._status_cell = {int(status): cell for cell, status in enumerate(STATUSES[:-1])}
        self._versions: WeakValueDictionary[str, VersionMonitor] = WeakValueDictionary()
        self._last_store_error = ""

    def for_version(self, version: str, card: ModelCard) -> VersionMonitor:
        monitor = self._versions.get(version) or VersionMonitor(self._folder, version, card, self._window_s)
        self._versions[version] = monitor
        return monitor

    def count(self, name: str, amount: float = 1) -> None:
        self.counters.cells[self._counter_cell[name]] += amount

    def responded(self, endpoint: int, status: int) -> None:
        self.responses.cells[endpoint * len(STATUSES) + self._status_cell.get(status, len(STATUSES) - 1)] += 1

    def store_failed(self, error: Exception) -> None:
        self.count("store_errors")
        if str(error) != self._last_store_error:
            self._last_store_error = str(error)
            log.warning("%s", error)

    def flush(self) -> None:
        for monitor in list(self._versions.values()):
            monitor.flush()

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_EVERY_S)
            self.flush()
