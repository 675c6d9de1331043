"""What the ranker gives for a query, and the answer that callers get from it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
from msgspec import Raw, Struct

from marsrank.arrays import Floats, Ints
from marsrank.ranker.messages import RankAnswer, Ranked, ScoreAnswer
from marsrank.ranker.model import Inputs
from marsrank.ranker.query import Query
from marsrank.ranker.routes import Route


class Result(Struct, gc=False):
    query: Query
    route: Route
    items: list[str]  # for `score` the query's; for a list, the best first
    scores: Floats  # float32, times any boost
    # What the model scored, for drift and the journal: all that was sent, or else the list. No boost is in these.
    scored_items: list[str]
    model_scores: Floats
    events_read: int
    idle_days: float  # since the newest event
    rates: Floats | None  # [K], MARS's λ
    mixing: Floats | None  # [K], MARS's α
    missing_features: list[str] | None  # None if the version declares none
    # Where the graph's inputs are: `inputs(user, places)`. No places means all; no inputs, that no graph scored.
    inputs: Callable[[int, Ints], Inputs] | None
    user: int
    places: Ints | None = None
    # Those that training never saw, with repeats.
    unknown_events: list[str] = []  # newest first
    unknown_candidates: list[str] = []
    explanation: dict[str, Any] | None = None

    @property
    def unknown_items(self) -> list[str]:
        return list(dict.fromkeys(self.unknown_events + self.unknown_candidates))

    def served_inputs(self) -> Inputs:
        places = np.arange(len(self.scored_items)) if self.places is None else self.places
        return self.inputs(self.user, places) if self.inputs else {}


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
    return RankAnswer(ranked=list(map(Ranked, result.items, orjson.loads(text))), **fields)
