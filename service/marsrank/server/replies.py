"""Errors, as callers see them."""

import re

import msgspec

from marsrank.ranker.messages import BadRequestError, Problem
from marsrank.store.store import StoreError

JSON = (b"content-type", b"application/json")
EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")], 503: [(b"retry-after", b"1")]}
LONGEST_DETAIL = 600


class RefusalError(Exception):
    def __init__(self, status: int, cause: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.status, self.field = status, field


EXPECTED = (RefusalError, BadRequestError, StoreError, msgspec.DecodeError, UnicodeDecodeError)


def to_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, BadRequestError):
        return RefusalError(422, error.cause, error.field)
    if isinstance(error, StoreError):
        return RefusalError(503, str(error))
    if isinstance(error, msgspec.ValidationError):
        cause, _, place = str(error).partition(" - at ")
        path = [place.rpartition("`$")[2].strip(".`"), *re.findall(r"(?:required|unknown) field `(.*)`", cause)]
        return RefusalError(422, cause, ".".join(filter(None, path))[:LONGEST_DETAIL] or "body")
    return RefusalError(400, f"is not JSON in UTF-8 ({error})", "body")


def reply_headers(status: int, body: bytes) -> list[tuple[bytes, bytes]]:
    return [JSON, (b"content-length", b"%d" % len(body)), *EXTRA_HEADERS.get(status, ())]


def problem_body(refusal: RefusalError) -> bytes:
    return msgspec.json.encode(Problem(str(refusal)[:LONGEST_DETAIL], refusal.field))
