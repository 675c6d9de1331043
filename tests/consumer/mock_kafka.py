"""librdkafka's mock cluster on loopback, and `marsrank consume` as a process. No real broker is packaged."""

import json
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import httpx
from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from tests.redis_servers import free_port, wait_until
from tests.running import COMMAND, environment

TOPIC = "events"
PARTITIONS = 4  # what the mock gives every topic


class MockKafka:
    """The cluster lives inside its producer. It keeps 5 MB of each partition."""

    def __enter__(self):
        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 0, "batch.num.messages": 500})
        (broker,) = self._producer.list_topics(TOPIC, timeout=30).brokers.values()
        self.port, self.address = broker.port, f"{broker.host}:{broker.port}"
        self.url, self.sent = f"kafka://{self.address}/{TOPIC}", 0
        return self

    def __exit__(self, *_):
        self._producer.close()

    def send(self, messages, partition=None):
        """`partition` is a function of a message. By default the partitions take turns."""
        for message in messages:
            value = json.dumps(message).encode() if isinstance(message, dict) else message
            self._producer.produce(
                TOPIC, value, partition=(partition(message) if partition else self.sent) % PARTITIONS
            )
            self.sent += 1
            if not self.sent % 50_000:
                self._producer.flush()
        assert not self._producer.flush(60)

    def committed(self, group="marsrank"):
        with closing(Consumer({"bootstrap.servers": self.address, "group.id": group})) as client:
            offsets = client.committed([TopicPartition(TOPIC, number) for number in range(PARTITIONS)], timeout=30)
        return sum(max(each.offset, 0) for each in offsets)

    def wait_for_commits(self):
        wait_until(lambda: self.committed() == self.sent, "every offset to be committed", 90)


class RunningConsumer:
    # The mock forms a group in seconds with the classic protocol, and at once with the newer one.
    def __init__(self, kafka, *words, config="group.protocol=consumer", prefix=(), **settings):
        self._command = [*prefix, *COMMAND, "consume", kafka.url, *map(str, words)]
        self._config, self._settings, self._port = config, settings, free_port()

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        (self.folder / "client.properties").write_text(self._config)
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*self._command, "--metrics-port", str(self._port), "--kafka-config", "client.properties"],
                env=environment(**self._settings),
                stdout=output,
                stderr=output,
                cwd=self.folder,
            )
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)
        output = self.output
        self._scratch.cleanup()
        assert "Traceback" not in output, output

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def samples(self, name, **labels):
        assert self.process.poll() is None, self.output
        with suppress(httpx.TransportError):
            text = httpx.get(f"http://127.0.0.1:{self._port}/metrics", trust_env=False).text
            samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
            return [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        return []

    def wait_for(self, total, name="marsrank_kafka_messages_total", **labels):
        wait_until(lambda: sum(self.samples(name, **labels)) == total, f"{name} to be {total}", 90)

    def wait_for_partitions(self, count):
        wait_until(lambda: len(self.samples("marsrank_kafka_lag_messages")) == count, f"{count} partitions", 90)
