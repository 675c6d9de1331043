"""What callers send and receive. These types validate the JSON, and the OpenAPI schemas are made from them."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError

from marsrank.errors import MarsrankError
from marsrank.events import MAX_ID_LENGTH
from marsrank.ranker.requests.explanation_schema import Explanation
from marsrank.ranker.routes import Route

MAX_FEATURES = 256
MAX_VALUE_LENGTH = 4096
# A list of up to this many values is stored as it came, and rules can read it. A longer one can only be a vector.
MAX_LIST_VALUES = 256
MAX_VECTOR_LENGTH = 2048
MAX_BASKET = 1000
MAX_TOP_K = 10_000
DEFAULT_TOP_K = 10
DEFAULT_EXPLORE = 0.3
MAX_EXCLUDED = 10_000
MAX_CONDITIONS = 32
MAX_ACTIONS = 64
MAX_BOOSTS = 20
MAX_FACTOR, MAX_POWER = 1e12, 4
MAX_CAPS = 8
MAX_FIELDS = 32
MAX_EVENT_VALUE = 1e15
LONGEST_FIELD = 600

Kind = Literal["score", "rank", "recommend", "similar"]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = Annotated[Text | int, Meta(description="Any text of 1 to 256 characters. An integer means its decimal string.")]
Time = Annotated[
    float | Annotated[str, Meta(max_length=64)],
    Meta(description="Unix seconds, unix milliseconds or ISO 8601 (UTC when it names no zone), from 1990 on."),
]
Action = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
Position = Annotated[int, Meta(ge=0, le=1_000_000)]
Count = Annotated[int, Meta(ge=1)]
TopK = Annotated[Annotated[int, Meta(ge=1, le=MAX_TOP_K)] | None, Meta(description="How many items; 10 by default.")]
Filter = Annotated[dict[str, Any], Meta(max_length=MAX_CONDITIONS)]
Value = Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)] | int | float | bool | None
Values = Annotated[dict[Text, Value], Meta(max_length=MAX_FEATURES)]
Vector = Annotated[list[float], Meta(max_length=MAX_VECTOR_LENGTH)]
ItemValues = Annotated[dict[Text, Value | Vector], Meta(max_length=MAX_FEATURES)]


class BadRequestError(MarsrankError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field, self.cause = field, cause

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can come back from another process."""
        return type(self), (self.field, self.cause)


def bad_request(error: ValidationError) -> BadRequestError:
    """Names the field that broke a message's schema."""
    cause, _, place = str(error).partition(" - at ")
    path = [place.rpartition("`$")[2].strip(".`"), *re.findall(r"(?:required|unknown) field `(.*)`", cause)]
    return BadRequestError(".".join(filter(None, path))[:LONGEST_FIELD] or "body", cause)


class Message(Struct, forbid_unknown_fields=True, gc=False):
    pass


class Candidate(Message):
    """An item with values that hold for this request only, such as today's price."""

    item_id: Id
    features: Annotated[ItemValues | None, Meta(description="Used in place of the item's stored values.")] = None


Candidates = Annotated[
    list[Text | int | Candidate], Meta(min_length=1, description="Item ids, or items with values of their own.")
]


class PastEvent(Message):
    item_id: Id
    timestamp: Time
    action: Annotated[Action | None, Meta(description="What the user did, such as `view` or `buy`.")] = None
    label: Annotated[
        Literal[-1, 0, 1] | bool | None,
        Meta(description="1: chosen. 0: shown and not chosen. -1: rejected, which a negative action means too."),
    ] = None
    user_id: Annotated[Text | int | None, Meta(description="Whose event it is. A `history` may leave it out.")] = None
    request_id: Annotated[Action | None, Meta(description="The answer in which the item was shown.")] = None
    value: Annotated[
        Annotated[float, Meta(ge=0, le=MAX_EVENT_VALUE)] | None,
        Meta(description="What the event earned, such as an order line's total. On a rejection, what was paid back."),
    ] = None
    position: Annotated[Position | None, Meta(description="Where the item was shown, from 0.")] = None


class Request(Message, kw_only=True):
    """What all four ways of asking share."""

    user_id: Annotated[
        Text | int | None, Meta(description="Required unless `history` is given. Optional for similar items.")
    ] = None
    context: Annotated[Values | None, Meta(description="Values of declared context features, such as the device.")] = (
        None
    )
    user_features: Annotated[Values | None, Meta(description="Values of declared user features.")] = None
    history: Annotated[list[PastEvent] | None, Meta(description="Used in place of the stored events.")] = None
    at: Annotated[Time | None, Meta(description="Replaces the clock. Only events strictly before it count.")] = None
    explain: Annotated[bool, Meta(description="Adds `explanation` to the answer.")] = False
    probe: Annotated[bool, Meta(description="Keeps the request out of drift, the journal and the shadow.")] = False


class ScoreRequest(Request, kw_only=True):
    items: Candidates


class Boost(Message, omit_defaults=True):
    """Either a `filter` and a `factor`, or `by` and a `power`."""

    filter: Annotated[Filter | None, Meta(description="The items to boost, written like `filter`.")] = None
    factor: Annotated[
        Annotated[float, Meta(gt=0, le=MAX_FACTOR)] | None, Meta(description="Multiplies their scores.")
    ] = None
    by: Annotated[
        Text | None,
        Meta(description="A numeric attribute that multiplies the score. An item that lacks it counts as the median."),
    ] = None
    power: Annotated[
        Annotated[float, Meta(ge=-MAX_POWER, le=MAX_POWER)] | None,
        Meta(description="The power to which that attribute is raised; 1 by default."),
    ] = None


