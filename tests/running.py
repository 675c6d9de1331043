"""The real command and the real service, as processes."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from http.client import parse_headers
from pathlib import Path

import httpx
import orjson
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.redis_servers import free_port, wait_until

COMMAND = [sys.executable, "-m", "marsrank"]
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MARSRANK_")}
    return inherited | {f"MARSRANK_{name.upper()}": str(value) for name, value in variables.items()}


def marsrank(*words, succeeds=True, cwd=None, **variables):
    """Runs a command, and returns all that it printed."""
    done = subprocess.run(
        [*COMMAND, *map(str, words)], env=environment(**variables), capture_output=True, text=True, timeout=600, cwd=cwd
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, output
    assert "Traceback" not in output, output
    return output


class Caller:
    """One connection, on which a test sends exactly the bytes that it wants."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.incoming = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def ask(self, request):
        self.socket.sendall(request)
        return self.reply()

    def reply(self):
        status = int(self.incoming.readline().split()[1])
        headers = dict(parse_headers(self.incoming))
        assert headers.pop("date")
        return status, headers, orjson.loads(self.incoming.read(int(headers["content-length"])))

    def close(self):
        self.incoming.close()
        self.socket.close()


class RunningService:
    """`marsrank serve`, or another command that ends up serving, on a free loopback port."""

    def __init__(self, *words, prefix=(), cwd=None, **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._words, self._cwd = [*prefix, *COMMAND, *map(str, words or ["serve"])], cwd
        self._environment = environment(port=self.port, **settings)
        self._headers = {"Authorization": f"Bearer {settings['api_key']}"} if "api_key" in settings else {}
        self._workers = settings.get("workers", 1)

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.http = httpx.Client(base_url=self.url, headers=self._headers, timeout=30, trust_env=False)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)
        self._folder.cleanup()

    @property
    def output(self):
        return Path(self._folder.name, "output").read_text()

    @property
    def temporary_folder(self):
        [folder] = Path(self._folder.name).glob("marsrank-serve-*")
        return folder

    def start(self):
        with Path(self._folder.name, "output").open("w") as output:
            own = self._environment | {"TMPDIR": self._folder.name}
            self.process = subprocess.Popen(self._words, env=own, stdout=output, stderr=output, cwd=self._cwd)
        wait_until(self._is_ready, "the service to start", 180)

    def _is_ready(self):
        assert self.process.poll() is None, self.output
        try:
            self.http.get("/readyz")
        except httpx.TransportError:
            return False
        # A worker opens its version's counts as the last step of its start.
        counts = Path(self._folder.name).glob("*/[!.]*.counts")
        return sum(b"clock-" in path.read_bytes() for path in counts) >= self._workers

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        found = []
        for child in children:
            with suppress(psutil.NoSuchProcess):
                found += [child] * ("spawn_main" in str(child.cmdline()))
        return found or [psutil.Process(self.process.pid)]

    def peak_memory(self):
        status = Path(f"/proc/{self.workers()[0].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def request(self, method, path, body=None, status=200):
        response = self.http.request(method, path, json=body)
        assert response.status_code == status, response.text
        return response.json()

    def get(self, path):
        return self.request("GET", path)

    def score(self, user_id="u1", items=("i1", "i2", "i3"), **fields):
        return self.request("POST", "/v1/score", {"user_id": user_id, "items": list(items), **fields})

    def recommend(self, user_id="u1", **fields):
        return self.request("POST", "/v1/recommend", {"user_id": user_id, **fields})

    def post_events(self, events):
        return self.request("POST", "/v1/events", {"events": list(events)})

    def reconnect(self):
        """The next request may reach another worker."""
        self.http.get("/healthz", headers={"Connection": "close"})

    def metric(self, name, **labels):
        """The sum of the samples with these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for(self, **fields):
        def agrees():
            self.reconnect()
            return fields.items() <= self.get("/v1/model").items()

        wait_until(
            lambda: all(agrees() for _ in range(1 if self._workers == 1 else 8)), f"the service to show {fields}"
        )
