"""The backend's operations as Redis commands."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from redis.exceptions import RedisClusterException, RedisError

from marsrank.store.backends.backend import ENTRY_BYTES_PER_READ, ENTRY_HEADER, TOKEN_SIZE, Entry, Read, Write
from marsrank.store.backends.redis import scripts
from marsrank.store.backends.redis.causes import Sharded, explain
from marsrank.store.backends.redis.clients import KEYS_AT_ONCE, Command, client_for
from marsrank.store.backends.redis.primary import Primary, confirmed
from marsrank.store.backends.redis.url import RedisUrl
from marsrank.store.deadline import Deadline
from marsrank.store.errors import Conflict, Forbidden, StoreError, Unreachable
from marsrank.store.rounds import fail

_OTHER_NODES_WAIT_S = 0.5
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

    async def is_sharded(self, keys: Sequence[bytes]) -> bool:
        if not self._client.is_sharded:
            try:
                await self._send_one(keys[0], ("EVAL", b"return 0", len(keys), *keys), writes=False)
            except Sharded:
                # One address serves as long as it answers for every slot, as a proxy does. A node names the cause.
                for reply in await self._send([(key, ("MGET", key)) for key in keys], writes=False):
                    _value(reply)
                self._client.is_sharded = True
        return self._client.is_sharded

    async def require_no_eviction(self, keys: Sequence[bytes]) -> None:
        async def check(key: bytes, wait_s: float | None) -> None:
            info = b""
            with suppress(StoreError, TimeoutError):  # not every server lets us ask
                async with asyncio.timeout(wait_s):
                    info = await self._send_one(key, (b"INFO", "memory"), writes=False)
            if found := re.search(rb"maxmemory_policy:(allkeys-\w+)", info):
                raise StoreError(
                    f"the store {self.description} has `maxmemory-policy {found[1].decode()}`, which can evict the "
                    "catalogue and the record of deletions; set it to noeviction, or to a volatile-* policy"
                )

        await check(keys[0], None)
        # One frozen node of a cluster must not hold up the start.
        _, *others = self._by_primary(keys).values()
        await asyncio.gather(*(check(keys[places[0]], _OTHER_NODES_WAIT_S) for places in others))

    def server_of(self, key: bytes) -> str:
        return self._client.node_of(key)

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
        replies = await self._send([(group[0], ("MGET", *group)) for group in self._client.groups(keys)], writes=False)
        return list(chain.from_iterable(map(_value, replies)))

    async def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        try:
            await self._client.discover()
            async for keys in self._client.scan(re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"):
                yield keys
        except (RedisError, RedisClusterException) as error:
            raise explain(error, self._url) from None

    async def lifetimes_ms(self, keys: Sequence[bytes]) -> list[int]:
        groups = self._client.groups(keys)
        replies = await self._send([(own[0], ("EVAL", scripts.LIFETIMES, len(own), *own)) for own in groups], False)
        return [max(ms, 0) for reply in replies for ms in _value(reply)]

    async def clock_ms(self, key: bytes) -> int:
        with suppress(Forbidden):
            if found := re.search(rb"server_time_usec:(\d+)", await self._send_one(key, (b"INFO", "server"), False)):
                return int(found[1]) // 1000
        return 0

    async def commit(self, writes: Sequence[Write]) -> dict[bytes, StoreError]:
        by_log: dict[bytes, list[Write]] = defaultdict(list)
        for write in writes:
            by_log[write.log or write.key].append(write)
        scripted = [
            _commit_command(log, own[start : start + KEYS_AT_ONCE])
            for log, own in by_log.items()
            for start in range(0, len(own), KEYS_AT_ONCE)
        ]
        replies = await self._send([(keys[0], command) for keys, command in scripted], writes=True)
        failures: dict[bytes, StoreError] = {}
        for (keys, _), reply in zip(scripted, replies, strict=True):
            if isinstance(reply, StoreError):
                failures |= dict.fromkeys(keys, reply)
            elif reply:
                failures |= dict.fromkeys(map(keys.__getitem__, reply), Conflict())
        return failures

    async def remove(self, keys: Sequence[bytes]) -> None:
        for reply in await self._send([(key, ("UNLINK", key)) for key in keys], writes=True):
            _value(reply)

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

    async def _send(self, commands: Sequence[tuple[bytes, Command]], writes: bool) -> list[Any]:
        """Sends each command to the primary of its key. Gives each one's reply or StoreError."""
        if not commands:
            return []
        try:
            await self._client.discover()
        except Exception as error:  # as in Primary._run
            return [explain(error, self._url)] * len(commands)
        if not self._client.is_sharded:
            primary = self._primary("")
            return await (primary.writes if writes else primary.reads).call([command for _, command in commands])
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


def _commit_command(log: bytes, writes: Sequence[Write]) -> tuple[list[bytes], Command]:
    keys: list[bytes] = []
    arguments: list[bytes | int] = [os.urandom(TOKEN_SIZE), ENTRY_HEADER]
    for write in writes:
        keys.append(write.key)
        arguments += write.expected, write.value, write.lifetime_ms, write.change
        if write.companion:
            keys.append(write.companion[0])
            arguments += b"+", write.companion[1], write.lifetime_ms, b""
    return keys, ("EVAL", scripts.COMMIT, 1 + len(keys), log, *keys, *arguments)


def _value(reply: Any) -> Any:
    if isinstance(reply, StoreError):
        raise reply
    return reply
