"""The consumer's own Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge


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
        self.kafka_errors = Counter("marsrank_kafka_errors", "Errors of the Kafka client.", registry=registry)
        self.write_errors = Counter(
            "marsrank_kafka_write_errors", "Failures of the store or the journal.", registry=registry
        )
