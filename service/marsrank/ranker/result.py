"""What the ranker gives for a query, and the answer that callers get from it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np
import orjson
from msgspec import Raw, Struct

from marsrank.arrays import Floats, Ints
from marsrank.ranker.ids import ids_at
from marsrank.ranker.model.batch import Batch
from marsrank.ranker.model.model import Inputs, Model, Scores, UserStates
from marsrank.ranker.requests.explanation_schema import Explanation
from marsrank.ranker.requests.messages import RankAnswer, Ranked, ScoreAnswer
from marsrank.ranker.requests.query import Query
from marsrank.ranker.requests.request_ids import list_id, new_request_ids
from marsrank.ranker.routes import Route


class Result(Struct, gc=False):
    query: Query
    route: Route
    items: Sequence[str]  # for `score` the query's; for a list, the best first
    scores: Floats  # float32; in a list, after its rules
    # What the model scored, for drift and the journal: all that was sent, or else the list. No boost is in these.
    scored_items: Sequence[str]
    model_scores: Floats
    events_read: int
    idle_days: float  # since the newest event
    rates: Floats | None  # [K], MARS's λ
    mixing: Floats | None  # [K], MARS's α
    # Where the graph's inputs are: `inputs(user, places)`. No places means all; no inputs, that no graph scored.
    inputs: Callable[[int, Ints], Inputs] | None
    user: int
    places: Ints | None = None
    # Those that training never saw, with repeats.
    unknown_events: list[str] = []  # newest first
    unknown_candidates: list[str] = []
    missing_features: list[str] | None = None  # None if the version declares none
    explanation: Explanation | None = None
    explored: list[int] = []  # the places in the list that exploration gave
    filler: list[int] = []  # the places in a list of similar items that popular ones fill
    unavailable: list[str] | None = None  # candidates that are hidden or deleted
    is_rested: bool = False  # fatigue ordered the list, in a shop that reports what it shows
    warnings: list[str] | None = None
    attributes: list[dict[str, Any]] | None = None  # of each item of the list, if `fields` asked
    because: dict[int, str] | None = None  # by place in the list, if `because` asked

    @property
    def unknown_items(self) -> list[str]:
        return list(dict.fromkeys(self.unknown_events + self.unknown_candidates))

    def served_inputs(self, some: Ints) -> Inputs:
        """The graphs' inputs for the scored items at these places."""
        return self.inputs(self.user, some if self.places is None else self.places[some]) if self.inputs else {}


def new_results(
    model: Model, route: Route, batch: Batch, users: UserStates | None = None, scores: Scores | None = None
) -> list[Result]:
    """A result for each query, whose items are still those that were sent."""
    queries = batch.queries
    items = [query.items for query in queries]
    values: Any = repeat(np.zeros(0, np.float32))
    if scores:
        values = [
            row if len(row) == len(own) else row[: len(own)] for row, own in zip(scores.values, items, strict=True)
        ]
    idle_days: Any = repeat(0.0) if users is None or route == "cold" else users.ages_days[:, 0].tolist()
    mars: Any = (repeat(None),) * 2 if users is None or users.rates is None else (users.rates, users.mixing)
    inputs = repeat(scores.inputs if scores else None)
    events = batch.event_counts.tolist()
    results = list(
        map(Result, queries, repeat(route), items, values, items, values, events, idle_days, *mars, inputs, count())
    )

    if np.count_nonzero(model.known(batch.rows)) < len(batch.rows):
        for user, places in unknown_places(model, batch.event_rows):
            results[user].unknown_events = ids_at(queries[user].history.items, ~places)
        for user, places in unknown_places(model, batch.item_rows):
            results[user].unknown_candidates = ids_at(items[user], places)
    return results


def unknown_places(model: Model, rows: Ints) -> Iterator[tuple[int, Ints]]:
    """For each user who has some, the places of the items that training never saw."""
    unknown = ~model.known(rows) & (rows != 0)
    for user in unknown.any(axis=1).nonzero()[0].tolist():
        yield user, unknown[user].nonzero()[0]


def request_ids_for(results: Sequence[Result]) -> list[str]:
    return [
        list_id(new, result.is_rested, map(result.items.__getitem__, result.explored))
        if result.is_rested or result.explored
        else new
        for result, new in zip(results, new_request_ids(len(results)), strict=True)
    ]


def to_answer(result: Result, request_id: str, version: str, as_json: bool = False) -> ScoreAnswer | RankAnswer:
    """With `as_json`, the answer is only good for encoding: it may hold its scores as text."""
    query = result.query
    # The shortest text that gives the float32 back. Every interface goes through it, so all give the same numbers.
    text = orjson.dumps(result.scores, option=orjson.OPT_SERIALIZE_NUMPY)
    fields: dict[str, Any] = {
        "request_id": request_id,
        "model_version": version,
        "route": result.route,
        "t_now": query.t_now_ms / 1000,
        "history_length": len(query.history.items),
        "unknown_items": result.unknown_items if result.unknown_events or result.unknown_candidates else [],
        "degraded": query.degraded,
        "missing_features": result.missing_features,
        "explanation": result.explanation,
    }
    if query.kind == "score":
        scores: Any = Raw(text) if as_json else orjson.loads(text)
        return ScoreAnswer(scores=scores, **fields)
    ranked = list(map(Ranked, result.items, orjson.loads(text)))
    for place in result.explored:
        ranked[place].explored = True
    for place in result.filler:
        ranked[place].filler = True
    for place, attributes in enumerate(result.attributes or ()):
        ranked[place].attributes = attributes
    for place, cause in result.because.items() if result.because else ():
        ranked[place].because = cause
    fields |= {"warnings": result.warnings, "unavailable_items": result.unavailable}
    return RankAnswer(ranked=ranked, shelf=query.shelf, arm=query.arm, **fields)
