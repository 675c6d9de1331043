"""Adds the POST endpoints, msgspec's answers and the errors to FastAPI's OpenAPI document."""

from collections.abc import Mapping
from typing import Any

import msgspec

from marsrank.ranker.messages import Problem
from marsrank.server.posts import MERGE_PATH, POSTS

ERRORS = {
    "400": "The body is not JSON.",
    "401": "The API key is missing or wrong.",
    "403": "The key is read-only, or the caller is a page from another origin.",
    "404": "There is no such item or endpoint.",
    "413": "The body is too large.",
    "422": "A field is wrong.",
    "431": "The headers are too large.",
    "503": "The store failed, or the service is past its capacity. It is safe to try again.",
}
SCORE_EXAMPLE = {"user_id": "u1", "items": ["i1", "i2", "i3"]}
EVENT_EXAMPLE = {"user_id": "u1", "item_id": "i1", "timestamp": "2026-01-15T09:30:00Z"}
DESCRIBED: dict[str, tuple[str, dict[str, Any]]] = {
    "/v1/recommend": ("The best items of the whole catalogue for one user.", {"user_id": "u1", "top_k": 10}),
    "/v1/similar": ("What goes with these items, and never they themselves.", {"items": ["i1"], "top_k": 10}),
    "/v1/rank": ("Scores candidates, and returns the best first. Ties keep the order of `items`.", SCORE_EXAMPLE),
    "/v1/score": ("Scores candidates for one user. A score does not depend on the other candidates.", SCORE_EXAMPLE),
    "/v1/events": ("Adds events. Sending one again changes nothing.", {"events": [EVENT_EXAMPLE]}),
    "/v1/items": ("Merges attributes into items.", {"items": [{"item_id": "i1", "category": "books"}]}),
    MERGE_PATH: ("Moves another user's history into this one's. It is safe to repeat.", {"from": "visitor-17"}),
}
USER_ID = {"name": "user_id", "in": "path", "required": True, "schema": {"type": "string"}}


def complete_spec(spec: dict[str, Any], answers: Mapping[str, type], needs_key: bool) -> dict[str, Any]:
    """`answers` has, by operation id, the msgspec answers of endpoints that FastAPI serves."""
    types = [Problem, *answers.values(), *(kind for post in POSTS.values() for kind in (post.request, post.answer))]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema = dict(zip(types, references, strict=True))

    def content(kind: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema[kind], **more}}}

    posts = {
        path: {
            "post": {
                "operationId": (name := path.rpartition("/")[2]),
                "summary": name.title(),
                "description": DESCRIBED[path][0],
                "parameters": [USER_ID] * (path == MERGE_PATH),
                "requestBody": {"required": True, **content(post.request, example=DESCRIBED[path][1])},
                "responses": {"200": {"description": "Done.", **content(post.answer)}},
            }
        }
        for path, post in POSTS.items()
    }
    spec["paths"] = posts | spec["paths"]
    for unused in ("HTTPValidationError", "ValidationError"):
        spec["components"]["schemas"].pop(unused, None)
    spec["components"]["schemas"] |= schemas
    spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in spec["paths"].items():
        for operation in operations.values() if path.startswith("/v1/") else ():
            if answer := answers.get(operation["operationId"]):
                operation["responses"]["200"] = {"description": "Done.", **content(answer)}
            operation["responses"] |= {code: {"description": text, **content(Problem)} for code, text in ERRORS.items()}
            operation["security"] = [{"key": []}] if needs_key else []
    return spec
