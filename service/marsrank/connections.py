"""The clients' connections. Each belongs to one process and one event loop, and none outlasts a call's deadline.

httptools parses the replies. httpx's transports cost a caller several times what a score costs the service, and their
timeout starts anew with every byte that arrives. Every failure here is an OSError.
"""

import asyncio
import select
import socket
import ssl
import threading
import time
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httptools

MOST_AT_ONCE = 100  # of an event loop's calls; the others wait for a connection
KEEP_IDLE_S = 5.0
READ_BYTES = 65_536


class Origin(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None


class Reply:
    """Gathers itself from the bytes of a connection."""

    def __init__(self) -> None:
        self.status, self.headers, self.body = 0, dict[bytes, bytes](), bytearray()
        self.is_whole = self.keeps_alive = False
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        """No bytes mean that the connection has ended."""
        if data:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                if not self.is_whole:
                    raise ConnectionError("its reply is not HTTP") from None
                self.keeps_alive = False
        elif self.status >= 200 and self.headers.keys().isdisjoint((b"content-length", b"transfer-encoding")):
            self.is_whole = True
        else:
            raise ConnectionError("the connection ended before the reply did")
        if self.is_whole:
            del self._parser  # which refers back to this

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ConnectionError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.is_whole, self.keeps_alive = self.status >= 200, self._parser.should_keep_alive()


class _SocketConnection:
    def __init__(self, origin: Origin, deadline: float) -> None:
        """Connects on a thread, since looking up a name takes no timeout, and each address takes the whole one."""
        opened = Future[socket.socket]()

        def connect() -> None:
            try:
                plain = socket.create_connection((origin.host, origin.port), _left_s(deadline))
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                opened.set_result(origin.tls.wrap_socket(plain, server_hostname=origin.host) if origin.tls else plain)
            except Exception as error:
                opened.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        try:
            self._socket = opened.result(_left_s(deadline))
        except TimeoutError:
            opened.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise

    def exchange(self, request: bytes, deadline: float) -> Reply:
        unsent, reply = memoryview(request), Reply()
        with suppress(ConnectionError, ssl.SSLEOFError):  # a refusal may have come before the body was read
            while unsent:
                self._socket.settimeout(_left_s(deadline))
                unsent = unsent[self._socket.send(unsent) :]
        while not reply.is_whole:
            self._socket.settimeout(_left_s(deadline))
            reply.feed(self._socket.recv(READ_BYTES))
        return reply

    def is_usable(self) -> bool:
        return _is_silent(self._socket)

    def close(self) -> None:
        self._socket.close()


class _LoopConnection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._answered: asyncio.Future[Reply] | None = None

    def exchange(self, request: bytes) -> asyncio.Future[Reply]:
        if self._transport.is_closing():
            raise ConnectionError("the connection ended before the request was sent")
        self._reply, self._answered = Reply(), asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._answered

    def data_received(self, data: bytes) -> None:
        if self._answered is None or self._answered.done():
            self.close()
            return
        try:
            self._reply.feed(data)
        except ConnectionError as error:
            self._answered.set_exception(error)
        if self._reply.is_whole:
            self._answered.set_result(self._reply)

    def connection_lost(self, error: Exception | None) -> None:
        self.data_received(b"")

    def is_usable(self) -> bool:
        if self._transport.is_closing() or self._transport.get_write_buffer_size():
            return False
        return _is_silent(self._transport.get_extra_info("socket"))  # the loop may not have looked yet

    def close(self) -> None:
        self._transport.abort()


Connection = TypeVar("Connection", _SocketConnection, _LoopConnection)


class Connections:
    """Those of one process, for any number of threads."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._idle = origin, list[tuple[float, _SocketConnection]]()

    def exchange(self, request: bytes, deadline: float) -> Reply:
        connection, reply = _take(self._idle) or _SocketConnection(self._origin, deadline), None
        try:
            return (reply := connection.exchange(request, deadline))
        finally:
            _put_back(self._idle, connection, reply)

    def close(self) -> None:
        _close_all(self._idle)


class LoopConnections:
    """Those of one event loop. They are closed as it ends, since no other loop could close them."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._idle = origin, list[tuple[float, _LoopConnection]]()
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._closer: AsyncGenerator[None] | None = None

    async def exchange(self, request: bytes, deadline: float) -> Reply:
        if not self._closer:
            self._closer = _close_with_loop(self._idle)
            await anext(self._closer)
        async with asyncio.timeout(_left_s(deadline)), self._turns:
            connection, reply = _take(self._idle) or await self._open(), None
            try:
                return (reply := await connection.exchange(request))
            finally:
                _put_back(self._idle, connection, reply)

    async def close(self) -> None:
        closer, self._closer = self._closer, None
        if closer:
            await closer.aclose()

    async def _open(self) -> _LoopConnection:
        host, port, tls = self._origin
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(_LoopConnection, host, port, ssl=tls))[1]


def _take(idle: list[tuple[float, Connection]]) -> Connection | None:
    with suppress(IndexError):
        while True:
            since, connection = idle.pop()
            if time.monotonic() - since < KEEP_IDLE_S and connection.is_usable():
                return connection
            connection.close()
    return None


def _put_back(idle: list[tuple[float, Connection]], connection: Connection, reply: Reply | None) -> None:
    """After a failure or a cancellation, the reply could still come, and the next call would take it for its own."""
    if reply and reply.keeps_alive:
        idle.append((time.monotonic(), connection))
    else:
        connection.close()


def _close_all(idle: list[tuple[float, Connection]]) -> None:
    while connection := _take(idle):
        connection.close()


async def _close_with_loop(idle: list[tuple[float, _LoopConnection]]) -> AsyncGenerator[None]:
    """`asyncio.run` ends every generator that has been started, and has no other hook for its own end."""
    try:
        yield
    finally:
        _close_all(idle)
        await asyncio.sleep(0)  # the sockets close in the loop's next turn


def _is_silent(idle: socket.socket) -> bool:
    """An idle connection that has something to read has been closed by the other side."""
    poll = select.poll()
    poll.register(idle, select.POLLIN)
    return not poll.poll(0)


def _left_s(deadline: float) -> float:
    if (left_s := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left_s
