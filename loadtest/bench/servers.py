"""Starts and stops marsrank and the peers, each on a free loopback port."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from loadtest.bench.measuring import ON_ALL_CORES, ON_SERVER_CORE, Server, family
from tests.redis_servers import free_port, wait_until
from tests.running import COMMAND, environment

PACKAGE = "loadtest.bench.peers"
PEERS = {
    "FastAPI": f"{PACKAGE}.with_fastapi {{port}}",
    "Mosec": f"{PACKAGE}.with_mosec --address 127.0.0.1 --port {{port}} --timeout 30000 --log-level warning",
    "BentoML": f"bentoml serve {PACKAGE}.with_bentoml:Scorer --host 127.0.0.1 --port {{port}}",
    "LitServe": f"{PACKAGE}.with_litserve {{port}}",
    "implicit": f"{PACKAGE}.with_implicit {{port}}",
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Release:
    name: str
    module: str = "marsrank"

    def run(self, *words: object) -> tuple[float, float]:
        """Runs a command on all cores. Gives its seconds, and its peak memory in GB."""
        command, start = [*ON_ALL_CORES, sys.executable, "-m", self.module, *map(str, words)], time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            with subprocess.Popen(command, env=environment(), stdout=log, stderr=log) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                log.seek(0)
                raise SystemExit(f"{self.name}'s {words[0]} failed:\n{log.read()}")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9

    def serve(
        self, models: Path, store: str, cores: list[str] = ON_SERVER_CORE, **settings: object
    ) -> AbstractContextManager[Server]:
        port = free_port()
        variables = environment(port=port, models=models, store=store, **settings)
        return _running(self.name, [*cores, *COMMAND, "serve"], variables, port, "/readyz", None)


CURRENT = Release("marsrank")


def peer(name: str, path: str, body: Any, **variables: object) -> AbstractContextManager[Server]:
    """Ready once it has answered `body`."""
    port = free_port()
    command = [*ON_SERVER_CORE, sys.executable, "-m", *PEERS[name].format(port=port).split()]
    own = {f"PEER_{key.upper()}": str(value) for key, value in variables.items()}
    return _running(name, command, os.environ | ONE_THREAD | own, port, path, body)


def ask(server: Server, path: str, body: Any = None) -> httpx.Response:
    method = "GET" if body is None else "POST"
    return httpx.request(method, server.url + path, json=body, timeout=30, trust_env=False).raise_for_status()


def metric(server: Server, name: str) -> float:
    families = text_string_to_metric_families(ask(server, "/metrics").text)
    return sum(sample.value for one in families for sample in one.samples if sample.name == f"marsrank_{name}")


def require_whole_job(server: Server) -> None:
    """A fallback's answers, or ones that drift did not see, would be cheaper than real ones."""
    if metric(server, "degraded_total") > 0.01 * metric(server, "requests_total"):
        raise SystemExit("marsrank answered without its store")
    if not metric(server, "drift_observations_total"):
        raise SystemExit("marsrank kept no drift window")


@contextmanager
def _running(
    name: str, command: list[str], variables: Mapping[str, str], port: int, path: str, body: Any
) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        own = {**variables, "TMPDIR": scratch, "BENTOML_HOME": scratch}
        process = subprocess.Popen(command, env=own, stdout=log, stderr=log)
        server = Server(process.pid, port)

        def answers() -> bool:
            if process.poll() is not None:
                raise SystemExit(f"{name} stopped:\n{Path(scratch, 'log').read_text()}")
            with suppress(httpx.HTTPError):
                return bool(ask(server, path, body))
            time.sleep(0.1)
            return False

        try:
            wait_until(answers, f"{name} to start", 300)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in family(process.pid):
                    member.kill()
            process.wait()
