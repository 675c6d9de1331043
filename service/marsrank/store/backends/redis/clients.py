"""redis-py's client for each kind of URL, behind the few calls in which they differ."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, SentinelManagedConnection
from redis.backoff import NoBackoff
from redis.crc import key_slot

from marsrank.store.backends.redis.connections import connection_class
from marsrank.store.backends.redis.url import RedisUrl
from marsrank.store.deadline import Deadline

Command = tuple[str | bytes | int, ...]
INFO: Command = (b"INFO", "replication")  # named in bytes, so that redis-py leaves the reply unparsed

_SENTINEL_TIMEOUT_S = 0.5
_SILENT = exceptions.TimeoutError("no reply")
_SCAN_PAGE = 1000
KEYS_AT_ONCE = 500  # Redis serves nobody else while a command runs


def client_for(url: RedisUrl, timeout_s: float) -> "Client":
    options = {
        "protocol": 2,
        "driver_info": None,
        "socket_timeout": timeout_s,
        "socket_connect_timeout": timeout_s,
        "socket_keepalive": True,
        # Every command that we send is safe to repeat. One retry covers a connection that went stale.
        "retry": Retry(NoBackoff(), 1),
    }
    return {"": Client, "sentinel": SentinelClient, "cluster": ClusterClient}[url.topology](url, options)


class Client:
    """One server, or one address in front of a primary. A "node" is a cluster node's name, and "" elsewhere."""

    is_sharded = False  # a command's keys must share a slot

    def __init__(self, url: RedisUrl, options: dict[str, Any]) -> None:
        self._redis, self._silence = self._open(url, options), Deadline(options["socket_timeout"])
        self._idle: list[Any] = []  # connections, which the pool takes to be in use

    def _open(self, url: RedisUrl, options: dict[str, Any]) -> Any:
        options = options | {"connection_class": connection_class(url, {})}
        ((host, port),) = url.addresses
        return Redis.from_pool(ConnectionPool(host=host, port=port, **options, **url.login))

    def groups(self, keys: Sequence[bytes]) -> list[Sequence[bytes]]:
        """As many together as one command may read. While a slot moves, even keys of that one slot can be apart."""
        size = 1 if self.is_sharded else KEYS_AT_ONCE
        return [keys[start : start + size] for start in range(0, len(keys), size)]

    async def discover(self) -> None:
        """Learns the nodes, if they are not known yet."""

    async def refresh(self) -> None:
        """Prepares for the next score's read. Called about twice a second."""

    def node_of(self, key: bytes) -> str:
        return ""

    async def run(self, node: str, commands: list[Command]) -> list[Any]:
        """Each command's reply or error, over one connection."""
        # With their packing, timers and locks, redis-py's pipeline and pool would cost more than the rest of a write.
        packed = list(map(pack_command, commands))  # type: ignore[arg-type]
        connection = self._idle.pop() if self._idle else self._redis.connection_pool.get_available_connection()
        try:
            if connection.should_reconnect() or self.address not in (None, (connection.host, connection.port)):
                await connection.disconnect(nowait=True)
            if not connection.is_connected:
                await connection.connect()
            try:
                return await self._exchange(connection, packed)
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                await connection.connect()
                return await self._exchange(connection, packed)
        finally:
            self._idle.append(connection)

    async def _exchange(self, connection: Any, packed: list[bytes]) -> list[Any]:
        """If it fails, redis-py has closed the connection."""
        replies: list[Any] = []
        timeout_s, connection.socket_timeout = connection.socket_timeout, None
        try:
            while len(replies) < len(packed):
                async with self._silence.limit(_SILENT):
                    if not replies:
                        await connection.send_packed_command(packed, check_health=False)
                    try:
                        replies.append(await connection.read_response())
                    except exceptions.ResponseError as refusal:
                        replies.append(refusal)
        finally:
            connection.socket_timeout = timeout_s
        return replies

    async def scan(self, pattern: bytes) -> AsyncIterator[list[bytes]]:
        keys = []
        async for key in self._redis.scan_iter(pattern, _SCAN_PAGE):
            keys.append(key)
            if len(keys) == _SCAN_PAGE:
                yield keys
                keys = []
        if keys:
            yield keys

    async def reconnect(self) -> None:
        """The address may lead to another server by now."""
        await self._redis.connection_pool.update_active_connections_for_reconnect()
        await self._redis.connection_pool.disconnect(inuse_connections=False)

    @property
    def address(self) -> object:
        """Of the primary that the next command goes to, if that can change unnoticed."""
        return None

    async def is_failing_over(self, address: object) -> bool:
        """Whether that primary is being replaced, or has just been, while it still takes writes."""
        return False

    async def close(self) -> None:
        with suppress(exceptions.RedisError):  # a frozen server does not finish the TLS goodbye
            await self._redis.aclose()


