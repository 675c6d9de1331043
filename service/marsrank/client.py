"""Clients of a running service. Every call is safe to repeat, so they try again after a passing failure."""

import asyncio
import os
import random
import ssl
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import date
from numbers import Integral
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from marsrank.connections import Connections, LoopConnections, Origin, Reply
from marsrank.errors import MarsrankError
from marsrank.questions import Id, Questions, Ranking, Scores, to_json
from marsrank.ranker.requests.messages import BadRequestError, Kind, Problem, RankAnswer, ScoreAnswer
from marsrank.server.ingest_schemas import Accepted, Deleted, Merged, StoredItem
from marsrank.server.user_schemas import User

PASSING_STATUSES = (429, 502, 503, 504)
FIRST_PAUSE_S = 0.1

Stored = TypeVar("Stored")
Item = TypeVar("Item")
History = TypeVar("History")
Moved = TypeVar("Moved")
Gone = TypeVar("Gone")
Held = TypeVar("Held")


class ServiceError(MarsrankError):
    """The service did not answer the call. `status` is that of its reply, or None if none came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AccessError(ServiceError):
    """The key is missing or wrong, or may not do this."""


class UnavailableError(ServiceError):
    """The service was out of reach, overloaded or without its store until the time or the retries ran out."""


class _Call:
    """One call's attempts: what to send, what a reply means, and whether to try again."""

    def __init__(self, origin: str, request: bytes, answer: Any, timeout: float, retries: int) -> None:
        self._origin, self.request, self._answer = origin, request, answer
        self.deadline, self._retries, self._failures = time.monotonic() + timeout, retries, 0
        self._retry_after_s = 0.0

    def read(self, reply: Reply) -> Any:
        status = reply.status
        try:
            if status == 200:
                return msgspec.json.decode(reply.body, type=self._answer)
            problem = msgspec.json.decode(reply.body, type=Problem)
        except msgspec.DecodeError:  # from a proxy, or from another program at that address
            problem = Problem(f"{self._origin} answered {status}, and not as marsrank does")
        else:
            if status == 404 and self._answer == StoredItem | None:
                return None
            if status in (400, 413, 422):
                field = problem.field or "body"
                raise BadRequestError(field, problem.detail.removeprefix(f"{field}: "))
        if status in PASSING_STATUSES:
            retry_after = reply.headers.get(b"retry-after", b"")
            self._retry_after_s = float(retry_after) if retry_after.isdigit() else 0.0
            raise UnavailableError(problem.detail, status)
        raise (AccessError if status in (401, 403) else ServiceError)(problem.detail, status)

    def pause_after(self, error: UnavailableError | OSError) -> float:
        """How long to wait before the next attempt. Raises if there is to be none."""
        # The random part keeps callers that failed together from coming back together.
        pause_s = self._retry_after_s + FIRST_PAUSE_S * 2.0 ** min(self._failures, 6) * random.uniform(0.5, 1)
        self._failures += 1
        if self._failures <= self._retries and time.monotonic() + pause_s < self.deadline:
            return pause_s
        if isinstance(error, UnavailableError):
            raise error
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
        raise UnavailableError(f"cannot reach {self._origin}: {cause}") from error


