"""The counters and histograms that the service declares. A new one is a line in METRICS."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from math import isfinite
from typing import NamedTuple

from marsrank.arrays import Floats
from marsrank.monitoring.tally import TallyFile

Labels = tuple[str, ...]


class Declaration(NamedTuple):
    """A counter, or a histogram if it has edges."""

    help: str
    labels: Labels = ()
    edges: tuple[float, ...] = ()


LATENCY_EDGES_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
METRICS = {
    "request_seconds": Declaration("From a parsed request to its scores.", ("version", "route"), LATENCY_EDGES_S),
    "responses": Declaration("Answers under /v1.", ("endpoint", "status")),
    "degraded": Declaration("Requests scored without the store.", ("version",)),
    "events": Declaration("Events accepted over HTTP."),
    "listed_items": Declaration("Places in lists, by whether exploration gave them.", ("explored",)),
    "clicks": Declaration("Clicks that cite a list, by whether exploration had placed the item.", ("explored",)),
    "shelf_requests": Declaration("Lists that were asked of a shelf.", ("shelf", "arm")),
    "shelf_items": Declaration("Places in those lists.", ("shelf", "arm")),
    "graph_runs": Declaration("Runs of a model. Requests that are ready together share one."),
    "graph_cpu_seconds": Declaration("CPU time of those runs."),
    "store_errors": Declaration("Reads and writes that the store failed, or answered too late."),
    "store_flushes": Declaration("Times that a worker found the store wiped."),
    "shadow_scored": Declaration("Requests that the shadow version scored."),
    "shadow_dropped": Declaration("Requests that the shadow version skipped."),
    "journal_dropped": Declaration("Records that the journal could not keep."),
    "journal_erasure_failures": Declaration("Sweeps that could not remove deleted users from all of the journal."),
    "access_log_dropped": Declaration("Lines of the access log that nobody took."),
}
_PREFIX = b"series "  # the file also holds each version's arrays


class SharedMetrics:
    """A series for each metric and values of its labels. It starts when it is first counted, if only with nothing."""

    def __init__(self, file: TallyFile) -> None:
        self._file = file
        self._starts: dict[str, dict[Labels, int]] = {name: {} for name in METRICS}

    def count(self, name: str, amount: float = 1, labels: Labels = ()) -> None:
        start = self._starts[name].get(labels) or self._add(name, labels)
        self._file.numbers[start] += amount

    def observe(self, name: str, values: Iterable[float], labels: Labels = ()) -> None:
        start = self._starts[name].get(labels) or self._add(name, labels)
        numbers, edges, total = self._file.numbers, METRICS[name].edges, 0.0
        for value in filter(isfinite, values):  # one NaN would spoil the sum for ever
            numbers[start + bisect_left(edges, value)] += 1
            total += value
        numbers[start + len(edges) + 1] += total

    def totals(self) -> dict[str, dict[Labels, Floats]]:
        """Summed over the workers. A histogram's numbers are its buckets, the one beyond the last edge, and the sum."""
        sums: dict[bytes, Floats] = {}
        for arrays in self._file.of_each_worker():
            sums |= {key: sums.get(key, 0) + numbers for key, numbers in arrays.items() if key.startswith(_PREFIX)}
        totals: dict[str, dict[Labels, Floats]] = defaultdict(dict)
        for key, numbers in sums.items():
            name, *labels = json.loads(key.removeprefix(_PREFIX))
            totals[name][tuple(labels)] = numbers
        return totals

    def _add(self, name: str, labels: Labels) -> int:
        declared = METRICS[name]
        if len(labels) != len(declared.labels):
            raise ValueError(f"the metric {name} has the labels {declared.labels}, and was given {labels}")
        key = _PREFIX + json.dumps([name, *map(str, labels)]).encode()
        self._starts[name][labels] = start = self._file.start_of(key, len(declared.edges) + 2 if declared.edges else 1)
        return start
