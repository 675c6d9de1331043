"""Real redis-server processes on free loopback ports. Each class is a context manager with a `url` for the store."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

HOST = "127.0.0.1"
PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")
LOGIN = "ranker:s3cret%2Fp%40ss@"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 30.0) -> None:
    give_up_at = time.monotonic() + seconds
    while time.monotonic() < give_up_at:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError(f"waited {seconds} s for {what}")


class RedisServer:
    """One server. It keeps nothing over a restart unless given `"--appendonly", "yes"`."""

    def __init__(self, *args: str, config: str = "", tls: "Certificate | None" = None) -> None:
        self.args, self._config, self._tls = args, config, tls
        self.port = 0

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="marsrank-redis-"))
        self._prepare()
        for attempts_left in range(4, -1, -1):  # another test may take a port between our probe and the server's bind
            self.port, self.bus_port = free_port(), free_port()
            try:
                self.start()
                break
            except ChildProcessError:
                if not attempts_left:
                    raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def client(self, **options: Any) -> redis.Redis:
        if self._tls:
            options |= {"ssl": True, "ssl_cert_reqs": "none"}
        return redis.Redis(HOST, self.port, protocol=2, socket_timeout=5, retry=Retry(NoBackoff(), 0), **options)

    def command(self, *words: Any) -> Any:
        """Runs one command on a new connection. Give the words apart to get the server's reply as it is."""
        with self.client() as client:
            client.response_callbacks.clear()
            return client.execute_command(*words)

    def start(self) -> None:
        log = self.folder / "server.log"
        log.write_text("")
        common = ["--bind", HOST, "--dir", str(self.folder), "--logfile", str(log)]
        self.process = subprocess.Popen([PROGRAM, str(self.folder / "redis.conf"), *common, *self._arguments()])

        def ready() -> bool:
            if not self.alive:
                raise ChildProcessError(f"redis-server did not start:\n{log.read_text()}")
            return any(sign in log.read_text() for sign in ("Ready to accept connections", "Sentinel ID is"))

        wait_until(ready, "redis-server to start")

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def is_primary(self) -> bool:
        return self.alive and self.command("ROLE")[0] == b"master"

    def wait_for_replica(self) -> None:
        """Returns once a replica has all that this primary holds now."""
        with self.client() as client:

            def replicated() -> bool:
                client.publish("replicated", "")  # WAIT covers only what came before this connection's last write
                return client.info("replication").get("slave0", {}).get("state") == "online" and client.wait(1, 200)

            wait_until(replicated, "a replica to catch up")

    def _prepare(self) -> None:
        (self.folder / "redis.conf").write_text(self._config or 'save ""\nrepl-diskless-sync-delay 0\n')

    def _arguments(self) -> list[str]:
        if self._tls:
            return ["--port", "0", "--tls-port", str(self.port), *self._tls.arguments(), *self.args]
        return ["--port", str(self.port), *self.args]


class Certificate:
    """Self-signed, for names such as `IP:127.0.0.1` or `DNS:localhost`."""

    def __init__(self, folder: Path, names: str = f"IP:{HOST}") -> None:
        folder.mkdir(exist_ok=True)
        self.path, self.key = folder / "certificate.pem", folder / "key.pem"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
        files = ["-addext", f"subjectAltName={names}", "-keyout", str(self.key), "-out", str(self.path)]
        subprocess.run([*request.split(), *files], check=True, capture_output=True)

    def arguments(self) -> list[str]:
        files = ["--tls-cert-file", self.path, "--tls-key-file", self.key, "--tls-ca-cert-file", self.path]
        return [*map(str, files), "--tls-auth-clients", "no", "--tls-cluster", "yes", "--tls-replication", "yes"]


def acl_user(permissions: str = "") -> list[str]:
    """A server's arguments for the user whose login is LOGIN. By default they have the manual's permissions."""
    manual = (Path(__file__).parents[1] / "docs" / "stores.md").read_text()
    permissions = permissions or next(line for line in manual.splitlines() if line.startswith("~marsrank:*"))
    return ["--user", "ranker", "on", ">s3cret/p@ss", *permissions.split()]


class _Group:
    def __enter__(self) -> Self:
        self._servers = ExitStack()
        try:
            self._start()
        except BaseException:
            self._servers.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._servers.close()

    def _start(self) -> None:
        raise NotImplementedError


