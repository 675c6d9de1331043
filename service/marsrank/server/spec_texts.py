"""The words of the API reference. A field's description stands beside the field, in its schema."""

from typing import NamedTuple

from marsrank.events import MAX_ID_LENGTH
from marsrank.ranker.lists.filters import MAX_CHOICES
from marsrank.ranker.requests import messages
from marsrank.ranker.requests.messages import MAX_LIST_VALUES, MAX_VECTOR_LENGTH
from marsrank.server.settings import Settings
from marsrank.server.spec_examples import ITEM, USER, VISITOR
from marsrank.store.catalog.item_writer import MOST_ATTRIBUTES
from marsrank.store.users.merging import MOST_MERGES

LISTS, DATA, STATUS = "Lists and scores", "Events, items and users", "Status"


class Operation(NamedTuple):
    group: str
    summary: str
    answer: str
    description: str = ""  # FastAPI takes its own endpoints' descriptions from their docstrings


OPERATIONS = {
    "recommend": Operation(
        LISTS,
        "Recommend items",
        "The list, best first.",
        "Gives a user's best items of the whole catalogue. A new user gets the fallback's list, and so does everyone "
        "while the store is down.",
    ),
    "similar": Operation(
        LISTS,
        "Find similar items",
        "The list, best first.",
        "Gives the items that go with a product or a basket, and never those themselves. It needs no user.",
    ),
    "rank": Operation(
        LISTS,
        "Rank candidates",
        "The candidates that pass the rules, best first.",
        "Scores the candidates that you send, and gives the best first. Ties keep the order of `items`.",
    ),
    "score": Operation(
        LISTS,
        "Score candidates",
        "A score for each candidate, in their order.",
        "Scores whatever it is sent, with no rules. A score does not depend on the other candidates.",
    ),
    "events": Operation(
        DATA,
        "Add events",
        "The events are stored.",
        "Records what users did and what they were shown. Sending an event again changes nothing. Leave the example's "
        "`probe` out of real events, or they will move no trend. This page sets the example's time to "
        "the moment of sending, unless you change it.",
    ),
    "items": Operation(
        DATA,
        "Change items",
        "The changes are stored, and reach every worker within 2 s.",
        "Merges attributes into items: what a change does not name stays, and `null` removes.",
    ),
    "merge": Operation(
        DATA,
        "Merge a visitor into a user",
        "The events have moved.",
        "Moves another user's history into this one's. It is safe to repeat.",
    ),
    "get_user": Operation(DATA, "Read a user", "The user's stored history."),
    "delete_user": Operation(
        DATA, "Delete a user", "The history is gone. An id that the store never had gets this answer too."
    ),
    "get_item": Operation(DATA, "Read an item", "The item."),
    "delete_item": Operation(DATA, "Delete an item", "The item is in no list."),
    "get_model": Operation(STATUS, "Describe the model", "The versions that serve."),
    "get_drift": Operation(STATUS, "Report drift", "The version's report."),
    "healthz": Operation(STATUS, "Check the process", '`{"status": "ok"}`'),
    "readyz": Operation(
        STATUS, "Check the model and the catalogue", '`{"status": "ready"}`, with the active `model_version`.'
    ),
    "metrics": Operation(STATUS, "Read metrics", "Prometheus's text format."),
}

PATH_PARAMETERS = {"user_id": ("The user's id", USER), "item_id": ("The item's id", ITEM)}
ID_IN_PATH = (
    f": any text of 1 to {MAX_ID_LENGTH} characters. In a URL it is percent-encoded as UTF-8, so `a#b` is `a%23b`. "
    "The box on this page takes either form, so type a `%` that belongs to the id as `%25`."
)

ERRORS = {
    "400": "The body is not JSON in UTF-8, or it ended early.",
    "401": "The API key is missing or wrong.",
    "403": "The read-only key does not allow this. Or the service has no key, and refuses this host name or origin.",
    "404": "The store has no such item, or it was deleted.",
    "413": "The body is past its limit.",
    "422": "A field is wrong or past its limit, and `field` names it.",
    "503": "The store failed, or the service is past its capacity. It is safe to try again after `Retry-After`.",
}


def introduction(settings: Settings) -> str:
    """In Markdown, with this service's own limits."""
    limits = {
        "A body (`--max-body-mb`)": f"{settings.max_body_mb:g} MB",
        "The request line and headers": "32 KB",
        "Candidates (`--max-candidates`)": settings.max_candidates,
        "Events or items in one request (`--max-batch`)": settings.max_batch,
        "`top_k` of `recommend` and `similar`": messages.MAX_TOP_K,
        "Items in a basket": messages.MAX_BASKET,
        "Ids in `exclude`": messages.MAX_EXCLUDED,
        "Actions in `exclude_seen`": messages.MAX_ACTIONS,
        "Attributes in a filter": messages.MAX_CONDITIONS,
        "Values in a filter's list": MAX_CHOICES,
        "Boosts": messages.MAX_BOOSTS,
        "A boost's `power`, above or below 0": messages.MAX_POWER,
        "Attributes in `max_per`": messages.MAX_CAPS,
        "Attributes in `fields`": messages.MAX_FIELDS,
        "An event's `value`": int(messages.MAX_EVENT_VALUE),
        "Characters in an id, an action or a feature's name": MAX_ID_LENGTH,
        "Characters in a value": messages.MAX_VALUE_LENGTH,
        "Features in one object": messages.MAX_FEATURES,
        "Values in an attribute's list": MAX_LIST_VALUES,
        "Numbers in a vector": MAX_VECTOR_LENGTH,
        "Names of attributes, over all items": MOST_ATTRIBUTES,
        "Merges in which one user takes part": MOST_MERGES,
        "An event's time": "from 1990 to five minutes ahead",
    }
    rows = "\n".join(f"| {what} | {most if isinstance(most, str) else f'{most:,}'} |" for what, most in limits.items())
    key = (
        "Send the key as `Authorization: Bearer KEY`; on this page, enter it under Authorize. The read-only key opens "
        "the lists, the scores, the model and drift. On a stored history it may not use `explain`, `at`, `only_seen`, "
        "`because`, or `exclude_seen` and `fatigue` of `rank`."
        if settings.needs_key
        else "This service needs no key."
    )
    return f"""\
marsrank recommends and scores items for a user, at this moment. {key}

The examples are safe to send: they write only to `{USER}`, `{VISITOR}` and `{ITEM}`.

### What a score means

A higher score is a better item for this user now. If `calibrated` is true in `GET /v1/model`, a score is the
probability of a click. Otherwise **it is not a click rate** and serves only to order items; in a large catalogue it can
be very small. Do not compare scores between versions. A boost multiplies the score in a list. The scores of `similar`
say how well items go together, and are never probabilities.

### Errors

Every error is `{{"detail": "…", "field": "…"}}`. Each endpoint below lists its own. Any request can also get 400 if it
is not HTTP/1.1, 404 for a wrong path, 405 for a wrong method, 429 for too many pipelined requests, 431 for headers
past their limit, and 500 for a bug in marsrank.

### Limits

A request past a limit gets 413, 422 or 431. The store keeps each user's newest {settings.max_events:,} events.

<details><summary>This service's limits</summary>

| What | At most |
|---|---|
{rows}

</details>
"""
