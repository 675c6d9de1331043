"""Moves messages from Kafka to the store. An offset is committed only once the store and the journal have its message.

A message can therefore come twice, which does no harm: the store counts an event once, however often it is sent.
"""

import asyncio
import gc
import json
import logging
import os
import signal
from collections import defaultdict
from contextlib import AsyncExitStack, closing, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from prometheus_client import start_http_server

from marsrank.consumer.messages import Batch
from marsrank.consumer.metrics import Metrics
from marsrank.consumer.settings import Subscription
from marsrank.errors import MarsrankError
from marsrank.events import now_ms
from marsrank.journal.writer import Journal
from marsrank.ranker.requests.messages import BadRequestError
from marsrank.server.ingest import Writer
from marsrank.server.ingest_schemas import EventsRequest, Item, ItemsRequest
from marsrank.store.catalog.item_writer import Delivery
from marsrank.store.errors import StoreError
from marsrank.store.settings import StoreSettings
from marsrank.store.store import Store

BATCH = 50_000  # reached only in a backlog, where one write of a history then takes several events
BATCH_WAIT_S = 0.1
RETRY_AFTER_S = 1.0
CONNECT_WAIT_S = 10.0
SET_ASIDE_FILE_BYTES = 64 << 20
SET_ASIDE_VALUE_BYTES = 10_000

Partition = tuple[str, int]
log = logging.getLogger("marsrank")


class Topics:
    """This process's share of the subscribed topics, and how far the store has got in each partition."""

    def __init__(self, subscription: Subscription, metrics: Metrics) -> None:
        self._metrics = metrics
        self._errors: dict[int, str] = {}  # the first of each kind since messages last came
        self._next_offsets: dict[Partition, int] = {}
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
        taken = defaultdict(list)
        for message in self._client.consume(BATCH, BATCH_WAIT_S):
            if error := message.error():
                self._on_error(error)
            else:
                taken[message.topic() or "", message.partition() or 0].append(message)
        if taken:
            self._errors.clear()
        # The group may have rebalanced within that call.
        assigned = {(each.topic, each.partition) for each in self._client.assignment()}
        return {partition: messages for partition, messages in taken.items() if partition in assigned}

    def mark_stored(self, partition: Partition, last: Message) -> None:
        with suppress(KafkaException):  # the partition has moved, and its new owner reads the messages again
            self._client.store_offsets(last)
            self._next_offsets[partition] = (last.offset() or 0) + 1

    def put_back(self, partition: Partition, first: Message) -> None:
        """Taking the messages again, in place of holding on to them, keeps this process a member of its group."""
        self._next_offsets[partition] = first.offset() or 0
        self._client.seek(TopicPartition(*partition, self._next_offsets[partition]))

    def measure_lag(self) -> None:
        for partition, offset in self._next_offsets.items():
            _, end = self._client.get_watermark_offsets(TopicPartition(*partition), cached=True)
            self._metrics.lag.labels(*partition).set(max(end - offset, 0))

    def close(self) -> None:
        """Commits what is marked as stored, and leaves the group."""
        self._client.close()

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._metrics.lag.labels(each.topic, each.partition).set(0)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._next_offsets.pop((each.topic, each.partition), None)
            self._metrics.lag.remove(each.topic, each.partition)

    def _on_error(self, error: KafkaError) -> None:
        self._metrics.kafka_errors.inc()
        if error.fatal():
            raise MarsrankError(f"Kafka: {error.str()}")
        if error.code() not in self._errors:
            self._errors[error.code()] = error.str()
            log.warning("Kafka: %s", error.str())


