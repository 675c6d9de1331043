"""Adds the POST routes, and the errors that the front door gives, to FastAPI's OpenAPI document."""

from typing import Any

import msgspec

from marsrank.ranker.messages import Problem
from marsrank.server.posts import POSTS

ERRORS = {
    "400": "The body is not JSON.",
    "401": "The API key is missing or wrong.",
    "403": "The key is read-only, or the caller is a page from another origin.",
    "413": "The body is too large.",
    "422": "A field is wrong.",
    "503": "The store failed, or the service is past its capacity. It is safe to try again.",
}


def complete_spec(spec: dict[str, Any], needs_key: bool) -> dict[str, Any]:
    types = [Problem, *(kind for post in POSTS.values() for kind in (post.decoder.type, post.answer))]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema = dict(zip(types, references, strict=True))

    def content(kind: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema[kind], **more}}}

    posts = {
        path: {
            "post": {
                "operationId": post.handle.__name__,
                "summary": post.handle.__name__.title(),
                "description": post.handle.__doc__,
                "requestBody": {"required": True, **content(post.decoder.type, example=post.example)},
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
            operation["responses"] |= {code: {"description": text, **content(Problem)} for code, text in ERRORS.items()}
            operation["security"] = [{"key": []}] if needs_key else []
    return spec
