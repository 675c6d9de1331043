"""Events, items and deletions on their way to the store. A batch is checked whole before any of it is written."""

from collections import defaultdict

import orjson

from marsrank.events import Event, now_ms
from marsrank.journal.format import DeletedRecord
from marsrank.journal.records import as_text, events_record
from marsrank.journal.writer import Journal
from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.features import CATEGORY
from marsrank.ranker.messages import Item, NewEvent
from marsrank.ranker.query import check_count, id_text, to_events
from marsrank.store.store import Store


class Writer:
    def __init__(self, store: Store, monitor: Monitor, journal: Journal | None, max_batch: int) -> None:
        self._store, self._monitor, self._journal, self._max_batch = store, monitor, journal, max_batch

    async def add_events(self, given: list[NewEvent], arrived_ms: int) -> None:
        events = to_events("events", given, arrived_ms, self._max_batch)
        by_user: dict[str, list[Event]] = defaultdict(list)
        for message, event in zip(given, events, strict=True):
            user_id = message.user_id
            if not isinstance(user_id, str):
                user_id = id_text("events[].user_id", user_id)
            if message.label != 0:
                by_user[user_id].append(event)
        if by_user:
            await self._store.add_events(by_user)
        self._monitor.count("events", len(events))
        if self._journal and events:
            self._journal.add(len(events), events_record, given, events)

    async def set_items(self, items: list[Item]) -> None:
        check_count("items", items, self._max_batch)
        attributes = {
            id_text(f"items[{index}].item_id", item.item_id): orjson.dumps(
                as_text(item.features) | as_text({CATEGORY: item.category})
            ).decode()
            for index, item in enumerate(items)
        }
        if attributes:
            await self._store.set_items(attributes)

    async def delete_user(self, user_id: str) -> None:
        await self._store.delete_user(user_id)
        if self._journal:
            self._journal.add(1, DeletedRecord.of, user_id, now_ms())
