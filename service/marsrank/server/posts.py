"""The POST endpoints: what each takes and gives, and the function that answers it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder, encode

from marsrank.ranker.requests.messages import AnyRequest, Kind, RankAnswer, ScoreAnswer
from marsrank.ranker.requests.query import MESSAGES, decoder_of, id_text
from marsrank.server.ingest import decode_events
from marsrank.server.ingest_schemas import Accepted, EventsRequest, ItemsRequest, Merged, MergeRequest
from marsrank.server.service import Service

USERS, MERGE = "/v1/users/", "/merge"
MERGE_PATH = f"{USERS}{{user_id}}{MERGE}"


class PostContext(Struct, gc=False):
    """What an endpoint knows of a request, beside its body."""

    service: Service
    path: str
    arrived_ms: int
    read_only: bool
    trace_id: str | None


class PostEndpoint(NamedTuple):
    request: type
    answer: type
    handle: Callable[[PostContext, Any], Awaitable[bytes]]
    decode: Callable[[bytes | bytearray], Any]
    scores: bool  # false for an endpoint that writes to the store


def _answer(context: PostContext, request: AnyRequest) -> Awaitable[bytes]:
    return context.service.scorer.answer(request, context.arrived_ms, context.read_only, context.trace_id)


async def _add_events(context: PostContext, request: EventsRequest) -> bytes:
    return encode(await context.service.writer.add_events(request, context.arrived_ms, context.trace_id))


async def _set_items(context: PostContext, request: ItemsRequest) -> bytes:
    return encode(await context.service.writer.set_items(request))


async def _merge_user(context: PostContext, request: MergeRequest) -> bytes:
    user_id = id_text("user_id", context.path[len(USERS) : -len(MERGE)])
    return encode(await context.service.writer.merge_user(user_id, request, context.arrived_ms, context.trace_id))


def _scoring(kind: Kind, answer: type) -> PostEndpoint:
    return PostEndpoint(MESSAGES[kind], answer, _answer, decoder_of(kind), scores=True)


POSTS = {
    "/v1/recommend": _scoring("recommend", RankAnswer),
    "/v1/similar": _scoring("similar", RankAnswer),
    "/v1/rank": _scoring("rank", RankAnswer),
    "/v1/score": _scoring("score", ScoreAnswer),
    "/v1/events": PostEndpoint(EventsRequest, Accepted, _add_events, decode_events, scores=False),
    "/v1/items": PostEndpoint(ItemsRequest, Accepted, _set_items, Decoder(ItemsRequest).decode, scores=False),
    MERGE_PATH: PostEndpoint(MergeRequest, Merged, _merge_user, Decoder(MergeRequest).decode, scores=False),
}


def post_path_of(path: str) -> str | None:
    """The key in POSTS of the endpoint that takes this path."""
    if path in POSTS:
        return path
    return MERGE_PATH if path.startswith(USERS) and path[len(USERS) :].endswith(MERGE) else None
