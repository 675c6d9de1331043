"""A lean HTTP client for loopback. A usual one would cost more than the service that it measures."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import httptools
import orjson


class Reply(NamedTuple):
    status: int  # 0 if the connection broke
    body: bytes
    seconds: float


def encode(path: str, body: Any) -> bytes:
    content = orjson.dumps(body)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    )
    return head.encode() + b"\r\n\r\n" + content


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None

    @classmethod
    async def open(cls, port: int) -> "Connection":
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def send(self, request: bytes, since: float | None = None) -> asyncio.Future[Reply]:
        self._reply, self._body = asyncio.get_running_loop().create_future(), b""
        self._since = since or time.perf_counter()
        if self.transport.is_closing():
            self._finish(0)
        else:
            self.transport.write(request)
        return self._reply

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._finish(self._parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        self._finish(0)

    def _finish(self, status: int) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(Reply(status, self._body, time.perf_counter() - self._since))


async def closed_loop(port: int, requests: Sequence[bytes], seconds: float, connections: int = 16) -> list[Reply]:
    """Each connection sends its next request when the last is answered. Bodies are dropped."""
    queue, replies, until = itertools.cycle(requests), [], time.perf_counter() + seconds

    async def caller() -> None:
        connection = await Connection.open(port)
        while time.perf_counter() < until:
            replies.append((await connection.send(next(queue)))._replace(body=b""))
        connection.transport.close()

    await asyncio.gather(*(caller() for _ in range(connections)))
    return replies


async def on_schedule(
    port: int, requests: Sequence[bytes], rate: float, seconds: float, pool: int, tick_s: float = 0
) -> list[Reply]:
    """Evenly spaced arrivals, each timed from its planned start, in the order of that plan.

    The loop's timers are whole milliseconds, so by default this polls. With a tick it sleeps, and sends what is due.
    """
    connections = [await Connection.open(port) for _ in range(pool)]
    idle, replies, start = list(connections), [], time.perf_counter()
    for number, request in zip(range(int(rate * seconds)), itertools.cycle(requests)):
        planned = start + number / rate
        while time.perf_counter() < planned or not idle:
            await asyncio.sleep(tick_s)
        connection = idle.pop()
        replies.append(connection.send(request, planned))
        replies[-1].add_done_callback(lambda _, free=connection: idle.append(free))
    answered = await asyncio.gather(*replies)
    for connection in connections:
        connection.transport.close()
    return answered


async def all_at_once(port: int, requests: Sequence[bytes]) -> list[Reply]:
    connections = [await Connection.open(port) for _ in requests]
    replies = await asyncio.gather(*(one.send(request) for one, request in zip(connections, requests, strict=True)))
    for connection in connections:
        connection.transport.close()
    return replies
