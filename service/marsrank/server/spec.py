"""Completes FastAPI's OpenAPI document with the POST endpoints, msgspec's answers, the errors and the examples."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from marsrank.ranker.requests.messages import Problem
from marsrank.server.posts import POSTS
from marsrank.server.settings import Settings
from marsrank.server.spec_examples import ANSWERS, Json, request_examples
from marsrank.server.spec_texts import ERRORS, ID_IN_PATH, OPERATIONS, PATH_PARAMETERS, introduction


def complete_spec(spec: Json, answers: Mapping[str, type], settings: Settings) -> Json:
    """`answers` has, by operation id, the msgspec answers of endpoints that FastAPI serves."""
    types = [Problem, *answers.values(), *(kind for post in POSTS.values() for kind in (post.request, post.answer))]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(types, references, strict=True))

    spec["info"]["description"] = introduction(settings)
    spec["paths"] = {path: {"post": _post(path, schema_of)} for path in POSTS} | spec["paths"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del spec["components"]["schemas"][unused]
    spec["components"]["schemas"] = dict(sorted((spec["components"]["schemas"] | schemas).items()))
    if settings.needs_key:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}

    for path, operations in spec["paths"].items():
        for operation in operations.values():
            name, responses = operation["operationId"], operation["responses"]
            texts = OPERATIONS[name]
            operation |= {"tags": [texts.group], "summary": texts.summary}
            responses["200"]["description"] = texts.answer
            if name in answers:
                responses["200"] |= _content(schema_of[answers[name]])
            if name in ANSWERS:
                [media] = responses["200"]["content"].values()
                media["example"] = ANSWERS[name]
            if "{" in path:
                operation["parameters"] = [_path_parameter(one) for one in PATH_PARAMETERS if f"{{{one}}}" in path]
            if name == "readyz":
                responses["503"] = {
                    "description": "The catalogue has not been read yet.",
                    **_content(schema_of[Problem]),
                }
            if path.startswith("/v1/"):
                for status in _error_statuses(path, operation):
                    responses[status] = {"description": ERRORS[status], **_content(schema_of[Problem])}
                operation["responses"] = dict(sorted(responses.items()))
                operation["security"] = [{"key": []}] * settings.needs_key
    return spec


def _post(path: str, schema_of: Mapping[type, Json]) -> Json:
    name, post = path.rpartition("/")[2], POSTS[path]
    texts = OPERATIONS[name]
    return {
        "operationId": name,
        "description": texts.description,
        "requestBody": {"required": True, **_content(schema_of[post.request], **request_examples(name))},
        "responses": {"200": _content(schema_of[post.answer])},
    }


def _content(schema: Json, **more: Any) -> Json:
    return {"content": {"application/json": {"schema": schema, **more}}}


def _path_parameter(name: str) -> Json:
    what, example = PATH_PARAMETERS[name]
    about = {"description": what + ID_IN_PATH, "example": example}
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, **about}


def _error_statuses(path: str, operation: Json) -> Iterator[str]:
    yield from ("401", "403")
    if path in POSTS:
        yield from ("400", "413")
    if path in POSTS or "parameters" in operation:
        yield "422"
    if path in POSTS or "{" in path:
        yield "503"
    if operation["operationId"] == "get_item":
        yield "404"
