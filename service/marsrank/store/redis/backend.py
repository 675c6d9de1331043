"""The backend's operations as Redis commands."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from redis.exceptions import RedisClusterException, RedisError

from marsrank.store.backend import ENTRY_BYTES_PER_READ, WRITER_MEMORY_US, Entry, Read, entry_token
from marsrank.store.batcher import fail
from marsrank.store.deadline import Deadline
from marsrank.store.errors import Conflict, StoreError, Unreachable
from marsrank.store.redis import scripts
from marsrank.store.redis.causes import explain
from marsrank.store.redis.clients import Command, client_for
from marsrank.store.redis.primary import Primary, confirmed
from marsrank.store.redis.url import RedisUrl

_SILENCE_S = 2.0  # after this, a connection that gives no answer is replaced


class RedisBackend:
    def __init__(self, url: RedisUrl, deadline_ms: float) -> None:
        self.description = url.description
        self._url = url
        self._client = client_for(url, max(_SILENCE_S, deadline_ms / 1000))
        self._primaries: dict[str, Primary] = {}
        self._deadline = Deadline(deadline_ms / 1000)
        self._late = Unreachable(f"the store {url.description} timed out: no answer within {deadline_ms:g} ms")
        self._warming: asyncio.Task[None] | None = None

    def warm(self) -> None:
        async def refresh() -> None:
            with suppress(RedisError, RedisClusterException):  # the next command will say what is wrong
                await self._client.refresh()

        if self._warming is None or self._warming.done():
            self._warming = asyncio.create_task(refresh())

    def read_for_scores(self, keys: Sequence[bytes]) -> list[Read]:
        reads = []
        for primary, places in self._by_primary(keys).items():
            values = primary.scores.submit([keys[place] for place in places])
            self._deadline.watch(values.done, partial(fail, values, self._late))
            reads.append(Read(places, values))
        return reads

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        replies = await self._send([(group[0], ("MGET", *group)) for group in self._groups(keys)], writes=False)
        return list(chain.from_iterable(map(_value, replies)))

    async def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        try:
            await self._client.discover()
            async for keys in self._client.scan(re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"):
                yield keys
        except (RedisError, RedisClusterException) as error:
            raise explain(error, self._url) from None

    async def swap(self, changes: dict[bytes, tuple[bytes, bytes]], lifetime_ms: int) -> dict[bytes, StoreError]:
        def command(keys: Sequence[bytes]) -> Command:
            values = chain.from_iterable(map(changes.__getitem__, keys))
            return "EVAL", scripts.SWAP, len(keys), *keys, lifetime_ms, *values

        groups = self._groups(list(changes))
        replies = await self._send([(keys[0], command(keys)) for keys in groups], writes=True)
        failures: dict[bytes, StoreError] = {}
        for keys, reply in zip(groups, replies, strict=True):
            if isinstance(reply, StoreError):
                failures |= dict.fromkeys(keys, reply)
            elif reply:
                failures |= dict.fromkeys(map(keys.__getitem__, reply), Conflict())
        return failures

    async def remove(self, keys: Sequence[bytes]) -> None:
        for reply in await self._send([(key, ("UNLINK", key)) for key in keys], writes=True):
            _value(reply)

    async def append(self, log: bytes, writer: bytes, number_us: int, body: bytes) -> None:
        arguments = writer, number_us, entry_token(writer, number_us), body, number_us - WRITER_MEMORY_US
        await self._send_one(log, ("EVAL", scripts.APPEND, 2, log, log + b":writers", *arguments), writes=True)

    async def entries(self, log: bytes, position: int) -> list[Entry]:
        command = "EVAL", scripts.ENTRIES, 1, log, position, ENTRY_BYTES_PER_READ
        return [Entry(int(end), token, body) for end, token, body in await self._send_one(log, command, writes=False)]

    async def trim(self, log: bytes, position: int) -> None:
        await self._send_one(log, ("XTRIM", log, "MINID", position), writes=True)

    async def purge(self) -> None:
        """Redis expires keys by itself."""

    async def close(self) -> None:
        if self._warming:
            self._warming.cancel()
            await asyncio.wait([self._warming])
        for primary in list(self._primaries.values()):
            await primary.close()
        await self._client.close()

    def _groups(self, keys: Sequence[bytes]) -> list[Sequence[bytes]]:
        size = self._client.keys_at_once
        return [keys[start : start + size] for start in range(0, len(keys), size)]

    def _by_primary(self, keys: Sequence[bytes]) -> dict[Primary, list[int]]:
        """The places of each one's keys."""
        places: dict[str, list[int]] = defaultdict(list)
        for place, node in enumerate(map(self._client.node_of, keys)):
            places[node].append(place)
        return {self._primary(node): own for node, own in places.items()}

    def _primary(self, node: str) -> Primary:
        if node not in self._primaries:
            self._primaries[node] = Primary(self._client, node, self._url)
        return self._primaries[node]

    async def _send_one(self, key: bytes, command: Command, writes: bool) -> Any:
        return _value(*await self._send([(key, command)], writes))

    async def _send(self, commands: list[tuple[bytes, Command]], writes: bool) -> list[Any]:
        """Sends each command to the primary of its key. Gives each one's reply or StoreError."""
        try:
            await self._client.discover()
        except Exception as error:  # as in Primary._run
            return [explain(error, self._url)] * len(commands)
        keys = [key for key, _ in commands]
        replies: list[Any] = [None] * len(commands)

        async def ask(primary: Primary, own: list[int]) -> None:
            answers = await (primary.writes if writes else primary.reads).submit([commands[at][1] for at in own])
            # The client follows a slot that has moved, but the wait for a replica stayed on the old node.
            if writes and list(self._by_primary([keys[at] for at in own])) != [primary]:
                answers = confirmed(answers, await self._send([commands[at] for at in own], writes))
            for place, answer in zip(own, answers, strict=True):
                replies[place] = answer

        asks = [ask(*pair) for pair in self._by_primary(keys).items()]
        await (asks[0] if len(asks) == 1 else asyncio.gather(*asks))
        return replies


def _value(reply: Any) -> Any:
    if isinstance(reply, StoreError):
        raise reply
    return reply
