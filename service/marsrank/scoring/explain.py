"""Why this score?"""

import math
from typing import Any

import numpy as np

from marsrank.contract.arrays import Floats
from marsrank.contract.graph import ALPHA, ATTENTION, LAMBDA, TIME_WEIGHTS
from marsrank.scoring.model import Model, Prepared
from marsrank.scoring.query import Query
from marsrank.store.history import History

TOP_CANDIDATES = 5


def explain(
    model: Model, query: Query, history: History, prepared: Prepared, scores: Floats, degraded: bool
) -> dict[str, Any]:
    """Events come newest first. What the route's model does not have is null."""
    top = np.argsort(-scores, kind="stable")[:TOP_CANDIDATES]
    outputs = model.run(prepared, top, explain=True)
    count = prepared.events
    weights = outputs[TIME_WEIGHTS][:, 0].tolist() if TIME_WEIGHTS in outputs else [None] * count
    attention = [None] * count
    if ATTENTION in outputs:
        attention = np.broadcast_to(outputs[ATTENTION], (len(top), count)).T.tolist()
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
                "age_days": float(prepared.inputs["ages_days"][back]),
                "time_weight": weights[back],
                "attention": attention[back],
            }
            for back in range(count)
        ],
    }


def _reason(history_length: int, dense_from: int, degraded: bool) -> str:
    if degraded:
        return "the store failed or missed its deadline, so the fallback answered"
    if not history_length:
        return "the user has no events, so the fallback answered"
    comparison = "fewer than" if history_length < dense_from else "at least"
    return f"the user has {history_length} events, {comparison} the {dense_from} at which the dense route starts"
