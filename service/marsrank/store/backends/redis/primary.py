"""The reads and writes that go to one primary. Concurrent callers share round trips, and the wait for a replica."""

import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain, islice
from typing import Any

from marsrank.store.backends.redis.causes import explain
from marsrank.store.backends.redis.clients import INFO, Client, Command
from marsrank.store.backends.redis.url import RedisUrl
from marsrank.store.errors import Busy, Forbidden, StoreError, Unreachable
from marsrank.store.rounds import Rounds

_REPLICA_WAIT_MS = 500
_REPLICA_SILENCE_S = 5  # a replica that has not reported for longer is not live

logger = logging.getLogger(__name__)


class Primary:
    """Scores, other reads and writes each have one round trip under way at most. So a score never waits behind a
    large write, and a frozen server costs three connections. A reply is a value or a StoreError."""

    def __init__(self, client: Client, node: str, url: RedisUrl) -> None:
        self._client, self._node, self._url = client, node, url
        self.scores: Rounds[list[bytes], list[bytes | None]] = Rounds(partial(_together, self._read_values))
        self.reads: Rounds[list[Command], list[Any]] = Rounds(partial(_together, self._run))
        self.writes: Rounds[list[Command], list[Any]] = Rounds(partial(_together, self._write))
        self._has_replica: bool | None = None
        self._warned = False

    async def close(self) -> None:
        for rounds in self.scores, self.reads, self.writes:
            await rounds.close()

    async def _read_values(self, keys: list[bytes]) -> list[bytes | None]:
        values = []
        for reply in await self._run([("MGET", *group) for group in self._client.groups(keys)]):
            if isinstance(reply, StoreError):
                raise reply
            values += reply
        return values

    async def _write(self, commands: list[Command]) -> list[Any]:
        replies = await self._write_and_wait(commands)
        if any(isinstance(reply, Busy) for reply in replies):  # a former primary, now a replica
            await self._client.reconnect()
            replies = await self._write_and_wait(commands)
        return replies

    async def _write_and_wait(self, commands: list[Command]) -> list[Any]:
        """WAIT covers only the writes of its own connection, so it travels with them. It would also wait for a replica
        that does not exist, so we send it only if the last write saw one."""
        waits, address = self._has_replica, self._client.address
        wait: list[Command] = [("WAIT", 1, _REPLICA_WAIT_MS)] if waits else []
        *replies, replication = await self._run([*commands, *wait, INFO])
        copies = replies.pop() if waits else 0
        for answer in replication, copies:
            if isinstance(answer, Forbidden):
                self._warn(answer)
                return replies
            if isinstance(answer, StoreError):
                return confirmed(replies, [answer] * len(replies))
        if copies:
            return replies
        if not _has_live_replica(replication):
            # A replica also vanishes when it is promoted.
            if waits is not False and await self._client.is_failing_over(address):
                return self._unconfirmed(replies, "is failing over")
            self._has_replica = False
            return replies
        if waits:
            return self._unconfirmed(replies, f"timed out: no replica confirmed a write within {_REPLICA_WAIT_MS} ms")
        self._has_replica = True
        return confirmed(replies, await self._write_and_wait(commands))

    async def _run(self, commands: list[Command]) -> list[Any]:
        try:
            replies = await self._client.run(self._node, commands)
        except Exception as error:  # redis-py lets others through too, such as uvloop's for a closed connection
            return [explain(error, self._url)] * len(commands)
        return [explain(reply, self._url) if isinstance(reply, Exception) else reply for reply in replies]

    def _unconfirmed(self, replies: list[Any], cause: str) -> list[Any]:
        return confirmed(replies, [Unreachable(f"the store {self._url.description} {cause}")] * len(replies))

    def _warn(self, refusal: StoreError) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("writes do not wait for a replica until INFO and WAIT are allowed: %s", refusal)


async def _together(run: Callable[[list[Any]], Awaitable[list[Any]]], jobs: list[list[Any]]) -> list[list[Any]]:
    if len(jobs) == 1:
        return [await run(jobs[0])]
    replies = iter(await run(list(chain.from_iterable(jobs))))
    return [list(islice(replies, len(job))) for job in jobs]


def confirmed(replies: list[Any], later: list[Any]) -> list[Any]:
    """The first replies say what the writes did. A later error means that they were not confirmed."""
    pairs = zip(replies, later, strict=True)
    return [
        then if isinstance(then, StoreError) and not isinstance(first, StoreError) else first for first, then in pairs
    ]


def _has_live_replica(replication: bytes) -> bool:
    return any(int(lag) <= _REPLICA_SILENCE_S for lag in re.findall(rb"state=online\S*,lag=(\d+)", replication))
