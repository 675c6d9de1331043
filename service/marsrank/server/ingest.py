"""Events, items, merges and deletions on their way to the store, from HTTP or from Kafka."""

from collections.abc import Callable
from contextlib import suppress
from itertools import compress, count
from typing import Any, NamedTuple

import msgspec

from marsrank.events import REJECTED, Event, action_names, now_ms, place_text
from marsrank.journal.format import DeletedRecord, EventsRecord, MergedRecord, PostedEvent
from marsrank.journal.writer import Journal
from marsrank.ranker.catalog.items import AVAILABLE
from marsrank.ranker.requests.messages import MAX_LIST_VALUES, BadRequestError, Message, bad_request
from marsrank.ranker.requests.query import check_count, id_text, label_of, to_events
from marsrank.ranker.requests.request_ids import was_explored
from marsrank.ranker.spelling import CATEGORY, feature_name
from marsrank.ranker.vectors import packed, read_vector
from marsrank.server.ingest_schemas import (
    Accepted,
    Deleted,
    EventsRequest,
    Item,
    ItemsRequest,
    Merged,
    MergeRequest,
    NewEvent,
    Rejected,
    StoredItem,
)
from marsrank.store.catalog.item_writer import Delivery, TooManyAttributes
from marsrank.store.store import Store
from marsrank.store.users.merging import TooManyMerges
from marsrank.store.users.state import Posted, distinct_skips

# Adds to a counter, which is given by its name and its labels.
Count = Callable[[str, float, tuple[str, ...]], None]


class _UnreadEvents(Message):
    events: list[msgspec.Raw]
    skip_bad: bool = False
    probe: bool = False


_decode_request = msgspec.json.Decoder(EventsRequest).decode
_decode_event = msgspec.json.Decoder(NewEvent).decode


def decode_events(body: bytes | bytearray) -> EventsRequest:
    """With `skip_bad`, a request in which an event breaks the schema keeps its events as JSON, for `Writer` to read
    and reject one by one."""
    try:
        return _decode_request(body)
    except (msgspec.ValidationError, UnicodeDecodeError) as fault:
        try:
            unread = msgspec.json.decode(body, type=_UnreadEvents)
        except RecursionError:
            raise fault from None
        if not unread.skip_bad:
            raise
    events: list[Any] = unread.events
    return EventsRequest(events, unread.skip_bad, unread.probe)


class _Batch(NamedTuple):
    given: list[NewEvent]
    events: list[Event]


class Writer:
    """A batch is checked whole before any of it is written."""

    def __init__(
        self, store: Store, count: Count, journal: Journal | None, max_batch: int, negative_actions: str
    ) -> None:
        self._store, self._count, self._journal, self._max_batch = store, count, journal, max_batch
        self._negative_actions = action_names(negative_actions)

    async def add_events(self, request: EventsRequest, arrived_ms: int, trace_id: str | None = None) -> Accepted:
        check_count("events", request.events, self._max_batch)
        batch, rejected = _good_events(request.events, arrived_ms) if request.skip_bad else (None, None)
        given, events = batch or _batch(request.events, arrived_ms)
        labels = [label_of(one, self._negative_actions) for one in given]
        added = await self._store.add(_by_user(given, events, labels), request.probe)
        not_stored = None
        if refused_ms := added.refused_ms:
            kept = [
                event[0] not in refused_ms.get(str(one.user_id), ()) for one, event in zip(given, events, strict=True)
            ]
            given, events, labels = (
                list(compress(given, kept)),
                list(compress(events, kept)),
                list(compress(labels, kept)),
            )
            not_stored = _not_stored(kept, rejected or [])
        self._count("events", len(events), ())
        if not request.probe:
            for one, event, label in zip(given, events, labels, strict=True):
                if one.request_id and label in (1, None):
                    self._count("clicks", 1, ("true" if was_explored(one.request_id, event[1]) else "false",))
            if self._journal and events:
                self._journal.add(len(events), _events_record, given, events, labels, trace_id, arrived_ms)
        return Accepted(len(events), rejected, not_stored or None)

    async def set_items(self, request: ItemsRequest, delivery: Delivery | None = None) -> Accepted:
        check_count("items", request.items, self._max_batch)
        ids = [id_text(f"items[{index}].item_id", item.item_id) for index, item in enumerate(request.items)]
        records = [_attributes(index, item) for index, item in enumerate(request.items)]
        try:
            await self._store.set_items(ids, records, delivery)
        except TooManyAttributes as error:
            raise BadRequestError("items[].features", str(error)) from None
        return Accepted(len(ids))

    async def get_item(self, item_id: str) -> StoredItem | None:
        attributes = await self._store.get_item(id_text("item_id", item_id))
        if attributes is None:
            return None
        items = self._store.catalog.items
        features = {name: value for name, value in attributes.items() if name not in (CATEGORY, AVAILABLE)}
        return StoredItem(item_id, attributes.get(CATEGORY), features, bool(items.available[items.rows[item_id]]))

    async def delete_item(self, item_id: str) -> Deleted:
        await self._store.delete_item(id_text("item_id", item_id))
        return Deleted(True)

    async def merge_user(
        self, user_id: str, request: MergeRequest, arrived_ms: int, trace_id: str | None = None
    ) -> Merged:
        user_id, from_id = id_text("user_id", user_id), id_text("from", request.from_)
        if from_id == user_id:
            return Merged(0)
        try:
            moved = await self._store.merge_user(user_id, from_id)
        except TooManyMerges as error:
            raise BadRequestError("from", str(error)) from None
        if self._journal:
            self._journal.add(1, MergedRecord, user_id, from_id, arrived_ms, trace_id)
        return Merged(moved)

    async def delete_user(self, user_id: str) -> Deleted:
        for user_hash, until_ms in (await self._store.delete_user(id_text("user_id", user_id))).items():
            if self._journal:
                self._journal.add(1, DeletedRecord, user_hash, max(until_ms, now_ms()))
        return Deleted(True)


