"""What callers are told when a request fails."""

import msgspec
from starlette.exceptions import HTTPException

from marsrank.ranker.requests.messages import BadRequestError, Problem, bad_request
from marsrank.store.errors import StoreError

LONGEST_DETAIL = 600
Headers = list[tuple[bytes, bytes]]

_HEADERS_BY_STATUS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}


class HTTPError(Exception):
    def __init__(self, status: int, cause: str, field: str | None = None, headers: Headers | None = None) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.status, self.headers = status, headers or _HEADERS_BY_STATUS.get(status, [])
        self.body = msgspec.json.encode(Problem(str(self)[:LONGEST_DETAIL], field))


def past_capacity() -> HTTPError:
    return HTTPError(503, "the service is past its capacity; try again, or add workers")


def to_http_error(error: Exception) -> HTTPError:
    match error:
        case HTTPError():
            return error
        case BadRequestError():
            return HTTPError(422, error.cause, error.field)
        case StoreError():
            return HTTPError(503, str(error))
        case HTTPException(status_code=404):
            return HTTPError(404, "there is no such endpoint; /docs lists them")
        case HTTPException():
            return HTTPError(error.status_code, error.detail)
    return HTTPError(500, "marsrank failed; the service's log has the cause")


def bad_body(error: Exception) -> Exception:
    if isinstance(error, msgspec.ValidationError):
        return bad_request(error)
    return HTTPError(400, f"is not JSON in UTF-8 ({error})", "body")
