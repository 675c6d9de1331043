"""What callers send and receive. These types validate the JSON, and the OpenAPI schemas are made from them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from marsrank.errors import MarsrankError
from marsrank.events import MAX_ID_LENGTH
from marsrank.ranker.routes import Route

MAX_FEATURES = 256
MAX_VALUE_LENGTH = 4096

Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = Annotated[Text | int, Meta(description="Any text of 1 to 256 characters. An integer means its decimal string.")]
Time = Annotated[
    float | Annotated[str, Meta(max_length=64)],
    Meta(description="Unix seconds, unix milliseconds or ISO 8601 (UTC when it names no zone), from 1990 on."),
]
Action = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
Value = Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)] | int | float | bool | None
Values = Annotated[dict[Text, Value], Meta(max_length=MAX_FEATURES)]


class BadRequestError(MarsrankError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field, self.cause = field, cause


class Message(Struct, forbid_unknown_fields=True, gc=False):
    pass


class Candidate(Message):
    """An item with values that hold for this request only, such as today's price."""

    item_id: Id
    features: Values | None = None


class PastEvent(Message):
    item_id: Id
    timestamp: Time
    action: Action | None = None
    label: Annotated[Literal[0, 1] | bool | None, Meta(description="0: shown and not chosen. 1: chosen.")] = None
    user_id: Id | None = None
    request_id: Action | None = None


class NewEvent(PastEvent, kw_only=True):
    user_id: Id


class ScoreRequest(Message):
    items: Annotated[list[Text | int | Candidate], Meta(min_length=1)]
    user_id: Annotated[Id | None, Meta(description="Required unless `history` is given.")] = None
    context: Values | None = None
    user_features: Values | None = None
    history: Annotated[list[PastEvent] | None, Meta(description="Used in place of the stored events.")] = None
    at: Annotated[Time | None, Meta(description="Replaces the clock. Only events strictly before it count.")] = None
    explain: bool = False
    probe: Annotated[bool, Meta(description="Keeps the request out of the drift window and the journal.")] = False


class RankRequest(ScoreRequest):
    top_k: Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="All candidates if absent.")] = None


class EventsRequest(Message):
    events: list[NewEvent]


class Item(Message):
    item_id: Id
    category: Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)] | int | None = None
    features: Values | None = None


class ItemsRequest(Message):
    items: list[Item]


class Accepted(Struct):
    accepted: int


class Answer(Struct, kw_only=True, omit_defaults=True, gc=False):
    request_id: str
    model_version: str
    route: Route
    t_now: Annotated[float, Meta(description="Unix seconds.")]
    history_length: int
    unknown_items: Annotated[list[str], Meta(description="Candidates and past items that training never saw.")]
    degraded: Annotated[bool, Meta(description="The store failed, and the fallback answered.")]
    missing_features: Annotated[list[str] | None, Meta(description="Declared features that had no value.")] = None
    explanation: dict[str, Any] | None = None


class ScoreAnswer(Answer, kw_only=True):
    scores: Annotated[list[float], Meta(description="In the order of `items`.")]


class Ranked(Struct, gc=False):
    item_id: str
    score: float


class RankAnswer(Answer, kw_only=True):
    ranked: Annotated[list[Ranked], Meta(description="Best first.")]


class Problem(Struct):
    detail: str
    field: str | None = None