class _ClusterNode(RedisServer):
    def _arguments(self) -> list[str]:
        return [*super()._arguments(), "--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]

    @property
    def name(self) -> bytes:
        return self.command("CLUSTER", "MYID")


class RedisCluster(_Group):
    """Three primaries, `nodes[:3]`, and by default a replica of each, `nodes[3:]`."""

    def __init__(
        self, *args: str, replicas: bool = True, node_timeout_ms: int = 1000, tls: Certificate | None = None
    ) -> None:
        self._size, self._tls = 6 if replicas else 3, tls
        self._args = (
            *("--cluster-node-timeout", str(node_timeout_ms), "--cluster-replica-validity-factor", "0"),
            *("--cluster-require-full-coverage", "no", *args),
        )

    @property
    def url(self) -> str:
        return "redis+cluster://" + ",".join(f"{HOST}:{node.port}" for node in self.nodes[:3])

    def primary_of(self, key: bytes) -> _ClusterNode:
        ranges = next(node for node in self.nodes if node.alive).command("CLUSTER", "SLOTS")
        port = next(nodes[0][1] for first, last, *nodes in ranges if first <= key_slot(key) <= last)
        return next(node for node in self.nodes if node.port == port)

    def move_slot(self, key: bytes, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Moves the key's slot to another primary. `meanwhile` runs when its keys have moved and the slot has not."""
        slot, source = key_slot(key), self.primary_of(key)
        others = [node for node in self.nodes if node is not source and node.is_primary()]
        target = others[0]
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.name)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.name)
        while keys := source.command("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.command("MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *keys)
        meanwhile()
        for node in (target, source, *others[1:]):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target.name)

    def _start(self) -> None:
        self.nodes = [self._servers.enter_context(_ClusterNode(*self._args, tls=self._tls)) for _ in range(self._size)]
        for number, node in enumerate(self.nodes):
            node.command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                first, end = (REDIS_CLUSTER_HASH_SLOTS * part // 3 for part in (number, number + 1))
                node.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                node.command("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        for primary, replica in zip(self.nodes, self.nodes[3:], strict=False):
            wait_until(lambda p=primary, r=replica: r.command("CLUSTER", "REPLICATE", p.name), "nodes to meet")
        for primary in self.nodes[: self._size - 3]:
            primary.wait_for_replica()

        def agreed(node: RedisServer) -> bool:
            view = node.command("CLUSTER", "NODES")
            roles = view.count(b"master"), view.count(b"slave")
            state = node.command("CLUSTER", "INFO")
            return roles == (3, self._size - 3) and b"cluster_state:ok" in state and b"slots_assigned:16384" in state

        wait_until(lambda: all(map(agreed, self.nodes)), "the cluster to form")


class RedisSentinel(_Group):
    """Two servers, of which `servers[0]` starts as the primary, and one Sentinel with a password of its own."""

    NAME, PASSWORD = "ranking", "watchword"

    def __init__(self, *args: str, down_after_ms: int = 500, tls: Certificate | None = None) -> None:
        self._args, self._down_after_ms, self._tls = args, down_after_ms, tls

    @property
    def url(self) -> str:
        return f"redis+sentinel://{HOST}:{self.sentinel.port}/{self.NAME}?sentinel_password={self.PASSWORD}"

    @property
    def primary(self) -> RedisServer:
        with self.sentinel.client(password=self.PASSWORD) as client:
            _, port = client.sentinel_get_master_addr_by_name(self.NAME, return_responses=True)
        return next(server for server in self.servers if server.port == int(port))

    def _start(self) -> None:
        primary = self._servers.enter_context(RedisServer(*self._args, tls=self._tls))
        replica = self._servers.enter_context(
            RedisServer(*self._args, "--replicaof", HOST, str(primary.port), tls=self._tls)
        )
        self.servers = [primary, replica]
        primary.wait_for_replica()
        config = (
            f"requirepass {self.PASSWORD}\nsentinel monitor {self.NAME} {HOST} {primary.port} 1\n"
            f"sentinel down-after-milliseconds {self.NAME} {self._down_after_ms}\n"
            f"sentinel failover-timeout {self.NAME} 2000\n"
        )
        self.sentinel = self._servers.enter_context(RedisServer("--sentinel", config=config, tls=self._tls))
        with self.sentinel.client(password=self.PASSWORD) as client:
            wait_until(
                lambda: any(found["master-link-status"] == "ok" for found in client.sentinel_slaves(self.NAME)),
                "Sentinel to find the replica",
            )


class Forwarder:
    """One loopback address in front of a server. As with a DNS name, open connections stay when `target` changes."""

    def __init__(self, target: RedisServer) -> None:
        self.target, self.passes = target, threading.Event()  # clear `passes` to hold all data back
        self.passes.set()

    def __enter__(self) -> Self:
        self._sockets = [socket.create_server((HOST, 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
        self.passes.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._sockets.append(self._sockets[0].accept()[0])
                self._sockets.append(socket.create_connection((HOST, self.target.port)))
                for ends in self._sockets[-2:], self._sockets[:-3:-1]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65_536):
                self.passes.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def fill_memory(server):
    """Like `break_disk`, returns what mends it."""
    server.command("CONFIG", "SET", "maxmemory", 1)
    return lambda: server.command("CONFIG", "SET", "maxmemory", 0)


def break_disk(server):
    folder = server.folder / "dump.rdb"
    folder.mkdir()  # saving fails, as on a full disk
    server.command("CONFIG", "SET", "save", "3600 1")
    server.command("BGSAVE")
    wait_until(lambda: b"rdb_last_bgsave_status:err" in server.command("INFO"), "the save to fail")
    return lambda: (shutil.rmtree(folder), server.command("SAVE"))
