"""The POST routes, from a body to a body. They carry nearly all traffic, so they skip FastAPI's routing."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from marsrank.ranker.messages import (
    Accepted,
    EventsRequest,
    ItemsRequest,
    RankAnswer,
    RankRequest,
    ScoreAnswer,
    ScoreRequest,
)
from marsrank.server.service import Service

encode = msgspec.json.Encoder().encode


async def score(service: Service, request: ScoreRequest, arrived_ms: int) -> bytes:
    """Scores candidates for one user. A candidate's score does not depend on the other candidates."""
    return await service.scorer.answer(request, arrived_ms)


async def rank(service: Service, request: RankRequest, arrived_ms: int) -> bytes:
    """Scores candidates, and returns the best first. Ties keep the order of `items`."""
    return await service.scorer.answer(request, arrived_ms)


async def events(service: Service, request: EventsRequest, arrived_ms: int) -> bytes:
    """Adds events to histories and to the item trend. Sending one again changes nothing."""
    await service.writer.add_events(request.events, arrived_ms)
    return encode(Accepted(len(request.events)))


async def items(service: Service, request: ItemsRequest, arrived_ms: int) -> bytes:
    """Sets items' categories (several joined by `|`) and features."""
    await service.writer.set_items(request.items)
    return encode(Accepted(len(request.items)))


class Post(NamedTuple):
    handle: Callable[[Service, Any, int], Awaitable[bytes]]
    decoder: msgspec.json.Decoder[Any]
    answer: type
    example: dict[str, Any]


SCORE_EXAMPLE = {"user_id": "u1", "items": ["i1", "i2", "i3"]}
EVENT_EXAMPLE = {"user_id": "u1", "item_id": "i1", "timestamp": "2026-01-15T09:30:00Z"}
POSTS = {
    "/v1/score": Post(score, msgspec.json.Decoder(ScoreRequest), ScoreAnswer, SCORE_EXAMPLE),
    "/v1/rank": Post(rank, msgspec.json.Decoder(RankRequest), RankAnswer, SCORE_EXAMPLE | {"top_k": 2}),
    "/v1/events": Post(events, msgspec.json.Decoder(EventsRequest), Accepted, {"events": [EVENT_EXAMPLE]}),
    "/v1/items": Post(
        items, msgspec.json.Decoder(ItemsRequest), Accepted, {"items": [{"item_id": "i1", "category": "books"}]}
    ),
}