class _Endpoints(Questions[Scores, Ranking], Generic[Scores, Ranking, Stored, Item, History, Moved, Gone]):
    """The type parameters are what the methods return: the answers themselves, or awaitables of them."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        timeout: float = 10.0,
        retries: int = 3,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """`timeout` is in seconds, for a call with all of its retries."""
        if not url.startswith(("http://", "https://")):
            raise MarsrankError(f"the service's address must start with http:// or https://, as in http://{url}")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise MarsrankError("the API key has a character that no header can hold, such as a line end")
        if not (timeout > 0 and retries >= 0):
            raise MarsrankError("`timeout` must be above zero, and `retries` zero or more")
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise MarsrankError(f"the service's address is not a URL: {error}") from None
        tls = httpx.create_ssl_context(verify) if address.scheme == "https" else None
        self._origin = Origin(address.raw_host.decode(), address.port or (443 if tls else 80), tls)
        self._name = f"{address.scheme}://{address.netloc.decode()}"
        self._prefix = address.raw_path.decode().rstrip("/")
        self._headers = f"host: {address.netloc.decode()}\r\ncontent-type: application/json\r\n"
        self._headers += f"authorization: Bearer {api_key}\r\n" if api_key else ""
        self._timeout, self._retries, self._arguments = timeout, retries, (url, api_key, timeout, retries, verify)
        self._by_process: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens connections of its own."""
        return type(self), self._arguments

    def add_events(self, events: Iterable[Mapping[str, Any]], skip_bad: bool = False, probe: bool = False) -> Stored:
        """Stores events. One that is sent again counts once."""
        answer: Stored = self._call(
            "POST", "events", Accepted, {"events": events, "skip_bad": skip_bad, "probe": probe}
        )
        return answer

    def report(
        self,
        user_id: Id,
        answer: RankAnswer | ScoreAnswer,
        clicked: Iterable[Id] | Id = (),
        shown: Iterable[Id] | int | None = None,
        action: str | None = None,
        at: float | str | date | None = None,
    ) -> Stored:
        """Tells what the user was shown of an answer, and what they clicked. It may be called again on each click.

        `shown` is all of the list, or so many of its first items, or the ids in the order in which they were shown.
        `action` and `at` are those of the clicks. Every other time is the answer's, so a repeated row counts once.
        """
        items, clicks = _shown_ids(answer, shown), _ids(clicked)
        if strays := [item_id for item_id in clicks if item_id not in items]:
            raise BadRequestError("clicked", f"{strays[0]!r} is not among the {len(items)} items that were shown")
        showing = {"user_id": user_id, "request_id": answer.request_id, "timestamp": answer.t_now, "label": 0}
        click = showing | {"label": 1, "action": action, "timestamp": answer.t_now if at is None else at}
        return self.add_events(
            (click if item_id in clicks else showing) | {"item_id": item_id, "position": position}
            for position, item_id in enumerate(items)
        )

    def set_items(self, items: Iterable[Mapping[str, Any]]) -> Stored:
        """Changes items. What a change does not name stays as it is, and None removes."""
        answer: Stored = self._call("POST", "items", Accepted, {"items": items})
        return answer

    def get_item(self, item_id: Id) -> Item:
        """The item's attributes, or None if it is unknown or deleted."""
        answer: Item = self._call("GET", f"items/{_in_path(item_id)}", StoredItem | None)
        return answer

    def delete_item(self, item_id: Id) -> Gone:
        """Keeps the item out of every list. It stays in histories."""
        answer: Gone = self._call("DELETE", f"items/{_in_path(item_id)}", Deleted)
        return answer

    def get_user(self, user_id: Id) -> History:
        """The user's stored events, oldest first."""
        answer: History = self._call("GET", f"users/{_in_path(user_id)}", User)
        return answer

    def merge_user(self, user_id: Id, from_: Id) -> Moved:
        """Moves the history of `from_`, such as a visitor who has just logged in, into the user's."""
        answer: Moved = self._call("POST", f"users/{_in_path(user_id)}/merge", Merged, {"from": from_})
        return answer

    def delete_user(self, user_id: Id) -> Gone:
        """Removes the user's history for good."""
        answer: Gone = self._call("DELETE", f"users/{_in_path(user_id)}", Deleted)
        return answer

    def _ask(self, kind: Kind, fields: Mapping[str, Any]) -> Any:
        return self._call("POST", kind, ScoreAnswer if kind == "score" else RankAnswer, fields)

    def _own(self, make: Callable[[], Held]) -> Held:
        """A forked child inherits its parent's sockets, and on one of those it could read another process's answer."""
        own: Held = self._by_process.get(pid := os.getpid()) or self._by_process.setdefault(pid, make())
        return own

    def _call(self, method: str, path: str, answer: Any, fields: Mapping[str, Any] | None = None) -> Any:
        body = b"" if fields is None else to_json(fields)
        length = f"content-length: {len(body)}\r\n" if body else ""
        head = f"{method} {self._prefix}/v1/{path} HTTP/1.1\r\n{self._headers}{length}\r\n"
        return self._send(_Call(self._name, head.encode() + body, answer, self._timeout, self._retries))

    @abstractmethod
    def _send(self, call: _Call) -> Any: ...


class Client(_Endpoints[ScoreAnswer, RankAnswer, Accepted, StoredItem | None, User, Merged, Deleted]):
    """Keeps its connections open, and may be shared by threads and by forked processes."""

    def close(self) -> None:
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: _Call) -> Any:
        while True:
            try:
                return call.read(self._connections.exchange(call.request, call.deadline))
            except (UnavailableError, OSError) as error:
                time.sleep(call.pause_after(error))

    @property
    def _connections(self) -> Connections:
        return self._own(lambda: Connections(self._origin))


class AsyncClient(
    _Endpoints[
        Awaitable[ScoreAnswer],
        Awaitable[RankAnswer],
        Awaitable[Accepted],
        Awaitable[StoredItem | None],
        Awaitable[User],
        Awaitable[Merged],
        Awaitable[Deleted],
    ]
):
    """`Client` for asyncio: await each call. It may be used in one event loop after another, or in several."""

    async def close(self) -> None:
        await self._connections.close()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _connections(self) -> LoopConnections:
        by_loop: dict[asyncio.AbstractEventLoop, LoopConnections] = self._own(dict)
        if (loop := asyncio.get_running_loop()) not in by_loop:
            for earlier in list(by_loop):
                if earlier.is_closed():
                    by_loop.pop(earlier, None)
            by_loop[loop] = LoopConnections(self._origin)
        return by_loop[loop]

    async def _send(self, call: _Call) -> Any:
        while True:
            try:
                return call.read(await self._connections.exchange(call.request, call.deadline))
            except (UnavailableError, OSError) as error:
                await asyncio.sleep(call.pause_after(error))


def _shown_ids(answer: RankAnswer | ScoreAnswer, shown: Iterable[Id] | int | None) -> list[str]:
    if shown is not None and not isinstance(shown, int | Integral):
        return _ids(shown)
    if isinstance(answer, ScoreAnswer):
        raise BadRequestError("shown", "must list the ids that were shown, since the answer of `score` has none")
    if shown is not None and shown < 0:
        raise BadRequestError("shown", "must be a number from 0 up, or a list of ids")
    return [entry.item_id for entry in answer.ranked[:shown]]


def _ids(given: Iterable[Id] | Id) -> list[str]:
    """One id stands for a list of one, and not of its letters."""
    return [str(given)] if isinstance(given, str | int | Integral) else list(map(str, given))


def _in_path(id_: Id) -> str:
    # A path's `.` and `..` would be resolved, and so reach another endpoint.
    return quote(str(id_), safe="").replace(".", "%2E")
