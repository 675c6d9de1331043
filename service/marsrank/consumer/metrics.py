"""The consumer's own Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from marsrank.monitoring.metrics import METRICS


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        messages = Counter("marsrank_kafka_messages", "Messages that were dealt with.", ["outcome"], registry=registry)
        self.stored, self.set_aside = messages.labels("stored"), messages.labels("set_aside")
        self.lag = Gauge(
            "marsrank_kafka_lag_messages",
            "Messages of a partition that the store does not have yet.",
            ["topic", "partition"],
            registry=registry,
        )
        self.lost = Counter(
            "marsrank_kafka_lost_messages", "Messages that Kafka deleted before they were read.", registry=registry
        )
        self.erasure_failures = Counter(
            "marsrank_journal_erasure_failures", METRICS["journal_erasure_failures"].help, registry=registry
        )
        self._clicks = Counter("marsrank_clicks", METRICS["clicks"].help, METRICS["clicks"].labels, registry=registry)
        self.kafka_errors = Counter("marsrank_kafka_errors", "Errors of the Kafka client.", registry=registry)
        self.write_errors = Counter(
            "marsrank_kafka_write_errors", "Failures of the store or the journal.", registry=registry
        )

    def count(self, name: str, amount: float, labels: tuple[str, ...]) -> None:
        """Of the service's counters it has the clicks alone. It counts messages, and not events."""
        if name == "clicks":
            self._clicks.labels(*labels).inc(amount)
