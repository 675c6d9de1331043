"""Why this score?"""

import math
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.history import History
from marsrank.ranker.model import Model
from marsrank.ranker.preparing import Prepared
from marsrank.ranker.query import Query
from marsrank.versions.graph import ALPHA, ATTENTION, LAMBDA, SCORES, TIME_WEIGHTS

TOP_CANDIDATES = 5
EVENTS_WITH_EFFECT = 20


def explain(
    model: Model, query: Query, history: History, prepared: Prepared, scores: Floats, degraded: bool
) -> dict[str, Any]:
    """Events come newest first. What the route's model does not have is null."""
    top = np.argsort(-scores, kind="stable")[:TOP_CANDIDATES]
    outputs = model.run_one(prepared, top, explain=True)
    count = prepared.events
    weights = outputs[TIME_WEIGHTS][:, 0].tolist() if TIME_WEIGHTS in outputs else [None] * count
    # A backbone without attention takes the mean of the events.
    attention = np.full((count, len(top)), 1 / max(count, 1)).tolist()
    if ATTENTION in outputs:
        attention = np.broadcast_to(outputs[ATTENTION], (len(top), count)).T.tolist()
    effects = _effects(model, prepared, top, outputs[SCORES])
    return {
        "route": prepared.route,
        "reason": _reason(len(history), model.dense_from, degraded),
        "model": model.card.routes[prepared.route].model,
        "lambda": outputs[LAMBDA][0].tolist() if LAMBDA in outputs else None,
        "half_lives_days": (math.log(2) / outputs[LAMBDA][0]).tolist() if LAMBDA in outputs else None,
        "alpha": outputs[ALPHA][0].tolist() if ALPHA in outputs else None,
        "top_candidates": [query.items[position] for position in top],
        "events": [
            {
                "item_id": history.items[-1 - back],
                "action": history.actions[-1 - back] or None,
                "timestamp": int(history.times_ms[-1 - back]) / 1000,
                "age_days": float(prepared.batch["ages_days"][prepared.user, back]),
                "time_weight": weights[back],
                "attention": attention[back],
                "effect": effects[back],
            }
            for back in range(count)
        ],
    }


def _effects(model: Model, prepared: Prepared, top: Ints, scores: Floats) -> list[list[float] | None]:
    """How much lower each top score would be without the event."""
    tried = min(prepared.events, EVENTS_WITH_EFFECT) if prepared.events > 1 else 0
    effects = []
    if tried:
        others = np.arange(prepared.events - 1)
        without = prepared.inputs(top, events=others + (others >= np.arange(tried)[:, None]))
        effects = (scores - model.graphs[prepared.route].run(without)[SCORES]).tolist()
    return effects + [None] * (prepared.events - tried)


def _reason(history_length: int, dense_from: int, degraded: bool) -> str:
    if degraded:
        return "the store failed or missed its deadline, so the fallback answered"
    if not history_length:
        return "the user has no events, so the fallback answered"
    comparison = "fewer than" if history_length < dense_from else "at least"
    return f"the user has {history_length} events, {comparison} the {dense_from} at which the dense route starts"
