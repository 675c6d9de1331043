"""The backend's operations as Redis commands."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from marsrank.store.backend import ENTRY_BYTES_PER_READ, WRITER_MEMORY_US, Entry, entry_token
from marsrank.store.errors import Conflict, StoreError
from marsrank.store.redis import scripts
from marsrank.store.redis.link import Command
from marsrank.store.redis.router import Lane, Router
from marsrank.store.redis.score_reads import ScoreReads
from marsrank.store.redis.url import RedisUrl


class RedisBackend:
    def __init__(self, url: RedisUrl, deadline_ms: float) -> None:
        self.description = url.description
        self._router = Router(url, deadline_ms)
        self._score_reads = ScoreReads(self._router, partial(self.read, lane="scores"), deadline_ms, url.description)

    def warm(self) -> None:
        self._router.open_score_links()

    def read_one(self, key: bytes) -> asyncio.Future[bytes | None]:
        return self._score_reads.read(key)

    async def read(self, keys: Sequence[bytes], lane: Lane = "bulk") -> list[bytes | None]:
        groups = self._router.groups(keys)
        values: list[bytes | None] = []
        for reply in await self._router.run(lane, [g[0] for g in groups], [(b"MGET", *g) for g in groups]):
            if isinstance(reply, StoreError):
                raise reply
            values += reply
        return values

    async def swap(self, changes: dict[bytes, tuple[bytes, bytes]], lifetime_ms: int) -> dict[bytes, StoreError]:
        groups = self._router.groups(list(changes))
        commands: list[Command] = [
            (b"EVAL", scripts.SWAP, len(keys), *keys, lifetime_ms, *chain.from_iterable(map(changes.__getitem__, keys)))
            for keys in groups
        ]
        failures: dict[bytes, StoreError] = {}
        for keys, reply in zip(groups, await self._router.run("bulk", [g[0] for g in groups], commands), strict=True):
            if isinstance(reply, StoreError):
                failures |= dict.fromkeys(keys, reply)
            elif reply:
                failures |= dict.fromkeys(map(keys.__getitem__, reply), Conflict())
        return failures

    async def remove(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            await self._run(key, (b"UNLINK", key))

    async def append(self, log: bytes, writer: bytes, number_us: int, body: bytes) -> None:
        arguments = writer, number_us, entry_token(writer, number_us), body, number_us - WRITER_MEMORY_US
        await self._run(log, (b"EVAL", scripts.APPEND, 2, log, log + b":writers", *arguments))

    async def entries(self, log: bytes, position: int) -> list[Entry]:
        found = await self._run(log, (b"EVAL", scripts.ENTRIES, 1, log, position, ENTRY_BYTES_PER_READ))
        return [Entry(int(position), token, body) for position, token, body in found]

    async def trim(self, log: bytes, position: int) -> None:
        await self._run(log, (b"XTRIM", log, b"MINID", position))

    async def purge(self) -> None:
        """Redis expires keys by itself."""

    async def close(self) -> None:
        await self._router.close()

    async def _run(self, key: bytes, command: Command) -> Any:
        (reply,) = await self._router.run("bulk", [key], [command])
        if isinstance(reply, StoreError):
            raise reply
        return reply
