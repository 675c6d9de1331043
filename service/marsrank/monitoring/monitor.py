"""A worker's counters and latencies, and a monitor for each model version. Workers share them through a folder."""

import asyncio
import logging
import os
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

from prometheus_client import Counter, Histogram, values
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector

from marsrank.files import locked, make_private_folder, replacing
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.result import Result
from marsrank.ranker.routes import ROUTES, Route
from marsrank.versions.card import ModelCard

COUNTERS = {
    "events": "Events accepted over HTTP.",
    "graph_runs": "Runs of a model. Requests that are ready together share one.",
    "graph_cpu_seconds": "CPU time of those runs.",
    "store_errors": "Reads and writes that the store failed, or answered too late.",
    "store_flushes": "Times that a worker found the store wiped.",
    "shadow_scored": "Requests that the shadow version scored.",
    "shadow_dropped": "Requests that the shadow version skipped.",
    "journal_dropped": "Records that the journal could not keep.",
    "journal_erasure_failures": "Sweeps that could not remove deleted users from all of the journal.",
    "access_log_dropped": "Lines of the access log that nobody took.",
}
ENDPOINTS = ("score", "rank", "recommend", "similar", "events", "items", "other")
STATUSES = (200, 400, 401, 403, 404, 405, 413, 422, 431, 500, 503, "other")
LATENCY_EDGES_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
FLUSH_EVERY_S = 0.25
REPEAT_WARNING_AFTER_S = 60.0

log = logging.getLogger("marsrank")


class BatchHistogram(Histogram):
    def observe_all(self, amounts: list[float]) -> None:
        """One write for each bucket that gains. A write costs a microsecond, and a batch's latencies are alike."""
        self._sum.inc(sum(amounts))
        for bucket, alike in groupby(sorted(amounts), partial(bisect_left, self._upper_bounds)):
            self._buckets[bucket].inc(len(list(alike)))


class Monitor:
    """One for each process: prometheus-client keeps its multiprocess state in globals."""

    def __init__(self, folder: Path, window_s: float) -> None:
        self._folder, self._window_s = folder, window_s
        self._versions: WeakValueDictionary[tuple[str, str], VersionMonitor] = WeakValueDictionary()
        self._held: dict[Path, BinaryIO] = {}
        self._uncounted: list[tuple[str, int]] = []
        self._warned: tuple[str, float] = ("", 0.0)
        self._restored_at = float("-inf")
        make_private_folder(folder)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
        self._open()

    def count(self, name: str, amount: float = 1) -> None:
        self._counters[name].inc(amount)

    def responded(self, endpoint: str, status: int) -> None:
        """A batch's answers are counted in one write, in the loop's next turn."""
        if not self._uncounted:
            asyncio.get_running_loop().call_soon(self._count_responses)
        self._uncounted.append((endpoint, status))

    def served(self, version: str, results: Sequence[Result], seconds: Sequence[float]) -> None:
        by_route: dict[Route, list[float]] = defaultdict(list)
        for result, own in zip(results, seconds, strict=True):
            by_route[result.route].append(own)
            if result.query.degraded:
                self._degraded.labels(version).inc()
        for route, latencies in by_route.items():
            self._latencies[version, route].observe_all(latencies)

    def store_failed(self, error: Exception) -> None:
        self.count("store_errors")
        self._warn(str(error))

    def for_version(self, version: str, digest: str, card: ModelCard) -> VersionMonitor:
        self.flush()
        monitor = self._versions.get((version, digest))
        monitor = monitor or VersionMonitor(self._folder, version, card, self._window_s, digest)
        self._versions[version, digest] = monitor
        self._add_series(version)
        self.flush()
        return monitor

    def collect(self) -> Iterator[Metric]:
        """Summed over the workers, dead ones included."""
        files = [str(path) for path in self._folder.glob("[!.]*.db")]
        yield from MultiProcessCollector.merge(files)  # type: ignore[no-untyped-call]

    def flush(self) -> None:
        try:
            self._restore_files()
        except OSError as error:
            self._warn(f"the metrics cannot be written: {error}")
        for monitor in list(self._versions.values()):
            monitor.flush()

    async def settle(self) -> None:
        """Call before reading totals. After a loss of the folder, the other workers need a moment to write again."""
        self.flush()
        await asyncio.sleep(max(0, self._restored_at + 2 * FLUSH_EVERY_S - time.monotonic()))

    def close(self) -> None:
        self._value_class.close_all_files()
        while self._held:
            self._held.popitem()[1].close()

    def _count_responses(self) -> None:
        responses, self._uncounted = self._uncounted, []
        for (endpoint, status), alike in groupby(responses):
            (self._responses.get((endpoint, status)) or self._responses[endpoint, "other"]).inc(len(list(alike)))

    def _open(self) -> None:
        """Makes every series at once, since an alert cannot see a counter rise from nothing."""
        values.ValueClass = self._value_class = values.MultiProcessValue()  # type: ignore[no-untyped-call]
        self._counters = {name: Counter(f"marsrank_{name}", text, registry=None) for name, text in COUNTERS.items()}
        responses = Counter("marsrank_responses", "Answers under /v1.", ["endpoint", "status"], registry=None)
        self._responses = {labels: responses.labels(*labels) for labels in product(ENDPOINTS, STATUSES)}
        self._degraded = Counter("marsrank_degraded", "Requests scored without the store.", ["version"], registry=None)
        self._latency = BatchHistogram(
            "marsrank_request_seconds",
            "From a parsed request to its scores.",
            ["version", "route"],
            buckets=LATENCY_EDGES_S,
            registry=None,
        )
        self._latencies: dict[tuple[str, Route], BatchHistogram] = {}
        for version, _ in list(self._versions):
            self._add_series(version)

    def _add_series(self, version: str) -> None:
        self._degraded.labels(version)
        self._latencies |= {(version, route): self._latency.labels(version, route) for route in ROUTES}

    def _restore_files(self) -> None:
        """A cleaner may remove temporary files at any time. An open file can still be read, so each is kept open."""
        lost = [path for path, file in self._held.items() if not os.fstat(file.fileno()).st_nlink]
        tallies = [tally for monitor in self._versions.values() for tally in monitor.tallies if tally.is_lost]
        if lost or tallies:
            make_private_folder(self._folder)
            self._restored_at = time.monotonic()
        for tally in tallies:
            tally.reopen()
        if lost:
            with locked(self._folder / "restoring.lock"):
                # Another worker's file is restored too, in case it is dead. If it lives, it writes its own over this.
                for path in lost:
                    if path.stem.endswith(f"_{os.getpid()}") or not path.exists():
                        with replacing(path) as copy:
                            self._held[path].seek(0)
                            copy.write_bytes(self._held[path].read())
            self.close()
            self._open()
        for path in self._folder.glob("[!.]*.db"):
            if path not in self._held:
                self._held[path] = path.open("rb", buffering=0)

    def _warn(self, text: str) -> None:
        if text != self._warned[0] or time.monotonic() > self._warned[1] + REPEAT_WARNING_AFTER_S:
            self._warned = text, time.monotonic()
            log.warning("%s", text)
