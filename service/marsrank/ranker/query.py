"""Checks a request's meaning, and puts it in the form that scoring uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from marsrank.events import AHEAD, CLOCK_SLACK_MS, MAX_ID_LENGTH, Event, parse_time_ms
from marsrank.ranker.history import History
from marsrank.ranker.messages import BadRequestError, Candidate, ListRequest, PastEvent, ScoreRequest

Record = dict[str, Any]
Kind = Literal["score", "rank", "recommend", "similar"]
NO_HISTORY = History.of([])


@dataclass(slots=True)
class Query:
    user_id: str | None
    items: list[str]  # the candidates; for `similar` the basket; for `recommend` none
    t_now_ms: int
    item_features: list[Record] | None = None
    user_features: Record | None = None
    context: Record | None = None
    history: History = NO_HISTORY  # all stored events before t_now_ms; the model reads the newest
    kind: Kind = "score"
    top_k: int | None = None
    rules: ListRequest | None = None
    explain: bool = False
    degraded: bool = False  # the store failed, so the history is empty


def to_query(request: ScoreRequest, arrived_ms: int, max_candidates: int) -> Query:
    check_count("items", request.items, max_candidates)
    if request.user_id is None and request.history is None:
        raise BadRequestError("user_id", "is required, unless `history` is given")
    try:
        t_now_ms = arrived_ms if request.at is None else parse_time_ms(request.at)
    except ValueError as error:
        raise _bad_time("at", request.at, error) from None
    user_id = None if request.user_id is None else id_text("user_id", request.user_id)
    query = Query(user_id, cast(list[str], request.items), t_now_ms, None, request.user_features, request.context)
    try:
        # The quickest test that all are plain strings, as they nearly always are.
        "".join(query.items)
    except TypeError:
        candidates = [item if isinstance(item, Candidate) else Candidate(item) for item in request.items]
        query.items = [id_text(f"items[{index}]", item.item_id) for index, item in enumerate(candidates)]
        query.item_features = [item.features or {} for item in candidates]
    return query


def to_events(field: str, events: Sequence[PastEvent], clock_ms: int, limit: int) -> list[Event]:
    check_count(field, events, limit)
    checked: list[Event] = []
    latest_ms = clock_ms + CLOCK_SLACK_MS
    for event in events:
        try:
            if (timestamp_ms := parse_time_ms(event.timestamp)) > latest_ms:
                raise ValueError(AHEAD)
        except ValueError as error:
            raise _bad_time(f"{field}[{len(checked)}].timestamp", event.timestamp, error) from None
        if not isinstance(item_id := event.item_id, str):
            item_id = id_text(f"{field}[{len(checked)}].item_id", item_id)
        checked.append((timestamp_ms, item_id, event.action or ""))
    return checked


def id_text(field: str, value: str | int) -> str:
    text = str(value)
    if not 1 <= len(text) <= MAX_ID_LENGTH:
        raise BadRequestError(field, f"an id has 1 to {MAX_ID_LENGTH} characters")
    return text


def check_count(field: str, values: Sequence[Any], limit: int) -> None:
    if len(values) > limit:
        raise BadRequestError(field, f"holds {len(values):,} entries, and the limit is {limit:,}")


def _bad_time(field: str, value: object, cause: ValueError) -> BadRequestError:
    return BadRequestError(field, f"{value!r} {cause}")