def _batch(given: list[NewEvent], arrived_ms: int) -> _Batch:
    for index, message in enumerate(given):
        if not isinstance(message.user_id, str):
            id_text(f"events[{index}].user_id", message.user_id)
    return _Batch(given, to_events("events", given, arrived_ms, len(given)))


def _by_user(given: list[NewEvent], events: list[Event], labels: list[int | None]) -> dict[str, Posted]:
    by_user: dict[str, Any] = {}
    for message, event, label in zip(given, events, labels, strict=True):
        if (user_id := str(message.user_id)) not in by_user:
            by_user[user_id] = Posted([], [], [], {}, {})
        posted = by_user[user_id]
        if label == 0:
            posted.skips.append((event[0], event[1], place_text(message.position)))
            posted.lists[event[0]] = message.request_id
        elif label == REJECTED:
            posted.rejections.append(event)
        else:
            posted.events.append(event)
            if label or message.request_id:
                posted.cited[event] = place_text(message.position), message.request_id
    if len(by_user) < len(given):
        for posted in by_user.values():
            posted.events, posted.rejections = sorted(set(posted.events)), sorted(set(posted.rejections))
            posted.skips = distinct_skips(posted.skips)
    return by_user


def _not_stored(kept: list[bool], rejected: list[Rejected]) -> list[Rejected]:
    """`kept` has no place for the events that were rejected."""
    bad, found = {one.index for one in rejected}, []
    for is_kept, index in zip(kept, (index for index in count() if index not in bad), strict=False):
        if not is_kept:
            field = f"events[{index}].timestamp"
            found.append(Rejected(index, field, f"{field}: is from before the user's deletion, so it was not stored"))
    return found


def _good_events(given: list[Any], arrived_ms: int) -> tuple[_Batch, list[Rejected]]:
    if msgspec.Raw not in map(type, given):
        with suppress(BadRequestError):  # nearly always all are good, and checking them together is quicker
            return _batch(given, arrived_ms), []
    good, rejected = [], []
    for index, unchecked in enumerate(given):
        try:
            good.append(_checked(unchecked, arrived_ms))
        except BadRequestError as error:
            name = error.field.removeprefix("events[0].")
            field = f"events[{index}]" if name == "body" else f"events[{index}].{name}"
            rejected.append(Rejected(index, field, f"{field}: {error.cause}"))
    return _batch(good, arrived_ms), rejected


def _checked(given: NewEvent | msgspec.Raw, arrived_ms: int) -> NewEvent:
    try:
        event = _decode_event(given) if isinstance(given, msgspec.Raw) else given
    except msgspec.ValidationError as error:
        raise bad_request(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BadRequestError("body", "is not JSON in UTF-8") from None
    _batch([event], arrived_ms)
    return event


def _attributes(index: int, item: Item) -> dict[str, Any]:
    named = {CATEGORY: item.category, AVAILABLE: item.available}
    record = (item.features or {}) | {name: value for name, value in named.items() if value is not msgspec.UNSET}
    if not all(map(feature_name, record)):
        raise BadRequestError(f"items[{index}].features", "a name must not be blank")
    return {name: _as_stored(index, name, value) for name, value in record.items()}


def _as_stored(index: int, name: str, value: Any) -> Any:
    if not isinstance(value, list) or len(value) <= MAX_LIST_VALUES:
        return _within_64_bits(value)
    field = f"items[{index}].features.{name}"
    if feature_name(name) == CATEGORY or not set(map(type, value)) <= {int, float}:
        raise BadRequestError(field, f"has {len(value):,} values, and only a vector has more than {MAX_LIST_VALUES}")
    try:
        return packed(read_vector(value))
    except ValueError as error:
        raise BadRequestError(field, f"is a vector that {error}") from None


def _within_64_bits(value: Any) -> Any:
    """A larger integer is an id or a code, and is kept as text."""
    if isinstance(value, list):
        return list(map(_within_64_bits, value))
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value


def _events_record(
    given: list[NewEvent], events: list[Event], labels: list[int | None], trace_id: str | None, arrived_ms: int
) -> EventsRecord:
    posted = [
        PostedEvent(str(one.user_id), *event, label, one.request_id, one.position, one.value)
        for one, event, label in zip(given, events, labels, strict=True)
    ]
    return EventsRecord(posted, trace_id, arrived_ms)
