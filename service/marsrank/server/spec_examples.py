"""The requests and answers that the API reference shows.

Anyone may send an example to a live service. So examples name nobody real, move no trend and put no item in a list.
"""

from typing import Any

from marsrank.events import now_ms

Json = dict[str, Any]

USER, VISITOR, ITEM, OTHER_ITEM = "example-user", "example-visitor", "example-item", "another-example-item"
_CANDIDATES = {"user_id": USER, "items": [ITEM, OTHER_ITEM], "probe": True}
_LISTS: dict[str, Json] = {
    "recommend": {"user_id": USER, "top_k": 10, "probe": True},
    "similar": {"items": [ITEM], "top_k": 10, "probe": True},
    "rank": _CANDIDATES,
}
# Each has a title, a sentence, and the fields that it adds to a list's request.
_RULES: dict[str, tuple[str, str, Json]] = {
    "plain": ("No rules", "The other examples of this list add a filter, a boost or a shelf.", {}),
    "filter": (
        "A filter",
        "Only books or toys that cost at most 20, with their prices. An attribute that none of your items has "
        "gets 422, with a list of those that they have.",
        {"filter": {"category": ["books", "toys"], "price": {"lte": 20}}, "fields": ["category", "price"]},
    ),
    "boost": (
        "A boost",
        "Books count double, and each score is multiplied by the square root of the item's price.",
        {"boost": [{"filter": {"category": "books"}, "factor": 2}, {"by": "price", "power": 0.5}]},
    ),
    "shelf": (
        "A shelf called home",
        "Takes the rules under `[home]` in the models folder's `shelves.toml`. An unknown shelf gets 422, and "
        "`GET /v1/model` names this service's own.",
        {"shelf": "home"},
    ),
}

_TIME = 1_768_469_400
_ANSWER = {
    "request_id": "5f0c1e9a7b3d4c28e6a1b907",
    "model_version": "v1",
    "route": "sparse",
    "t_now": _TIME + 60,
    "history_length": 1,
    "unknown_items": [],
    "degraded": False,
}
_RANKED = _ANSWER | {"ranked": [{"item_id": "i7", "score": 0.031}, {"item_id": "i2", "score": 0.018}]}
ANSWERS: dict[str, Json | str] = {
    "recommend": _RANKED,
    "similar": _RANKED | {"route": "cold", "history_length": 0},
    "rank": _ANSWER | {"ranked": [{"item_id": OTHER_ITEM, "score": 0.031}, {"item_id": ITEM, "score": 0.018}]},
    "score": _ANSWER | {"scores": [0.018, 0.031]},
    "events": {"accepted": 1},
    "items": {"accepted": 1},
    "merge": {"merged": 3},
    "get_user": {
        "user_id": USER,
        "history_length": 1,
        "route": "sparse",
        "events": [{"item_id": ITEM, "timestamp": _TIME, "action": "view"}],
    },
    "delete_user": {"deleted": True},
    "get_item": {"item_id": ITEM, "category": None, "features": {"title": "An example"}, "available": False},
    "delete_item": {"deleted": True},
    "healthz": {"status": "ok"},
    "readyz": {"status": "ready", "model_version": "v1"},
    "metrics": "# TYPE marsrank_events_total counter\nmarsrank_events_total 1.0\n",
}


def request_examples(operation: str) -> Json:
    """As an OpenAPI media type has them."""
    if plain := _LISTS.get(operation):
        named = {
            name: {"summary": title, "description": text, "value": plain | rule}
            for name, (title, text, rule) in _RULES.items()
        }
        return {"examples": named}
    # The store refuses an event from before its user's deletion, and the examples delete this user.
    event = {"user_id": USER, "item_id": ITEM, "timestamp": now_ms(), "action": "view"}
    bodies = {
        "score": _CANDIDATES,
        "events": {"events": [event], "probe": True},
        "items": {"items": [{"item_id": ITEM, "features": {"title": "An example"}, "available": False}]},
        "merge": {"from": VISITOR},
    }
    return {"example": bodies[operation]}