class ListRequest(Request, kw_only=True):
    """The rules of a list."""

    shelf: Annotated[Text | None, Meta(description="Takes the defaults of this shelf of `shelves.toml`.")] = None
    exclude: Annotated[
        Annotated[list[Id], Meta(max_length=MAX_EXCLUDED)] | None, Meta(description="Items to leave out.")
    ] = None
    exclude_seen: Annotated[
        bool | Annotated[list[Action], Meta(max_length=MAX_ACTIONS)] | None,
        Meta(
            description="Leaves out the items that the user has had, or only those with one of these actions. "
            "By default `recommend` and `similar` do so if training saw next to no repeats, and `rank` does not."
        ),
    ] = None
    only_seen: Annotated[
        bool | Annotated[list[Action], Meta(min_length=1, max_length=MAX_ACTIONS)] | None,
        Meta(description="Lists only items that the user has had, or only those with one of these actions."),
    ] = None
    filter: Annotated[
        Filter | None,
        Meta(
            description="Conditions on attributes, which must all hold: a value, a list of which any will do, "
            "or an object with `lt`, `lte`, `gt`, `gte` or `not`. A bound is a number, a date or `now`."
        ),
    ] = None
    boost: Annotated[
        Annotated[list[Boost], Meta(max_length=MAX_BOOSTS)] | None,
        Meta(description="Factors for the scores of some items, or by an attribute such as the price."),
    ] = None
    max_per_category: Annotated[Count | None, Meta(description="At most so many items of one category.")] = None
    max_per: Annotated[
        Annotated[dict[Text, Count], Meta(max_length=MAX_CAPS)] | None,
        Meta(description="At most so many items with one value of each of these attributes."),
    ] = None
    variety: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="How far an item sinks for being like those above it; 0 by default."),
    ] = None
    fields: Annotated[
        Annotated[list[Text], Meta(max_length=MAX_FIELDS)] | None,
        Meta(description="Attributes to return with each item."),
    ] = None
    because: Annotated[
        bool | None,
        Meta(description="Names, for each item, the past item that did most to put it there, if one clearly did."),
    ] = None
    fatigue: Annotated[
        bool | None,
        Meta(
            description="Items that the user was shown and passed over sink for a while. On by default for `recommend`."
        ),
    ] = None
    explore: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(
            description="The largest share of places for items that have had too few showings to be judged. "
            f"By default {DEFAULT_EXPLORE} for `recommend`, and otherwise 0. It needs reports of what was shown."
        ),
    ] = None


class RankRequest(ListRequest, kw_only=True):
    items: Candidates
    top_k: Annotated[Count | None, Meta(description="How many items to return. All of them if absent.")] = None


class RecommendRequest(ListRequest, kw_only=True):
    top_k: TopK = None


class SimilarRequest(ListRequest, kw_only=True):
    items: Annotated[
        list[Text | int | Candidate],
        Meta(min_length=1, max_length=MAX_BASKET, description="A product or a basket. These are never in the list."),
    ]
    top_k: TopK = None


AnyRequest = ScoreRequest | RankRequest | RecommendRequest | SimilarRequest


class Answer(Struct, kw_only=True, omit_defaults=True, gc=False):
    request_id: Annotated[str, Meta(description="Cite it in the events that follow from this answer.")]
    model_version: Annotated[str, Meta(description="The version that answered.")]
    route: Annotated[Route, Meta(description="The model that answered, chosen by the length of the history.")]
    t_now: Annotated[float, Meta(description="The moment for which the items were scored, in unix seconds.")]
    history_length: Annotated[int, Meta(description="How many of the user's events came before `t_now`.")]
    unknown_items: Annotated[list[str], Meta(description="Candidates and past items that training never saw.")]
    degraded: Annotated[bool, Meta(description="The store failed, and the fallback answered.")]
    missing_features: Annotated[list[str] | None, Meta(description="Declared features that had no value.")] = None
    explanation: Annotated[
        Explanation | None, Meta(description="The route's reason, the user's decay rates and each event's effect.")
    ] = None


class ScoreAnswer(Answer, kw_only=True):
    scores: Annotated[list[float], Meta(description="In the order of `items`.")]


class Ranked(Struct, omit_defaults=True, gc=False):
    item_id: Annotated[str, Meta(description="The item's id.")]
    score: Annotated[float, Meta(description="Its score, after boosts, fatigue, variety and exploration.")]
    explored: Annotated[bool, Meta(description="Exploration placed it. Absent if not.")] = False
    filler: Annotated[
        bool, Meta(description="On `similar`: nothing ties it to the items, and it only fills the list. Absent if not.")
    ] = False
    attributes: Annotated[dict[str, Any] | None, Meta(description="Those of `fields` that the item has.")] = None
    because: Annotated[
        str | None, Meta(description="The past item that did most to put it here. Absent if none clearly did.")
    ] = None


class RankAnswer(Answer, kw_only=True):
    ranked: Annotated[list[Ranked], Meta(description="Best first.")]
    shelf: Annotated[str | None, Meta(description="The shelf that the request named.")] = None
    arm: Annotated[str | None, Meta(description="The arm of the shelf's test that this user is in.")] = None
    warnings: Annotated[list[str] | None, Meta(description="A sentence for each rule that could do nothing.")] = None
    unavailable_items: Annotated[
        list[str] | None, Meta(description="On `rank`: the candidates that were left out as hidden or deleted.")
    ] = None


class Problem(Struct):
    detail: Annotated[str, Meta(description="What went wrong, in a sentence.")]
    field: Annotated[str | None, Meta(description="The field at fault, such as `items[3]`, if there is one.")] = None
