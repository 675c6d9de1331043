"""Checks a request's meaning, and puts it in the form that scoring uses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder

from marsrank.events import (
    AHEAD,
    CLOCK_SLACK_MS,
    MAX_ID_LENGTH,
    NEGATIVE_ACTIONS,
    REJECTED,
    Event,
    action_name,
    action_names,
    parse_time_ms,
    place_text,
)
from marsrank.ranker.ids import JsonIds
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import (
    DEFAULT_TOP_K,
    AnyRequest,
    BadRequestError,
    Candidate,
    Kind,
    ListRequest,
    PastEvent,
    RankRequest,
    RecommendRequest,
    ScoreRequest,
    SimilarRequest,
)
from marsrank.ranker.spelling import by_feature_name

Record = dict[str, Any]
# In a shorter body there are too few ids to gain by leaving them as JSON.
UNREAD_IDS_FROM_BYTES = 800


class _UnreadScoreRequest(ScoreRequest, kw_only=True):
    items: Raw  # type: ignore[assignment]


class _UnreadRankRequest(RankRequest, kw_only=True):
    items: Raw  # type: ignore[assignment]


MESSAGES: dict[Kind, type] = {
    "score": ScoreRequest,
    "rank": RankRequest,
    "recommend": RecommendRequest,
    "similar": SimilarRequest,
}
_UNREAD: dict[Kind, type] = {"score": _UnreadScoreRequest, "rank": _UnreadRankRequest}
_KINDS = {message: kind for kind, message in (*MESSAGES.items(), *_UNREAD.items())}
DEFAULT_NEGATIVE_ACTIONS = action_names(NEGATIVE_ACTIONS)
NO_HISTORY = History.of([])


# What an arm may show in place of a model's list. For `caller` the list is empty.
PlainList = Literal["trending", "neighbours", "buy_again", "caller"]


class Assignment(Struct, array_like=True, frozen=True, gc=False):
    """A user's place in a test. The journal keeps it."""

    shelf: str  # empty for the canary, whose arms are the active version and the canary
    arm: str
    arms: tuple[str, ...]  # the first is the control
    shares: tuple[float, ...]


class Query(Struct, gc=False):
    """Features are under the one spelling of their names, which `by_feature_name` gives."""

    user_id: str | None
    items: Sequence[str]  # the candidates; for `similar` the basket; for `recommend` none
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
    shelf: str | None = None
    arm: str | None = None
    shelf_filters: tuple[Mapping[str, Any], ...] = ()  # these must hold beside the request's own
    plain: PlainList | None = None
    assignments: tuple[Assignment, ...] = ()


def decoder_of(kind: Kind) -> Callable[[bytes | bytearray], AnyRequest]:
    """Parses and checks a request's JSON, and raises msgspec's errors. It leaves many plain ids as `JsonIds`."""
    decode: Callable[[bytes | bytearray], AnyRequest] = Decoder(MESSAGES[kind]).decode
    if kind not in _UNREAD:
        return decode
    decode_all_but_items: Callable[[bytes | bytearray], Any] = Decoder(_UNREAD[kind]).decode

    def decode_request(body: bytes | bytearray) -> AnyRequest:
        if len(body) < UNREAD_IDS_FROM_BYTES:
            return decode(body)
        try:
            request = decode_all_but_items(body)
        except (ValueError, RecursionError):
            return decode(body)  # which names the first fault
        request.items = JsonIds.of(request.items)
        return decode(body) if request.items is None else request

    return decode_request


def to_query(
    request: AnyRequest,
    arrived_ms: int,
    max_candidates: int,
    max_events: int,
    negative_actions: frozenset[str] = DEFAULT_NEGATIVE_ACTIONS,
) -> Query:
    """The query has the request's own `history`, if any. The caller gives it the stored one otherwise."""
    kind, user_id = _KINDS[type(request)], request.user_id
    if user_id is None:
        if request.history is None and kind != "similar":
            raise BadRequestError("user_id", "is required, unless `history` is given")
    elif not isinstance(user_id, str):
        user_id = id_text("user_id", user_id)
    query = Query(user_id, [], arrived_ms, kind=kind, explain=request.explain)
    if not isinstance(request, RecommendRequest):
        check_count("items", request.items, max_candidates)
        query.items, query.item_features = _candidates(request.items)
    if not isinstance(request, ScoreRequest):
        query.rules, query.top_k = request, request.top_k or (None if kind == "rank" else DEFAULT_TOP_K)
    if request.user_features:
        query.user_features = by_feature_name(request.user_features)
    if request.context:
        query.context = by_feature_name(request.context)
    if request.at is not None:
        try:
            query.t_now_ms = parse_time_ms(request.at)
        except ValueError as error:
            raise _bad_time("at", request.at, error) from None
    if request.history is not None:
        events = to_events("history", request.history, max(query.t_now_ms, arrived_ms), max_events)
        set_history(query, request, _inline_history(events, request.history, negative_actions))
    return query


def reads_whole_user(query: Query) -> bool:
    """Whether its rules, or those of its shelf, may read skips, rejections or earlier events."""
    if (rules := query.rules) is None or query.kind != "rank":
        return rules is not None
    return bool(rules.shelf or rules.fatigue or rules.exclude_seen or rules.only_seen or rules.because)


def set_history(query: Query, request: AnyRequest, history: History) -> None:
    """Without `at` every event counts, even one that is slightly ahead of the clock."""
    query.history = history if request.at is None else history.before(query.t_now_ms)


def label_of(event: PastEvent, negative_actions: frozenset[str]) -> int | None:
    """REJECTED for a negative action too."""
    if event.action and event.label != 1 and action_name(event.action) in negative_actions:
        return REJECTED
    return None if event.label is None else int(event.label)


def _inline_history(events: list[Event], given: list[PastEvent], negative_actions: frozenset[str]) -> History:
    chosen, skipped, rejected = list[Event](), dict[tuple[int, str], Event](), list[Event]()
    for event, row in zip(events, given, strict=True):
        if (label := label_of(row, negative_actions)) == 0:
            skipped[event[:2]] = *event[:2], place_text(row.position)
        else:
            (rejected if label == REJECTED else chosen).append(event)
    history = History.of(chosen)
    history.skipped, history.rejected = History.of(skipped.values()) or None, History.of(rejected) or None
    return history


def _candidates(items: Sequence[Any]) -> tuple[Sequence[str], list[Record] | None]:
    if type(items) is JsonIds:
        return items, None
    try:
        # The quickest test that all are plain strings, as they nearly always are.
        "".join(items)
    except TypeError:
        candidates = [item if isinstance(item, Candidate) else Candidate(item) for item in items]
        ids = [id_text(f"items[{index}]", item.item_id) for index, item in enumerate(candidates)]
        return ids, [by_feature_name(item.features or {}) for item in candidates]
    return items, None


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