class Pipeline:
    def __init__(
        self, store: Store, journal: Journal | None, rejected: logging.Handler, metrics: Metrics, negative_actions: str
    ) -> None:
        self._store, self._journal, self._rejected, self._metrics = store, journal, rejected, metrics
        self._writer = Writer(store, metrics.count, journal, BATCH, negative_actions)
        self._deliveries: dict[Partition, str] = {}  # the names of those that have not ended well yet

    async def run(self, topics: Topics, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            taken = await asyncio.to_thread(topics.take)
            try:
                for partition, messages in list(taken.items()):
                    delivery = self._deliveries.setdefault(partition, os.urandom(12).hex())
                    bad = await self._write(Batch.decode(messages), delivery)
                    del self._deliveries[partition]
                    self._set_aside(bad)
                    self._metrics.stored.inc(len(messages) - len(bad))
                    topics.mark_stored(partition, taken.pop(partition)[-1])
            except StoreError as error:
                log.warning("%s; trying again", error)
                self._metrics.write_errors.inc()
                for partition, messages in taken.items():
                    topics.put_back(partition, messages[0])
                await asyncio.sleep(RETRY_AFTER_S)
            topics.measure_lag()

    async def _write(self, batch: Batch, delivery: str) -> list[tuple[Message, str]]:
        """Returns the bad messages. If this raises, any part of the batch may have been written."""
        bad = batch.bad
        try:
            await self._set_items(batch.items, delivery)
        except BadRequestError:
            for message, item in batch.items:
                try:
                    await self._set_items([(message, item)], delivery)
                except BadRequestError as error:
                    bad.append((message, str(error).removeprefix("items[0].")))
        if batch.events:
            request = EventsRequest(batch.events, skip_bad=True)
            for each in (await self._writer.add_events(request, now_ms())).rejected or ():
                bad.append((batch.event_messages[each.index], each.detail.removeprefix(f"events[{each.index}].")))
        if self._journal and not await self._journal.flush():
            raise StoreError("the journal cannot be written")
        return bad

    async def _set_items(self, items: list[tuple[Message, Item]], delivery: str) -> None:
        offsets = [message.offset() or 0 for message, _ in items]
        await self._writer.set_items(ItemsRequest([item for _, item in items]), Delivery(delivery, offsets))

    def _set_aside(self, bad: list[tuple[Message, str]]) -> None:
        for message, cause in bad:
            place = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
            value = (message.value() or b"")[:SET_ASIDE_VALUE_BYTES].decode(errors="backslashreplace")
            self._rejected.handle(logging.makeLogRecord({"msg": json.dumps(place | {"cause": cause, "value": value})}))
        self._metrics.set_aside.inc(len(bad))
        if bad:
            log.warning("set aside %d of the messages; the first one's cause: %.200s", len(bad), bad[0][1])


async def consume(
    subscription: Subscription,
    settings: StoreSettings,
    rejected: Path,
    journal_folder: Path | None,
    journal_max_mb: float,
    metrics_address: tuple[str, int] | None,
    negative_actions: str,
) -> None:
    """Runs until SIGINT or SIGTERM."""
    metrics, stopping = Metrics(), asyncio.Event()
    async with AsyncExitStack() as stack:
        rejected.touch(mode=0o600)
        set_aside = stack.enter_context(closing(RotatingFileHandler(rejected, "a", SET_ASIDE_FILE_BYTES, 1, "utf-8")))
        if metrics_address:
            server, _ = start_http_server(metrics_address[1], metrics_address[0], metrics.registry)
            stack.callback(server.shutdown)
        topics = stack.enter_context(closing(Topics(subscription, metrics)))
        store = settings.open_store()
        stack.push_async_callback(store.close)
        journal = Journal(journal_folder, journal_max_mb, on_dropped=lambda _: None) if journal_folder else None
        if journal:
            stack.push_async_callback(journal.close)
            stack.callback(asyncio.create_task(journal.eraser.follow(store.deletions, metrics.write_errors.inc)).cancel)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        group = subscription.properties["group.id"]
        print(f"Reading {', '.join(subscription.topics)} as a member of {group}, into {store.description}", flush=True)
        gc.set_threshold(50_000)  # a batch is many short-lived objects, which the collector would walk again and again
        await Pipeline(store, journal, set_aside, metrics, negative_actions).run(topics, stopping)