class _Sentinels(Sentinel):
    """A primary that answers stays in use while its Sentinels are down, or cannot see it."""

    primary: tuple[str, int] | None = None

    def check_master_state(self, state: dict[str, Any], service_name: str) -> bool:
        return True

    async def discover_master(self, service_name: str) -> tuple[str, int] | None:
        try:
            self.primary = await super().discover_master(service_name)
        except MasterNotFoundError:
            if not self.primary:
                raise
        return self.primary


class SentinelClient(Client):
    def _open(self, url: RedisUrl, options: dict[str, Any]) -> Any:
        self._service = url.service
        asking = options | {"socket_timeout": _SENTINEL_TIMEOUT_S, "socket_connect_timeout": _SENTINEL_TIMEOUT_S}
        asking |= url.sentinel_login | {"retry": Retry(NoBackoff(), 0)}
        if url.sentinel_uses_tls:
            asking |= {"ssl": True, **url.tls}
        options = options | {"connection_class": connection_class(url, {}, SentinelManagedConnection)}
        self._sentinel = _Sentinels(url.addresses, sentinel_kwargs=asking)
        return self._sentinel.master_for(url.service, **options, **url.login)

    async def refresh(self) -> None:
        """A primary that is frozen or replaced gives no sign of it, so we keep asking."""
        await self._redis.connection_pool.get_master_address()

    @property
    def address(self) -> object:
        return self._sentinel.primary

    async def is_failing_over(self, address: object) -> bool:
        asked = (sentinel.sentinel_masters() for sentinel in self._sentinel.sentinels)
        answers = await asyncio.gather(*asked, return_exceptions=True)
        views = [answer[self._service] for answer in answers if isinstance(answer, dict) and self._service in answer]
        ours = address or self.address
        return any("failover_in_progress" in view["flags"] or (view["ip"], view["port"]) != ours for view in views)

    async def close(self) -> None:
        await super().close()
        with suppress(exceptions.RedisError):
            await self._sentinel.aclose()


class ClusterClient(Client):
    is_sharded = True

    def __init__(self, url: RedisUrl, options: dict[str, Any]) -> None:
        seeds = [ClusterNode(*address) for address in url.addresses]
        self._redis = RedisCluster(
            startup_nodes=seeds, dynamic_startup_nodes=False, require_full_coverage=False, **options, **url.login
        )
        # Told where our commands have their key, the client does not need the permission to run COMMAND.
        first = {"flags": [], "first_key_pos": 1, "last_key_pos": 1, "step_count": 1}
        self._redis.commands_parser.commands = {name: first | {"name": name} for name in ("mget", "unlink", "xtrim")}
        self._hostnames: dict[tuple[str, int], str] = {}
        self._redis.set_response_callback("CLUSTER SLOTS", self._note_hostnames)
        ours = self._redis.connection_kwargs["connection_class"] = connection_class(url, self._hostnames)
        for node in self._redis.startup_nodes:
            node.connection_class = ours
        self._greeted: set[str] = set()

    async def discover(self) -> None:
        await self._redis.initialize()

    async def refresh(self) -> None:
        await self.discover()
        if new := [node for node in self._redis.get_primaries() if node.name not in self._greeted]:
            self._greeted.update(node.name for node in new)
            await self._redis.execute_command("CLUSTER SLOTS", target_nodes=new)  # opens a connection to each

    def node_of(self, key: bytes) -> str:
        nodes = self._redis.nodes_manager.slots_cache.get(key_slot(key))
        return nodes[0].name if nodes else ""

    async def run(self, node: str, commands: list[Command]) -> list[Any]:
        pipeline, target = self._redis.pipeline(), self._redis.get_node(node_name=node) if node else None
        if node and not target:
            raise exceptions.ConnectionError(f"{node} has left the cluster")
        # With no node, the client routes by key. A write's INFO and WAIT have none, and must reach the same primary.
        if not target and commands[-1][0] == INFO[0]:
            raise exceptions.ConnectionError("no primary is known for the key")
        for command in commands:
            pipeline.execute_command(*command, target_nodes=target)
        return list(await pipeline.execute(raise_on_error=False))

    async def reconnect(self) -> None:
        """RedisCluster asks for the new primaries by itself."""

    def _note_hostnames(self, slots: list[Any], **_: object) -> list[Any]:
        for host, port, _id, *details in (node for _first, _last, *nodes in slots for node in nodes):
            if details and details[0][:1] == [b"hostname"]:
                self._hostnames[(host or b"").decode(), port] = details[0][1].decode()
        return slots
