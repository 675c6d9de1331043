"""What a Kafka message may hold: one event, or one change to an item."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from confluent_kafka import Message

from marsrank.consumer.formats import UNREADABLE, decode_fields, unwrapped
from marsrank.ranker.requests.messages import bad_request
from marsrank.server.ingest_schemas import Item, NewEvent


class TopicEvent(NewEvent, forbid_unknown_fields=False, kw_only=True):
    """A topic has other readers too, so an event's other fields are left alone, like a log's other columns."""


decode_event = msgspec.json.Decoder(TopicEvent).decode
decode_item = msgspec.json.Decoder(Item).decode


@dataclass
class Batch:
    events: list[NewEvent] = field(default_factory=list)
    event_messages: list[Message] = field(default_factory=list)
    items: list[tuple[Message, Item]] = field(default_factory=list)
    bad: list[tuple[Message, str]] = field(default_factory=list)  # each with its cause

    @classmethod
    def decode(cls, messages: Sequence[Message]) -> "Batch":
        batch = cls()
        for message in messages:
            try:
                batch.events.append(decode_event(message.value() or b""))
                batch.event_messages.append(message)
            except UNREADABLE:
                batch._add_other(message)
        return batch

    def _add_other(self, message: Message) -> None:
        value = unwrapped(message.value() or b"")
        try:
            if decode_fields(value).keys() & {"user_id", "timestamp"}:
                self.events.append(decode_event(value))
                self.event_messages.append(message)
            else:
                self.items.append((message, decode_item(value)))
        except msgspec.ValidationError as error:
            self.bad.append((message, str(bad_request(error))))
        except UNREADABLE as error:
            self.bad.append((message, f"is not JSON: {error}" if value else "is empty"))
