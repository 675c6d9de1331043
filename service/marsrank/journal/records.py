"""Builds journal records. This runs on the journal's thread, off the request's path."""

from collections.abc import Mapping

from marsrank.arrays import Floats
from marsrank.events import Event
from marsrank.journal.format import EventsRecord, ScoredRecord, pack_array
from marsrank.ranker.features import value_text
from marsrank.ranker.history import History
from marsrank.ranker.messages import NewEvent
from marsrank.ranker.preparing import Prepared
from marsrank.ranker.query import Query


def scored_record(
    request_id: str,
    version: str,
    query: Query,
    history: History,
    prepared: Prepared,
    scores: Floats,
    is_shadow: bool = False,
) -> ScoredRecord:
    return ScoredRecord(
        request_id=request_id,
        version=version,
        is_shadow=is_shadow,
        route=prepared.route,
        user_id=query.user_id,
        t_now_ms=query.t_now_ms,
        history=history[len(history) - prepared.events :].events(),
        items=query.items,
        item_features=[as_text(features) for features in query.item_features or []],
        user_features=as_text(query.user_features),
        context=as_text(query.context),
        inputs={name: pack_array(array) for name, array in prepared.inputs().items() if name != "item_keys"},
        scores=pack_array(scores),
    )


def events_record(given: list[NewEvent], events: list[Event]) -> EventsRecord:
    return EventsRecord(
        [
            (str(message.user_id), *event, None if message.label is None else int(message.label), message.request_id)
            for message, event in zip(given, events, strict=True)
        ]
    )


def as_text(values: Mapping[str, object] | None) -> dict[str, str]:
    return {name: value_text(value) for name, value in (values or {}).items() if value is not None}
