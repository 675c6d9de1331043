"""One redis-py connection that carries the commands of many callers at once."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection

from marsrank.store.deadline import Deadline
from marsrank.store.redis.url import Address, Login

Command = tuple[bytes | int, ...]


class Link:
    """Callers hold only futures, and one task reads the replies in order. So a caller that gives up cannot leave a
    reply for the next one, and a frozen server costs one connection. A link that has failed stays failed."""

    def __init__(self, address: Address, login: Login, silence: Deadline) -> None:
        self.failed = False
        self.has_answered = False
        self._connection = (SSLConnection if login.tls else Connection)(
            host=address[0],
            port=address[1],
            protocol=2,
            driver_info=None,
            socket_timeout=None,
            socket_connect_timeout=None,
            socket_keepalive=True,
            **login.options,
        )
        self._silence = silence
        self._loop = asyncio.get_running_loop()
        self._outbox: list[bytes] = []
        self._wake_sender = self._loop.create_future()
        self._calls: deque[tuple[asyncio.Future[list[Any]], int, list[Any]]] = deque()
        self._tasks = [self._loop.create_task(self._receive())]

    def call(self, commands: Sequence[Command]) -> asyncio.Future[list[Any]]:
        """The replies, one for each command; where there is none, an exception stands in its place."""
        self._outbox += map(pack_command, commands)  # redis-py's own adds a Python step for every argument
        future: asyncio.Future[list[Any]] = self._loop.create_future()
        self._calls.append((future, len(commands), []))
        self._silence.watch(future, self._time_out)
        if not self._wake_sender.done():
            self._wake_sender.set_result(None)
        return future

    async def close(self) -> None:
        self._fail(exceptions.ConnectionError("the store was closed"))
        await asyncio.wait(self._tasks)

    async def _receive(self) -> None:
        try:
            await self._connection.connect()  # type: ignore[no-untyped-call]
            self._tasks.append(self._loop.create_task(self._send()))
            while True:
                try:
                    reply = await self._connection.read_response()
                except exceptions.ResponseError as error:
                    reply = error
                self.has_answered = True
                future, expected, replies = self._calls[0]
                replies.append(reply)
                if len(replies) == expected:
                    self._calls.popleft()
                    if not future.done():
                        future.set_result(replies)
        except Exception as error:
            self._fail(error)
        finally:
            await self._connection.disconnect(nowait=True)

    async def _send(self) -> None:
        try:
            while True:
                await self._wake_sender
                self._wake_sender = self._loop.create_future()
                packed, self._outbox = self._outbox, []
                await self._connection.send_packed_command(packed, check_health=False)
        except Exception as error:
            self._fail(error)

    def _time_out(self) -> None:
        self._fail(exceptions.TimeoutError())

    def _fail(self, error: Exception) -> None:
        if self.failed:
            return
        self.failed = True
        for task in self._tasks:
            task.cancel()
        for future, expected, replies in self._calls:
            if not future.done():
                future.set_result(replies + [error] * (expected - len(replies)))
        self._calls.clear()
