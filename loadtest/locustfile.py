"""Cold, sparse and dense users, and event writes, against a running service.

    locust -f loadtest/locustfile.py --headless -H http://127.0.0.1:8000 --scenario steady --html report.html

It writes only users and items whose ids start with `loadtest-`, and exits with 1 if a threshold is missed.
"""

import csv
import gzip
import itertools
import logging
import os
import random
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import requests
from locust import FastHttpUser, LoadTestShape, constant_throughput, events, task
from locust.env import Environment
from locust.runners import WorkerRunner

DAY_S = 86400
# Ids carry the day, so that a repeated run adds nothing and a sparse user never grows dense.
TODAY = int(time.time() // DAY_S)
OWN_ITEMS = [f"loadtest-item-{number}" for number in range(200)]
HISTORY_LENGTHS = {"cold": [0], "sparse": [1, 2, 3, 5, 8, 13, 19], "dense": [20, 35, 50]}
OWN_USERS = {
    route: {f"loadtest-{TODAY}-{route}-{n}": lengths[n % len(lengths)] for n in range(35)}
    for route, lengths in HISTORY_LENGTHS.items()
}
SECONDS = {"steady": 60, "spike": 90, "soak": 3600}
SPIKE_FACTOR = 5
LOG_ROWS = 200_000
HEADERS = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("MARSRANK_API_KEY")) else {}


@events.init_command_line_parser.add_listener
def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--scenario", choices=SECONDS, default="steady")
    parser.add_argument("--seconds", type=float, default=0, help="In place of the scenario's own length")
    parser.add_argument("--rate", type=int, default=200, help="Requests a second; a spike is five times as many")
    parser.add_argument("--candidates", type=int, default=100)
    parser.add_argument("--ids-from", default="", help="A CSV log whose user_id and item_id are used for reads")
    parser.add_argument("--as-live", action="store_true", help="Let the reads enter the drift window and the journal")
    parser.add_argument("--max-p99-ms", type=float, default=100)
    parser.add_argument("--max-failed", type=float, default=0.0, help="The share of requests that may fail")


@events.test_start.add_listener
def prepare(environment: Environment) -> None:
    def call(method: str, path: str, body: Any = None) -> Any:
        response = requests.request(method, f"{environment.host}{path}", json=body, headers=HEADERS, timeout=30)
        response.raise_for_status()
        return response.json()

    known = call("GET", "/v1/model")["trending_items"]
    Caller.items = known + OWN_ITEMS
    if path := environment.parsed_options.ids_from:
        with (gzip.open if path.endswith(".gz") else open)(Path(path), "rt", encoding="utf-8-sig", newline="") as file:
            rows = list(itertools.islice(csv.DictReader(file), LOG_ROWS))
        Caller.logged_users, Caller.items = [row["user_id"] for row in rows], [row["item_id"] for row in rows]
    if not isinstance(environment.runner, WorkerRunner):
        history = [
            {"user_id": user, "item_id": OWN_ITEMS[(length + age) % len(OWN_ITEMS)], "timestamp": (TODAY - age) * DAY_S}
            for users in OWN_USERS.values()
            for user, length in users.items()
            for age in range(length)
        ]
        call("POST", "/v1/events", {"events": history})


@events.quitting.add_listener
def judge(environment: Environment) -> None:
    if isinstance(environment.runner, WorkerRunner):
        return
    total, options = environment.stats.total, environment.parsed_options
    p99_ms = total.get_response_time_percentile(0.99) or 0
    passed = total.num_requests > 0 and total.fail_ratio <= options.max_failed and p99_ms <= options.max_p99_ms
    verdict = "PASS" if passed and not environment.runner.exceptions else "FAIL"
    logging.info("%s: %d requests, %d failed, p99 %d ms", verdict, total.num_requests, total.num_failures, p99_ms)
    environment.process_exit_code = int(verdict == "FAIL")


class Caller(FastHttpUser):
    REQUESTS_A_SECOND = 10
    wait_time = constant_throughput(REQUESTS_A_SECOND)
    default_headers = HEADERS
    items: list[str]
    logged_users: list[str] | None = None

    def on_start(self) -> None:
        # Callers that start together would otherwise arrive in waves.
        time.sleep(random.random() / self.REQUESTS_A_SECOND)

    @task(2)
    def cold(self) -> None:
        self._score("cold")

    @task(11)
    def sparse(self) -> None:
        self._score("sparse")

    @task(4)
    def dense(self) -> None:
        self._score("dense")

    @task(3)
    def write(self) -> None:
        event = {"user_id": f"loadtest-writer-{random.randrange(100)}", "item_id": random.choice(OWN_ITEMS)}
        self.client.post("/v1/events", json={"events": [event | {"timestamp": time.time()}]}, name="events")

    def _score(self, name: str) -> None:
        options, users = self.environment.parsed_options, list(OWN_USERS[name])
        if self.logged_users and name != "cold":
            name, users = "users of the log", self.logged_users
        items = random.choices(self.items, k=options.candidates)
        body = {"user_id": random.choice(users), "items": items, "probe": not options.as_live}
        with self.rest("POST", "/v1/score", json=body, name=name) as response:
            if response.js and response.js.get("degraded"):
                response.failure("the fallback answered, for the store failed")


class Scenario(LoadTestShape):
    def tick(self) -> tuple[int, float] | None:
        options = self.runner.environment.parsed_options
        progress = self.get_run_time() / (options.seconds or SECONDS[options.scenario])
        if progress >= 1:
            return None
        factor = SPIKE_FACTOR if options.scenario == "spike" and 1 / 3 <= progress < 2 / 3 else 1
        callers = max(1, options.rate * factor // Caller.REQUESTS_A_SECOND)
        return callers, min(callers, 100)
