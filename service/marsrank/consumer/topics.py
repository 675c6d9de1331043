"""This process's share of the subscribed topics, and how far the store has got in each partition."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import OFFSET_INVALID, Consumer, KafkaError, KafkaException, Message, TopicPartition

from marsrank.consumer.failures import Failures
from marsrank.consumer.metrics import Metrics
from marsrank.consumer.settings import Subscription
from marsrank.errors import MarsrankError

BATCH = 50_000  # reached only in a backlog, where one write of a history then takes several events
BATCH_WAIT_S = 0.1
CONNECT_WAIT_S = 10.0

Partition = tuple[str, int]
log = logging.getLogger("marsrank")


@dataclass
class _Progress:
    next: int = OFFSET_INVALID  # the first offset that has not been dealt with
    committed: int | None = None  # or about to be; None until the group has been asked
    is_rewound: bool = False  # so the client's position may be ahead of `next`


class Topics:
    def __init__(self, subscription: Subscription, metrics: Metrics) -> None:
        self._metrics, self.failures = metrics, Failures()
        self._errors: dict[int, str] = {}  # the first of each kind since messages last came
        self._progress: dict[Partition, _Progress] = {}
        try:
            self._client = Consumer({**subscription.properties, "log_level": 2, "error_cb": self._on_error})
        except KafkaException as error:
            raise MarsrankError(f"--kafka-config: {error.args[0].str()}") from None
        try:
            self._client.list_topics(subscription.topics[0], timeout=CONNECT_WAIT_S)
        except KafkaException as error:
            self._client.consume(BATCH, 0)  # runs the callbacks, which know the cause
            self.close()
            cause = next(iter(self._errors.values()), error.args[0].str())
            raise MarsrankError(f"cannot reach Kafka: {cause}") from None
        self._client.subscribe(subscription.topics, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def take(self) -> dict[Partition, list[Message]]:
        """The caller marks each partition's messages as stored or puts them back, and then calls `commit`."""
        taken = defaultdict(list)
        for message in self._client.consume(BATCH, BATCH_WAIT_S):
            if error := message.error():
                self._on_error(error)
            else:
                taken[message.topic() or "", message.partition() or 0].append(message)
        if taken:
            self._errors.clear()
        self._read_commits()
        # While messages flow, those of a silent partition may still wait in the client, whatever Kafka has deleted.
        for partition in self._progress.keys() & taken.keys() if taken else self._progress:
            if self._rewinds_after_loss(partition, taken[partition][0].offset() if partition in taken else None):
                taken.pop(partition, None)
        # The group may have rebalanced within that call.
        return {partition: messages for partition, messages in taken.items() if partition in self._progress}

    def mark_stored(self, partition: Partition, last: Message) -> None:
        progress = self._progress[partition]
        progress.next, progress.is_rewound = (last.offset() or 0) + 1, False

    def put_back(self, partition: Partition, offset: int) -> None:
        """Taking the messages again, in place of holding on to them, keeps this process a member of its group."""
        progress = self._progress[partition]
        progress.next, progress.is_rewound = offset, True
        self._client.seek(TopicPartition(*partition, offset))

    def commit(self) -> None:
        """Hands the client the offsets that it may commit, and measures the lag."""
        for position in self._client.position([TopicPartition(*partition) for partition in self._progress]):
            partition = position.topic, position.partition
            progress = self._progress[partition]
            if not progress.is_rewound:
                # The marker that ends a transaction takes an offset, and is no message.
                progress.next = max(progress.next, position.offset)
            if progress.next < 0:
                continue
            if progress.next != progress.committed and self.failures.may_commit(position.topic):
                with suppress(KafkaException):  # the partition has moved, and its new owner reads the messages again
                    self._client.store_offsets(offsets=[TopicPartition(*partition, progress.next)])
                    progress.committed = progress.next
            _, end = self._client.get_watermark_offsets(position, cached=True)
            self._metrics.lag.labels(*partition).set(max(end - progress.next, 0))

    def close(self) -> None:
        """Commits what `commit` has handed over, and leaves the group."""
        self._client.close()

    def _read_commits(self) -> None:
        unknown = [TopicPartition(*partition) for partition, one in self._progress.items() if one.committed is None]
        try:
            for each in self._client.committed(unknown, timeout=CONNECT_WAIT_S) if unknown else ():
                progress = self._progress[each.topic, each.partition]
                progress.committed = each.offset
                if each.offset >= 0:
                    self.failures.readable.add(each.topic)
                if progress.next < 0:
                    progress.next = each.offset
        except KafkaException as error:
            self._on_error(error.args[0])

    def _rewinds_after_loss(self, partition: Partition, first: int | None) -> bool:
        """Reports what Kafka deleted before it was read: the client passes over that in silence. `first` is the offset
        that came. Returns True if reading starts again at the oldest message."""
        progress = self._progress[partition]
        oldest, _ = self._client.get_watermark_offsets(TopicPartition(*partition), cached=True)
        resumed = oldest if first is None else min(first, oldest)
        if not 0 <= progress.next < resumed:
            return False
        lost = resumed - progress.next
        self._metrics.lost.inc(lost)
        log.error(
            "%d messages are lost: Kafka's retention deleted offsets %d to %d of %s [%d] before they were read",
            *(lost, progress.next, resumed - 1, *partition),
        )
        progress.next = resumed
        # With auto.offset.reset=latest, the client has also passed over all that Kafka still has.
        if rewinds := first != resumed:
            self.put_back(partition, resumed)
        return rewinds

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._progress[each.topic, each.partition] = _Progress()
            self._metrics.lag.labels(each.topic, each.partition).set(0)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._progress.pop((each.topic, each.partition), None)
            self._metrics.lag.remove(each.topic, each.partition)

    def _on_error(self, error: KafkaError) -> None:
        self._metrics.kafka_errors.inc()
        if error.fatal():
            raise MarsrankError(f"Kafka: {error.str()}")
        if error.code() not in self._errors:
            self._errors[error.code()] = error.str()
            log.warning("Kafka: %s", error.str())
