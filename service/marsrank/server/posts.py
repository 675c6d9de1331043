"""The POST endpoints: what each takes and gives, and who does its work."""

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


class Call(Struct, gc=False):
    """What an endpoint knows of a request, beside its body."""

    service: Service
    path: str
    arrived_ms: int
    read_only: bool
    trace_id: str | None


class Post(NamedTuple):
    request: type
    answer: type
    handle: Callable[[Call, Any], Awaitable[bytes]]
    decode: Callable[[bytes | bytearray], Any]
    scores: bool  # or else it writes


def _answer(call: Call, request: AnyRequest) -> Awaitable[bytes]:
    return call.service.scorer.answer(request, call.arrived_ms, call.read_only, call.trace_id)


async def _add_events(call: Call, request: EventsRequest) -> bytes:
    return encode(await call.service.writer.add_events(request, call.arrived_ms, call.trace_id))


async def _set_items(call: Call, request: ItemsRequest) -> bytes:
    return encode(await call.service.writer.set_items(request))


async def _merge_user(call: Call, request: MergeRequest) -> bytes:
    user_id = id_text("user_id", call.path[len(USERS) : -len(MERGE)])
    return encode(await call.service.writer.merge_user(user_id, request, call.arrived_ms, call.trace_id))


def _scoring(kind: Kind, answer: type) -> Post:
    return Post(MESSAGES[kind], answer, _answer, decoder_of(kind), scores=True)


POSTS = {
    "/v1/recommend": _scoring("recommend", RankAnswer),
    "/v1/similar": _scoring("similar", RankAnswer),
    "/v1/rank": _scoring("rank", RankAnswer),
    "/v1/score": _scoring("score", ScoreAnswer),
    "/v1/events": Post(EventsRequest, Accepted, _add_events, decode_events, scores=False),
    "/v1/items": Post(ItemsRequest, Accepted, _set_items, Decoder(ItemsRequest).decode, scores=False),
    MERGE_PATH: Post(MergeRequest, Merged, _merge_user, Decoder(MergeRequest).decode, scores=False),
}
SCORING_PATHS = [path for path, post in POSTS.items() if post.scores]


def post_path_of(path: str) -> str | None:
    """The key in POSTS of the endpoint that takes this path."""
    if path in POSTS:
        return path
    return MERGE_PATH if path.startswith(USERS) and path[len(USERS) :].endswith(MERGE) else None
