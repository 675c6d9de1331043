"""Why these scores? The explanation is the same for every model format."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from marsrank.arrays import Floats
from marsrank.ranker.ids import ids_at
from marsrank.ranker.model.batch import Batch
from marsrank.ranker.model.declared import overrides_of
from marsrank.ranker.model.model import Model
from marsrank.ranker.requests.explanation_schema import Explanation
from marsrank.ranker.requests.query import Query
from marsrank.ranker.result import Result

TOP_CANDIDATES = 5
EVENTS_WITH_EFFECT = BASKET_ITEMS_EXPLAINED = 20
SIMILAR_LOOKED_AT = 1000


def explain(model: Model, pack: Callable[[Sequence[Query]], Batch], result: Result) -> Explanation:
    """Events come newest first. What the route's model does not have is null."""
    query, count = _top_candidates(result), result.events_read
    batch = pack([query])
    users = model.encode(result.route, batch)
    weights: list[float | None] = [None] * count
    # A backbone without attention takes the mean of the events.
    shares = np.full((len(query.items), count), 1 / max(count, 1))
    if query.items and count:
        attention = model.attention(users, batch.item_rows, overrides_of([query], batch.item_rows, model.item_features))
        weights = weights if attention.time_weights is None else attention.time_weights.tolist()
        shares = shares if attention.shares is None else attention.shares
    effects = _effects(model, pack, result, query)
    history = query.history
    return {
        "route": result.route,
        "reason": _reason(len(history), model.dense_from, query.degraded),
        "model": model.architectures[result.route],
        "lambda": None if result.rates is None else result.rates.tolist(),
        "half_lives_days": None if result.rates is None else (math.log(2) / result.rates).tolist(),
        "alpha": None if result.mixing is None else result.mixing.tolist(),
        "top_candidates": list(query.items),
        "events": [
            {
                "item_id": history.items[-1 - back],
                "action": history.actions[-1 - back] or None,
                "timestamp": int(history.times_ms[-1 - back]) / 1000,
                "age_days": float(users.ages_days[0, back]),
                "time_weight": weights[back],
                "attention": shares[:, back].tolist(),
                "effect": effects[back].tolist() if back < len(effects) else None,
            }
            for back in range(count)
        ],
    }


def explain_similar(answer: Callable[[Sequence[Query]], list[Result]], result: Result) -> Explanation:
    """What each of the best items scores beside each item of the basket alone, with no user and no rules."""
    query, top = result.query, list(result.items[:TOP_CANDIDATES])
    basket = query.items[:BASKET_ITEMS_EXPLAINED]
    features = [[one] for one in query.item_features] if query.item_features else [None] * len(basket)
    alone = [
        Query(None, [item], query.t_now_ms, own, kind="similar", top_k=SIMILAR_LOOKED_AT)
        for item, own in zip(basket, features, strict=False)
    ]
    lists = [dict(zip(one.items, one.scores.tolist(), strict=True)) for one in answer(alone)]
    reason = "items are scored by their links with the basket, and by title and category where it has few events"
    explanation = _without_model(
        result, reason + ("; those near the user's history gain" if query.history.items else "")
    )
    explanation["basket"] = [
        {"item_id": item, "alone": [scores.get(candidate, 0.0) for candidate in top]}
        for item, scores in zip(basket, lists, strict=True)
    ]
    return explanation


def explain_plain(result: Result) -> Explanation:
    return _without_model(result, f"the shelf's ranker is `{result.query.plain}`, so no model ran")


def _without_model(result: Result, reason: str) -> Explanation:
    return {
        "route": result.route,
        "reason": reason,
        "model": None,
        "lambda": None,
        "half_lives_days": None,
        "alpha": None,
        "top_candidates": list(result.items[:TOP_CANDIDATES]),
        "events": [],
    }


def _top_candidates(result: Result) -> Query:
    """The same query, with only its best few as candidates."""
    query = result.query
    top = np.argsort(-result.scores, kind="stable")[:TOP_CANDIDATES]
    items, features = ids_at(result.items, top), None
    if query.item_features and query.kind in ("score", "rank"):
        sent = top.tolist() if query.kind == "score" else list(map(query.items.index, items))
        features = [query.item_features[place] for place in sent]
    return replace(query, items=items, item_features=features)


def _effects(model: Model, pack: Callable[[Sequence[Query]], Batch], result: Result, query: Query) -> Floats:
    """How much lower each top score would be without each of the newest events: [events, candidates]."""
    if result.events_read < 2 or not query.items:
        return np.zeros((0, 0))
    history, queries = query.history, [query]
    # Cut first, or leaving one of the newest 50 events out would let the 51st in.
    read = history[-result.events_read :]
    for back in range(1, min(result.events_read, EVENTS_WITH_EFFECT) + 1):
        without = read[:-back] + read[len(read) - back + 1 :]
        without.skipped = history.skipped
        queries.append(replace(query, history=without))
    batch = pack(queries)
    overrides = overrides_of(queries, batch.item_rows, model.item_features)
    scores = model.score(model.encode(result.route, batch), batch.item_rows, overrides).values
    effects: Floats = scores[0] - scores[1:]
    return effects


def _reason(history_length: int, dense_from: int, degraded: bool) -> str:
    if degraded:
        return "the store failed or missed its deadline, so the fallback answered"
    if not history_length:
        return "the user has no events, so the fallback answered"
    comparison = "fewer than" if history_length < dense_from else "at least"
    events = "1 event" if history_length == 1 else f"{history_length} events"
    return f"the user has {events}, {comparison} the {dense_from} at which the dense route starts"
