"""Every request's way in and out: the guard, the body, the endpoint, and one path for errors, counts and logs."""

import asyncio
import logging
import re
import time
from urllib.parse import unquote_to_bytes

from msgspec import Struct
from starlette.types import Message, Receive, Scope, Send

from marsrank.server.access import Guard, check_read_only
from marsrank.server.bodies import SMALL_BYTES, BodyReader
from marsrank.server.endpoints import Api
from marsrank.server.errors import Headers, HTTPError, bad_body, past_capacity, to_http_error
from marsrank.server.exchange import Exchange
from marsrank.server.posts import POSTS, PostContext, PostEndpoint, post_path_of
from marsrank.server.service import Service
from marsrank.store.errors import StoreError

JSON = (b"content-type", b"application/json")
# These headers end up in logs and in the journal, so a value of any other form is ignored.
TRACE_HEADERS = {
    b"x-request-id": re.compile(rb"[ -~]{1,200}"),
    b"traceparent": re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}[!-~]{0,100}"),
}
_METRIC_LABELS = {path: path.removeprefix("/v1/") for path in POSTS if "{" not in path}

log = logging.getLogger("marsrank")


class Reply(Struct, gc=False):
    status: int
    headers: Headers
    body: bytes


class App:
    """POSTs skip ASGI and FastAPI, which would add a third to a small score under load."""

    def __init__(self, service: Service) -> None:
        self.service, self.api = service, Api(service)
        self._guard, self._bodies = Guard(service.settings), BodyReader(service.settings.max_body_mb)
        self._open = 0  # requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """uvicorn calls this for the lifespan. The protocol brings requests to `answer`."""
        await self.api(scope, receive, send)

    async def answer(self, exchange: Exchange) -> Reply:
        arrived_ns, method, path, headers = time.time_ns(), exchange.method, exchange.path, dict(exchange.headers)
        trace = trace_of(headers)
        self._open += 1
        try:
            read_only = path.startswith("/v1/") and self._guard.check(path, headers)
            if "\ufffd" in path:
                _check_decodable(exchange.raw_path)
            if method == "POST" and (post := POSTS.get(path) or POSTS.get(post_path_of(path) or "")):
                trace_id = b" ".join([value for _, value in trace]).decode() if trace else None
                context = PostContext(self.service, path, arrived_ns // 1_000_000, read_only, trace_id)
                body = await self._post(post, context, exchange, int(headers.get(b"content-length", 0)))
                reply = Reply(200, [JSON, (b"content-length", b"%d" % len(body))], body)
            else:
                reply = await self._through_fastapi(exchange, read_only)
        except Exception as error:
            reply = self._report(error)
        finally:
            self._open -= 1
        self.conclude(reply, method, path, trace, arrived_ns)
        return reply

    def _report(self, error: Exception) -> Reply:
        """Logs a failure that is not the caller's, and gives the reply to any failure."""
        told = to_http_error(error)
        if isinstance(error, StoreError):
            self.service.monitor.store_failed(error)
        elif told.status == 500:
            log.error("a request failed", exc_info=error)
        return error_reply(told)

    def conclude(self, reply: Reply, method: str, path: str, trace: Headers, arrived_ns: int) -> None:
        """Echoes the caller's trace headers, counts the reply and logs it."""
        reply.headers += trace
        if path.startswith("/v1/"):
            self.service.monitor.responded(_METRIC_LABELS.get(path, "other"), reply.status)
        if access_log := self.service.access_log:
            access_log.add(method, self.api.template_of(path), reply.status, len(reply.body), arrived_ns, trace)

    async def _post(self, post: PostEndpoint, context: PostContext, exchange: Exchange, declared_bytes: int) -> bytes:
        if post.scores and self.service.scorer.admission.overloaded:
            raise past_capacity()
        if post.scores and self.service.store.own_writes.read_waits(is_alone=self._open == 1):
            await self.service.store.catch_up_for_read()
        if declared_bytes > self._bodies.max_bytes:
            raise self._bodies.too_large()
        if exchange.more_body:
            await exchange.arrival()
        if not exchange.more_body and self._bodies.needs_no_turn(size := exchange.unread_bytes, not post.scores):
            answer = await post.handle(context, _parse(post, context, exchange.take()))
        else:
            async with self._bodies.reading(exchange, declared_bytes, writes=not post.scores) as body:
                answer, size = await post.handle(context, _parse(post, context, body)), len(body)
        if size > SMALL_BYTES and self.service.journal:
            self.service.journal.count_body(size)
        return answer

    async def _through_fastapi(self, exchange: Exchange, read_only: bool) -> Reply:
        """Collects FastAPI's reply without sending it, so that `answer` treats its errors like any other."""
        method = "GET" if exchange.method == "HEAD" else exchange.method  # the protocol leaves out the body
        if (allowed := self.api.methods_of(exchange.path)) and method not in allowed:
            listed = ", ".join(allowed)
            raise HTTPError(405, f"this endpoint takes {listed}", headers=[(b"allow", listed.encode())])
        if exchange.path.startswith("/v1/") and self.service.store.own_writes.read_waits(is_alone=self._open == 1):
            await self.service.store.catch_up_for_read()
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        scope = {
            "type": "http",
            "method": method,
            "path": exchange.path,
            "query_string": exchange.query,
            "headers": exchange.headers,
            "state": {"read_only": read_only},
        }
        await self.api(scope, asyncio.Future, keep)  # none of its endpoints reads a body, so none ever arrives
        start, *parts = messages
        reply = Reply(start["status"], list(start["headers"]), b"".join(part["body"] for part in parts))
        if reply.status != 304 and b"content-length" not in dict(reply.headers):
            reply.headers.append((b"content-length", b"%d" % len(reply.body)))
        return reply


def error_reply(error: HTTPError) -> Reply:
    return Reply(error.status, [JSON, (b"content-length", b"%d" % len(error.body)), *error.headers], error.body)


def trace_of(headers: dict[bytes, bytes]) -> Headers:
    if headers.keys().isdisjoint(TRACE_HEADERS):
        return []
    return [(name, headers[name]) for name, form in TRACE_HEADERS.items() if form.fullmatch(headers.get(name, b""))]


def _parse(post: PostEndpoint, context: PostContext, body: bytes | bytearray) -> object:
    try:
        request = post.decode(body)
    except (ValueError, RecursionError) as error:
        raise bad_body(error) from None
    if context.read_only:
        check_read_only(request)
    return request


def _check_decodable(raw_path: bytes) -> None:
    """uvicorn replaces bytes that are not UTF-8, which would name another user or item."""
    try:
        unquote_to_bytes(raw_path).decode()
    except UnicodeDecodeError:
        field = {b"/v1/users/": "user_id", b"/v1/items/": "item_id"}.get(raw_path[: len(b"/v1/users/")], "path")
        raise HTTPError(422, "is not percent-encoded UTF-8; é, for one, is %C3%A9", field) from None
