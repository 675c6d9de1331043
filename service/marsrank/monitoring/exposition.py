"""The Prometheus page. Every figure comes from counts summed over workers, so any worker gives the same one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from marsrank.arrays import Floats
from marsrank.monitoring.drift import DriftReport
from marsrank.monitoring.metrics import METRICS, SharedMetrics
from marsrank.monitoring.monitor import Monitor
from marsrank.monitoring.version_monitor import MARS_EDGES, VersionMonitor
from marsrank.ranker.routes import ROUTES, TIERS
from marsrank.versions.reference import BINS

DRIFT_LABELS = ["version", "signal", "route", "tier", "k"]
MARS_HELP = {"lambda": "Decay rate k, per day; 0 is the fastest.", "alpha": "The weight of decay rate k."}


@dataclass(frozen=True)
class Watched:
    role: str  # active, canary, shadow or arm
    monitor: VersionMonitor
    drift: DriftReport


@dataclass(frozen=True)
class Page:
    monitor: Monitor
    versions: list[Watched]  # the active one first
    version_refused: bool
    shelves_refused: bool
    store_reachable: bool
    store_empty: bool

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from declared_metrics(self.monitor)
        yield from self._state()
        yield from self._mars()
        yield from self._drift()
        yield from self._drift_counts()

    def _state(self) -> Iterator[Metric]:
        info = GaugeMetricFamily("marsrank_model_info", "The versions that serve.", labels=["version", "role"])
        digests = GaugeMetricFamily("marsrank_model_digest_info", "Their content.", labels=["version", "digest"])
        for one in self.versions:
            info.add_metric([one.monitor.version, one.role], 1)
            digests.add_metric([one.monitor.version, one.monitor.digest], 1)
        yield from (info, digests)
        yield GaugeMetricFamily("marsrank_model_refused", "1 while a new version is refused.", self.version_refused)
        yield GaugeMetricFamily("marsrank_shelves_refused", "1 while shelves.toml is refused.", self.shelves_refused)
        yield GaugeMetricFamily("marsrank_store_reachable", "1 while the store answers.", self.store_reachable)
        yield GaugeMetricFamily("marsrank_store_empty", "1 while it answers and holds no event.", self.store_empty)

    def _mars(self) -> Iterator[Metric]:
        totals = [(one.monitor.version, one.monitor.mars.total()) for one in self.versions]
        for kind, (signal, edges) in enumerate(MARS_EDGES.items()):
            labels = ["version", "route", "tier", "k"]
            family = HistogramMetricFamily(f"marsrank_mars_{signal}", MARS_HELP[signal], labels=labels)
            for version, rows in totals:
                for route, tier, k in np.argwhere(rows[:, kind].any(axis=-1)):
                    _add_histogram(
                        family, [version, ROUTES[route], TIERS[tier], str(k)], edges, rows[route, kind, tier, k]
                    )
            yield family

    def _drift(self) -> Iterator[Metric]:
        distance = GaugeMetricFamily("marsrank_drift_psi", "The window's distance from training.", labels=DRIFT_LABELS)
        samples = GaugeMetricFamily("marsrank_drift_samples", "Requests in the window.", labels=DRIFT_LABELS)
        alarm = GaugeMetricFamily("marsrank_drift_alarm", "1 if /v1/drift says drifted.", labels=DRIFT_LABELS[:1])
        for one in self.versions:
            alarm.add_metric([one.monitor.version], one.drift.status == "drifted")
            for signal in one.drift.signals:
                names = [one.monitor.version, signal.signal, signal.route, signal.tier, signal.k]
                samples.add_metric(names, signal.samples)
                if signal.psi is not None:
                    distance.add_metric(names, signal.psi)
        yield from (distance, samples, alarm)
        feed = self.versions[0].drift.feed
        yield GaugeMetricFamily("marsrank_feed_events_per_second", "Over about an hour.", feed.events_per_second)
        yield GaugeMetricFamily(
            "marsrank_feed_age_limit_seconds", "Past this age the feed is stalled.", feed.age_limit_s
        )
        if feed.newest_event_age_s is not None:
            yield GaugeMetricFamily("marsrank_feed_age_seconds", "The newest event's age.", feed.newest_event_age_s)

    def _drift_counts(self) -> Iterator[Metric]:
        """What the recording rules need, to compute drift over replicas."""
        labels = [*DRIFT_LABELS, "bin"]
        observed = CounterMetricFamily("marsrank_drift_observations", "Live values in each bin.", labels=labels)
        expected = GaugeMetricFamily("marsrank_drift_reference_share", "Training's share in each bin.", labels=labels)
        for one in self.versions:
            ever = one.monitor.window.ever().reshape(-1, BINS).tolist()
            for reference, counts in zip(one.monitor.distributions, ever, strict=False):
                names = [one.monitor.version, reference.signal, reference.route, reference.tier, reference.k]
                for number, share in enumerate(reference.shares):
                    observed.add_metric([*names, str(number)], counts[number])
                    expected.add_metric([*names, str(number)], share)
        yield from (observed, expected)


def declared_metrics(series: SharedMetrics) -> Iterator[Metric]:
    totals = series.totals()
    for name, declared in METRICS.items():
        if declared.edges:
            histogram = HistogramMetricFamily(f"marsrank_{name}", declared.help, labels=declared.labels)
            for labels, row in totals[name].items():
                _add_histogram(histogram, labels, declared.edges, row)
            yield histogram
        else:
            counter = CounterMetricFamily(f"marsrank_{name}", declared.help, labels=declared.labels)
            for labels, row in totals[name].items():
                counter.add_metric(labels, row[0])
            yield counter
    # The histogram already counts the requests, so a second counter would only cost each of them time.
    requests = CounterMetricFamily("marsrank_requests", "Scored requests.", labels=METRICS["request_seconds"].labels)
    for labels, row in totals["request_seconds"].items():
        requests.add_metric(labels, row[:-1].sum())
    yield requests


def _add_histogram(family: HistogramMetricFamily, labels: Sequence[str], edges: Sequence[float], row: Floats) -> None:
    buckets = zip([*map(str, edges), "+Inf"], np.cumsum(row[:-1]).tolist(), strict=True)
    family.add_metric(labels, list(buckets), row[-1])
