"""Starts and stops a peer on a free loopback port."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from loadtest.bench.measuring import ON_SERVER_CORE, family
from tests.redis_servers import free_port, wait_until

PACKAGE = "loadtest.bench.peers"
COMMANDS = {
    "FastAPI": f"{PACKAGE}.with_fastapi {{port}}",
    "Mosec": f"{PACKAGE}.with_mosec --address 127.0.0.1 --port {{port}} --timeout 30000 --log-level warning",
    "BentoML": f"bentoml serve {PACKAGE}.with_bentoml:Scorer --host 127.0.0.1 --port {{port}}",
    "LitServe": f"{PACKAGE}.with_litserve {{port}}",
}


@contextmanager
def running_peer(name: str, folder: Path, path: str, body: Any, **variables: object) -> Iterator[tuple[int, int, Any]]:
    """Yields the process id, the port, and the peer's answer to `body`."""
    port, answers = free_port(), []
    environment = os.environ | {f"PEER_{key.upper()}": str(value) for key, value in variables.items()}
    environment |= {"PEER_FOLDER": str(folder), "BENTOML_HOME": str(folder / "bentoml")}
    command = [*ON_SERVER_CORE, sys.executable, "-m", *COMMANDS[name].format(port=port).split()]
    with (folder / "peer.log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def answers_well() -> bool:
        with suppress(httpx.HTTPError):
            answers.append(
                httpx.post(f"http://127.0.0.1:{port}{path}", json=body, trust_env=False).raise_for_status().json()
            )
        if process.poll() is not None:
            raise SystemExit(f"{name} stopped:\n{(folder / 'peer.log').read_text()}")
        return bool(answers)

    try:
        wait_until(answers_well, f"{name} to start", 60)
        yield process.pid, port, answers[0]
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in family(process.pid):
                member.kill()
        process.wait()
