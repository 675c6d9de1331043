"""The clients' connections. Each belongs to one process and one event loop, and none outlasts a call's deadline."""

import asyncio
import ssl
import threading
import time
from collections.abc import AsyncGenerator, Iterable
from concurrent.futures import Future
from typing import Any

import httpcore
import httpx

MOST_AT_ONCE = 100  # of an event loop's calls; the others wait for a connection
KEEP_IDLE_S = 5.0
WRITE_BYTES = 16_384


class TimedTransport(httpx.HTTPTransport):
    """One connection, for one call at a time. httpx's own timeout starts anew with every byte that arrives."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._network = _Network()
        self._pool = httpcore.ConnectionPool(tls, keepalive_expiry=KEEP_IDLE_S, network_backend=self._network)

    def exchange(self, request: httpx.Request, deadline: float) -> httpx.Response:
        self._network.deadline = deadline
        response = self.handle_request(request)
        response.read()
        return response


class _Network(httpcore.NetworkBackend):
    deadline = 0.0

    def left_s(self) -> float:
        if (left_s := self.deadline - time.monotonic()) <= 0:
            raise httpcore.TimeoutException
        return left_s

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        """On a thread, since looking up a name takes no timeout, and each of its addresses takes the whole one."""
        left_s, opened = self.left_s(), Future[httpcore.NetworkStream]()

        def connect() -> None:
            try:
                opened.set_result(httpcore.SyncBackend().connect_tcp(host, port, left_s))
            except Exception as error:
                opened.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        try:
            return _Stream(opened.result(left_s), self)
        except TimeoutError:
            opened.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise httpcore.ConnectTimeout from None


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, network: _Network) -> None:
        self._stream, self._network = stream, network

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._network.left_s())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            self._stream.write(buffer[start : start + WRITE_BYTES], self._network.left_s())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        self._stream = self._stream.start_tls(ssl_context, server_hostname, self._network.left_s())
        return self

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class LoopConnections:
    """Those of one event loop. They are closed as it ends, since no other loop could close them."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls, self._turns = tls, asyncio.Semaphore(MOST_AT_ONCE)
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._closer: AsyncGenerator[None] | None = None

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        if not self._closer:
            self._closer = _close_with_loop(self._idle)
            await anext(self._closer)
        async with self._turns:
            transport = self._idle.pop() if self._idle else httpx.AsyncHTTPTransport(self._tls)
            try:
                response = await transport.handle_async_request(request)
                await response.aread()
                return response
            finally:
                self._idle.append(transport)

    async def close(self) -> None:
        closer, self._closer = self._closer, None
        if closer:
            await closer.aclose()


async def _close_with_loop(idle: list[httpx.AsyncHTTPTransport]) -> AsyncGenerator[None]:
    """`asyncio.run` ends every generator that has been started, and has no other hook for its own end."""
    try:
        yield
    finally:
        while idle:
            await idle.pop().aclose()
