"""uvicorn's HTTP protocol, with the limits that it lacks: on headers, on time and on connections."""

import asyncio
import heapq
import resource
import time
from collections import deque
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from marsrank.server.app import App, Reply, error_reply, trace_of
from marsrank.server.errors import HTTPError, past_capacity
from marsrank.server.exchange import Exchange
from marsrank.server.posts import POSTS

MAX_HEAD_BYTES = 32 * 1024
MAX_PIPELINED = 1000
MAX_CONNECTIONS = 10_000
# Open files that connections must leave for the store, the journal and the models.
RESERVED_FILES = 128

# How long a caller may take over its headers, over the next part of its body, or to take in an answer.
CALLER_TIMEOUT_S = 20.0
SLOWEST_BODY_BYTES_PER_S = 8192
# Some load balancers keep an idle connection for 600 s, and lose a request if the service closes it first.
IDLE_TIMEOUT_S = 650.0
CHECK_EVERY_S = 4.0

_POST_PATHS = {path.encode(): path for path in POSTS}
_SCORING_PATHS = {url for url, path in _POST_PATHS.items() if POSTS[path].scores}
_PAST_CAPACITY = error_reply(past_capacity())


class HttpProtocol(HttpToolsProtocol):
    """A connection has one deadline, which a slow timer checks. That is cheaper than uvicorn's timer a request."""

    cycle: Exchange  # type: ignore[assignment]
    pipeline: deque[Exchange]  # type: ignore[assignment]

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._app = cast(App, self.app)
        self._admission = self._app.service.scorer.admission
        self._in_request = self._is_refused = self._has_upgrade = False
        self._buffered_bytes = 0  # received since the parser last handed over headers or part of a body
        self._idle_since = self.loop.time()
        self._expires = self._idle_since + CALLER_TIMEOUT_S
        self._timer = self.loop.call_later(CHECK_EVERY_S, self._check_deadline)
        self.url, self._news = b"", asyncio.Event()
        self._next_cycle: asyncio.Future[Exchange | None] = self.loop.create_future()
        task = self.loop.create_task(self._serve())
        task.add_done_callback(self.tasks.discard)
        self.tasks.add(task)
        self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if not self._next_cycle.done():
            self._next_cycle.set_result(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._buffered_bytes += len(data)
        while not self._is_refused:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                cause = error.__context__
                self._refuse(cause if isinstance(cause, HTTPError) else HTTPError(400, "this is not valid HTTP/1.1"))
            else:
                if self._buffered_bytes > MAX_HEAD_BYTES:
                    self._refuse(_head_too_large())
                return

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue, self._in_request = b"", [], False, True
        self._expires = min(self._expires, self.loop.time() + CALLER_TIMEOUT_S)

    def on_headers_complete(self) -> None:
        if self._buffered_bytes > MAX_HEAD_BYTES and self._head_bytes() > MAX_HEAD_BYTES:
            raise _head_too_large()
        if len(self.pipeline) >= MAX_PIPELINED:
            raise HTTPError(429, f"more than {MAX_PIPELINED:,} requests wait on this connection")
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise HTTPError(400, "this is not a proxy")
            self._has_upgrade = True
            return
        self._buffered_bytes = 0
        if self._admission.overloaded and self._can_shed():
            # Through the application a refusal costs a third of a small score, so a flood would use up the capacity.
            reply = Reply(_PAST_CAPACITY.status, _PAST_CAPACITY.headers.copy(), _PAST_CAPACITY.body)
            self._write_error(reply, "POST", _POST_PATHS[self.url], keep_alive=True)
            return
        last, self.cycle = self.cycle, self._new_exchange()
        if last is None or last.response_complete:
            self._next_cycle.set_result(self.cycle)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._buffered_bytes, exchange = 0, self.cycle
        self._expires = min(self._expires + len(body) / SLOWEST_BODY_BYTES_PER_S, self.loop.time() + CALLER_TIMEOUT_S)
        if not exchange.response_complete:
            exchange.parts.append(body)
            exchange.unread_bytes += len(body)
            if exchange.unread_bytes > HIGH_WATER_LIMIT:
                self.flow.pause_reading()
            self._news.set()

    def on_message_complete(self) -> None:
        if self._has_upgrade:
            return
        self._buffered_bytes, self._in_request = 0, False
        if self.cycle.response_complete:
            self._wait_for_caller()
        else:
            self.cycle.more_body = False
            self._news.set()

    def on_response_complete(self) -> None:
        if self.transport.is_closing():
            return
        self.flow.resume_reading()
        self._wait_for_caller()
        if self.pipeline:
            self._next_cycle.set_result(self.pipeline.pop())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wait_for_caller()

    def _new_exchange(self) -> Exchange:
        parser, raw_path, query = self.parser, self.url, b""
        if not (path := _POST_PATHS.get(raw_path)):
            url = httptools.parse_url(raw_path)
            path, raw_path, query = unquote(url.path.decode("ascii")), url.path, url.query or b""
        keep_alive = parser.should_keep_alive() and parser.get_http_version() != "1.0"
        request = parser.get_method().decode(), path, raw_path, query, self.headers
        return Exchange(*request, keep_alive, self.expect_100_continue, self.transport, self.flow, self._news)

    async def _serve(self) -> None:
        """One task serves all of a connection's requests, and sends each reply in one write. uvicorn takes a task and
        two writes for each, which adds a fifth to a small score."""
        try:
            while exchange := await self._next_cycle:
                self._next_cycle = self.loop.create_future()
                reply = await self._app.answer(exchange)
                if self.flow.write_paused:
                    await self.flow.drain()
                if self.transport.is_closing():
                    break
                if not exchange.disconnected:
                    self._reply(exchange, reply)
                del reply  # an idle connection must not keep it in memory
                if self._next_cycle.done():  # requests that are pipelined must not keep other connections waiting
                    await asyncio.sleep(0)
        finally:
            self.transport.close()

    def _reply(self, exchange: Exchange, reply: Reply) -> None:
        if exchange.method == "HEAD":
            reply.body = b""
        self._write(reply, exchange.keep_alive)
        exchange.response_started = exchange.response_complete = True
        if exchange.keep_alive:
            self.on_response_complete()
        else:
            self.transport.close()

    def _write(self, reply: Reply, keep_alive: bool) -> None:
        lines = b"\r\n".join(map(b": ".join, self.server_state.default_headers + reply.headers))
        end = b"\r\n\r\n" if keep_alive else b"\r\nconnection: close\r\n\r\n"
        self.transport.write(b"".join((STATUS_LINE[reply.status], lines, end, reply.body)))

    def _decline_upgrade(self) -> bytes:
        """The parser skips the body of a request that offers an upgrade, so a new one reads it without the offer."""
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        lines = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser, self._has_upgrade = httptools.HttpRequestParser(self), False
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"\r\n".join([start, *lines, b"\r\n"])

    def _head_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + len(b": \r\n") for name, value in self.headers)

    def _can_shed(self) -> bool:
        """Whether an overload can be refused here. If not, the application gives the same refusal later."""
        return (
            self.url in _SCORING_PATHS
            # Replies keep their order, and `on_body` drops a body that arrives when the last reply is complete.
            and self.cycle is not None
            and self.cycle.response_complete
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and not self.flow.write_paused
        )

    def _write_error(self, reply: Reply, method: str, path: str, keep_alive: bool) -> None:
        self._app.conclude(reply, method, path, trace_of(dict(self.headers or ())), time.time_ns())
        self._write(reply, keep_alive)

    def _refuse(self, error: HTTPError) -> None:
        """Ends the connection. Until its deadline what arrives is dropped: closing now could destroy the reply."""
        self._is_refused = True
        if self.cycle and not self.cycle.response_complete:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
            # The caller would take the refusal for the answer to an earlier request.
            if self.pipeline or not self.cycle.more_body:
                self.transport.close()
                return
        path = self.url.decode("latin-1")
        self._write_error(error_reply(error), self.parser.get_method().decode() if path else "", path, keep_alive=False)
        self.transport.write_eof()
        self.flow.resume_reading()
        self._expires = self.loop.time() + CHECK_EVERY_S

    def _wait_for_caller(self) -> None:
        self._idle_since = self.loop.time()
        is_idle = not (self._in_request or self._is_refused or self.flow.write_paused)
        self._expires = self._idle_since + (IDLE_TIMEOUT_S if is_idle else CALLER_TIMEOUT_S)

    @property
    def _waits_for_service(self) -> bool:
        if self.cycle is None or self.cycle.response_complete or self._is_refused or self.flow.write_paused:
            return False
        return self.flow.read_paused or not self.cycle.more_body

    def _check_deadline(self) -> None:
        if self._waits_for_service:
            self._expires = self.loop.time() + CALLER_TIMEOUT_S
        elif self.loop.time() > self._expires:
            self.transport.abort()
            return
        self._timer = self.loop.call_later(CHECK_EVERY_S, self._check_deadline)

    def _make_room(self) -> None:
        """Near the limit on open files, the connections that have been idle for longest make way for new ones."""
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = min(MAX_CONNECTIONS, max(open_files - RESERVED_FILES, open_files // 2))
        if len(self.connections) > limit:
            others = cast(set[HttpProtocol], self.connections - {self})
            idle = (connection for connection in others if not connection._waits_for_service)
            for connection in heapq.nsmallest(1 + limit // 50, idle, key=lambda connection: connection._idle_since):
                self.connections.discard(connection)
                connection.transport.abort()


def _head_too_large() -> HTTPError:
    return HTTPError(431, f"the request line and headers are larger than the limit of {MAX_HEAD_BYTES:,} bytes")
