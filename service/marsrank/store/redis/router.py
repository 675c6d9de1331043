"""Sends each command to the server that holds its key: the only one, Sentinel's primary or a cluster's node."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import Any, Literal

from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from marsrank.store.deadline import Deadline
from marsrank.store.errors import Unreachable
from marsrank.store.redis.causes import explain
from marsrank.store.redis.link import Command, Link
from marsrank.store.redis.url import Address, RedisUrl

# Each lane has its own connections, so that a score's read never queues behind a large or paused write.
Lane = Literal["scores", "bulk", "discovery"]

_REDISCOVER_S = 1.0
_MOST_HOPS = 4
_KEYS_AT_ONCE = 500  # Redis serves nobody else while a command runs


class Router:
    def __init__(self, url: RedisUrl, deadline_ms: float) -> None:
        self._url = url
        self._is_cluster = url.topology == "cluster"
        self._owners: list[Address] = [] if url.topology else url.addresses  # one, or one for each slot
        self._primaries = set(self._owners)
        self._informants = list(url.addresses)
        self._links: dict[tuple[Lane, Address], Link] = {}
        self._silence = Deadline(max(2.0, deadline_ms / 1000))
        self._discovery_silence = Deadline(max(0.5, deadline_ms / 1000))
        self._discovery: asyncio.Task[Exception | None] | None = None
        self._discovered_at = 0.0
        self._closed = False

    def groups(self, keys: Sequence[bytes]) -> list[Sequence[bytes]]:
        """The keys that share a command. In a cluster each goes alone, which works even while its slot moves."""
        size = 1 if self._is_cluster else _KEYS_AT_ONCE
        return [keys] if len(keys) <= size else [keys[start : start + size] for start in range(0, len(keys), size)]

    def score_link(self, key: bytes) -> Link | None:
        if self._url.topology:
            self._rediscover_if_due()
        if self._closed or not self._owners:
            return None
        return self._link("scores", self._owners[key_slot(key) if self._is_cluster else 0])

    def open_score_links(self) -> None:
        for address in () if self._closed else self._primaries:
            self._link("scores", address)

    async def run(self, lane: Lane, keys: Sequence[bytes], commands: Sequence[Command]) -> list[Any]:
        """Each command's reply or StoreError; `keys` has one key of each. A command may be sent twice."""
        if self._url.topology:
            discovery = self._rediscover_if_due()
            if discovery and not self._owners and (error := await asyncio.shield(discovery)):
                return [explain(error, self._url)] * len(commands)
        if self._closed:
            return [Unreachable("the store was closed")] * len(commands)
        if self._is_cluster:
            replies = await self._spread(lane, keys, commands)
        else:
            replies = await self._call(lane, self._owners[0], commands)
        for place, reply in enumerate(replies):
            if isinstance(reply, Exception):
                self._discovered_at = min(self._discovered_at, monotonic() - _REDISCOVER_S * 0.9)
                replies[place] = explain(reply, self._url)
        return replies

    async def close(self) -> None:
        self._closed = True
        for link in list(self._links.values()):
            await link.close()
        if self._discovery:
            await self._discovery

    async def _call(self, lane: Lane, address: Address, commands: Sequence[Command]) -> list[Any]:
        link = self._link(lane, address)
        replies = await link.call(commands)
        # A connection that used to work may only have gone stale.
        if link.has_answered and isinstance(replies[-1], exceptions.ConnectionError) and not self._closed:
            return await self._link(lane, address).call(commands)
        return replies

    def _link(self, lane: Lane, address: Address) -> Link:
        link = self._links.get((lane, address))
        if link is None or link.failed:
            login = self._url.sentinel_login if lane == "discovery" and self._url.service else self._url.login
            silence = self._discovery_silence if lane == "discovery" else self._silence
            link = self._links[lane, address] = Link(address, login, silence)
        return link

    async def _spread(self, lane: Lane, keys: Sequence[bytes], commands: Sequence[Command]) -> list[Any]:
        """One pipeline for each node, and again for the commands that a node redirects."""
        replies: list[Any] = [None] * len(commands)
        routes = {place: (self._owners[key_slot(key)], False) for place, key in enumerate(keys)}

        async def ask(address: Address, invited: bool, places: list[int]) -> None:
            prefix: list[Command] = [(b"ASKING",)] if invited else []
            answers = await self._call(lane, address, [part for at in places for part in (*prefix, commands[at])])
            for place, answer in zip(places, answers[1::2] if invited else answers, strict=True):
                replies[place] = answer
                if isinstance(answer, exceptions.AskError):  # MovedError is one too
                    target = answer.host or address[0], answer.port
                    if moved := isinstance(answer, exceptions.MovedError):
                        self._owners[answer.slot_id] = target
                    routes[place] = target, not moved

        for _ in range(_MOST_HOPS):
            places_by_route = defaultdict(list)
            for place, route in routes.items():
                places_by_route[route].append(place)
            routes.clear()
            asks = [ask(*route, places) for route, places in places_by_route.items()]
            await (asks[0] if len(asks) == 1 else asyncio.gather(*asks))
            if not routes or self._closed:
                break
        return replies

    def _rediscover_if_due(self) -> asyncio.Task[Exception | None] | None:
        """Also when nothing has failed: a frozen or superseded primary gives no sign."""
        due = not self._owners or monotonic() > self._discovered_at + _REDISCOVER_S
        if due and (self._discovery is None or self._discovery.done()):
            self._discovered_at = monotonic()
            self._discovery = asyncio.create_task(self._discover())
        return self._discovery

    async def _discover(self) -> Exception | None:
        question: Command = (b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", self._url.service.encode())
        error: Exception = exceptions.ConnectionError("the store was closed")
        for _ in range(len(self._informants)):
            if self._closed:
                break
            informant = self._informants[0]
            (reply,) = await self._call(
                "discovery", informant, [(b"CLUSTER", b"SLOTS") if self._is_cluster else question]
            )
            if reply and not isinstance(reply, Exception):
                self._learn(reply, informant)
                return None
            error = reply or Unreachable(f"the store {self._url.description} knows no such primary")
            self._informants.append(self._informants.pop(0))
        return error

    def _learn(self, reply: list[Any], informant: Address) -> None:
        if not self._is_cluster:
            self._owners = [(reply[0].decode(), int(reply[1]))]
            self._primaries = set(self._owners)
            return
        owners = [informant] * REDIS_CLUSTER_HASH_SLOTS
        primaries, known = set(), [informant]
        for first, last, *nodes in reply:
            addresses = [(host.decode() if host else informant[0], port) for host, port, *_ in nodes]
            owners[first : last + 1] = [addresses[0]] * (last + 1 - first)
            primaries.add(addresses[0])
            known += addresses
        self._owners, self._primaries = owners, primaries
        self._informants = list(dict.fromkeys(known + self._url.addresses))
