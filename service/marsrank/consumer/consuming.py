"""Moves messages from Kafka to the store. An offset is committed only once the store and the journal have its message.

A message can therefore come twice, which does no harm: the store counts an event once, however often it is sent.
"""

import asyncio
import gc
import logging
import os
import signal
from contextlib import AsyncExitStack, closing
from pathlib import Path

from confluent_kafka import Message
from prometheus_client import start_http_server

from marsrank.consumer.messages import Batch
from marsrank.consumer.metrics import Metrics
from marsrank.consumer.set_aside import SetAside
from marsrank.consumer.settings import Subscription
from marsrank.consumer.topics import BATCH, Partition, Topics
from marsrank.events import now_ms
from marsrank.journal.writer import Journal
from marsrank.ranker.requests.messages import BadRequestError
from marsrank.server.ingest import Writer
from marsrank.server.ingest_schemas import EventsRequest, Item, ItemsRequest
from marsrank.store.catalog.item_writer import Delivery
from marsrank.store.errors import StoreError
from marsrank.store.settings import StoreSettings
from marsrank.store.store import Store

RETRY_AFTER_S = 1.0

log = logging.getLogger("marsrank")


class Pipeline:
    def __init__(
        self, store: Store, journal: Journal | None, rejected: SetAside, metrics: Metrics, negative_actions: str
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
                    await self._set_aside(bad)
                    del self._deliveries[partition]
                    topics.failures.note(partition[0], len(messages) - len(bad), bad)
                    self._metrics.stored.inc(len(messages) - len(bad))
                    topics.mark_stored(partition, taken.pop(partition)[-1])
            except StoreError as error:
                log.warning("%s; trying again", error)
                self._metrics.write_errors.inc()
                for partition, messages in taken.items():
                    topics.put_back(partition, messages[0].offset() or 0)
                await asyncio.sleep(RETRY_AFTER_S)
            else:
                topics.failures.check()
            topics.commit()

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

    async def _set_aside(self, bad: list[tuple[Message, str]]) -> None:
        if not bad:
            return
        try:
            await asyncio.to_thread(self._rejected.add, bad)
        except OSError as error:
            raise StoreError(f"bad messages cannot be set aside: {error}") from None
        self._metrics.set_aside.inc(len(bad))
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
        set_aside = SetAside(rejected)
        if metrics_address:
            server, _ = start_http_server(metrics_address[1], metrics_address[0], metrics.registry)
            stack.callback(server.shutdown)
        topics = stack.enter_context(closing(Topics(subscription, metrics)))
        store = settings.open_store()
        stack.push_async_callback(store.close)
        stack.callback(asyncio.create_task(set_aside.follow(store.deletions, metrics.erasure_failures.inc)).cancel)
        journal = Journal(journal_folder, journal_max_mb, on_dropped=lambda _: None) if journal_folder else None
        if journal:
            stack.push_async_callback(journal.close)
            erasing = journal.eraser.follow(store.deletions, metrics.erasure_failures.inc)
            stack.callback(asyncio.create_task(erasing).cancel)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        group = subscription.properties["group.id"]
        print(f"Reading {', '.join(subscription.topics)} as a member of {group}, into {store.description}", flush=True)
        gc.set_threshold(50_000)  # a batch is many short-lived objects, which the collector would walk again and again
        await Pipeline(store, journal, set_aside, metrics, negative_actions).run(topics, stopping)
