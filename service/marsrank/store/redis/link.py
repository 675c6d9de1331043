"""One redis-py connection that carries the commands of many callers at once."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import hiredis
from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection

from marsrank.store.deadline import Deadline
from marsrank.store.redis.url import Address, Login

Command = tuple[bytes | int, ...]

# redis-py's own packer calls this one, after a Python step for every argument.
_pack = cast(Callable[[Command], bytes], hiredis.pack_command)


class Job(Protocol):
    def commands(self) -> Sequence[Command]:
        """Called once, as the job leaves."""

    def finish(self, replies: list[Any]) -> None:
        """One reply for each command; where there is none, an exception stands in its place."""

    def done(self) -> bool: ...


class _Call:
    def __init__(self, commands: Sequence[Command], replies: asyncio.Future[list[Any]]) -> None:
        self._commands, self._replies = commands, replies
        self._done = False

    def commands(self) -> Sequence[Command]:
        return self._commands

    def finish(self, replies: list[Any]) -> None:
        self._done = True
        if not self._replies.done():
            self._replies.set_result(replies)

    def done(self) -> bool:
        return self._done


class Link:
    """One task sends and one reads the replies in order. So a caller that gives up cannot leave a reply for the next
    one, and a frozen server costs one connection. A link that has failed stays failed."""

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
        self._unsent: list[Job] = []
        self._sent: deque[tuple[Job, int, list[Any]]] = deque()
        self._wake_sender = self._loop.create_future()
        self._tasks = [self._loop.create_task(self._receive())]

    def submit(self, job: Job) -> None:
        """The job leaves on the next turn of the loop."""
        self._unsent.append(job)
        self._silence.watch(job.done, self._time_out)
        if not self._wake_sender.done():
            self._wake_sender.set_result(None)

    def call(self, commands: Sequence[Command]) -> asyncio.Future[list[Any]]:
        replies: asyncio.Future[list[Any]] = self._loop.create_future()
        self.submit(_Call(commands, replies))
        return replies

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
                job, expected, replies = self._sent[0]
                replies.append(reply)
                if len(replies) == expected:
                    self._sent.popleft()
                    job.finish(replies)
        except Exception as error:
            self._fail(error)
        finally:
            await self._connection.disconnect(nowait=True)

    async def _send(self) -> None:
        try:
            while True:
                await self._wake_sender
                self._wake_sender = self._loop.create_future()
                await self._connection.send_packed_command([*map(_pack, self._take_unsent())], False)
        except Exception as error:
            self._fail(error)

    def _take_unsent(self) -> list[Command]:
        taken: list[Command] = []
        for job in self._unsent:
            commands = job.commands()
            self._sent.append((job, len(commands), []))
            taken += commands
        self._unsent.clear()
        return taken

    def _time_out(self) -> None:
        self._fail(exceptions.TimeoutError())

    def _fail(self, error: Exception) -> None:
        if self.failed:
            return
        self.failed = True
        for task in self._tasks:
            task.cancel()
        self._take_unsent()
        for job, expected, replies in self._sent:
            job.finish(replies + [error] * (expected - len(replies)))
        self._sent.clear()
