"""Scores, recommendations, similar items and event writes, against a running service.

    locust -f loadtest/locustfile.py --headless -H http://127.0.0.1:8000 --scenario steady --html report.html

It writes only users whose ids start with `loadtest-`. Their events are probes, which change no other user's scores.
It exits with 1 if its set-up fails or a threshold is missed.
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
RUN = os.urandom(4).hex()  # new users for each run, so that a sparse one never grows dense
TODAY = int(time.time() // DAY_S)
HISTORY_LENGTHS = {"cold": [0], "sparse": [1, 2, 3, 5, 8, 13, 19], "dense": [20, 35, 50]}
USERS_A_ROUTE = 35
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
def start(environment: Environment) -> None:
    # locust itself would only log an exception, and go on.
    try:
        prepare(environment)
    except Exception as error:
        logging.error("The set-up failed: %s", error)
        Caller.set_up_failed = True


def prepare(environment: Environment) -> None:
    def call(method: str, path: str, body: Any = None) -> Any:
        response = requests.request(method, f"{environment.host}{path}", json=body, headers=HEADERS, timeout=30)
        if not response.ok:
            raise RuntimeError(f"{method} {path} gave {response.status_code}: {response.text}")
        return response.json()

    # Histories need real items, or they would have no links to follow and lists would cost too little.
    known = call("POST", "/v1/recommend", {"user_id": "loadtest-nobody", "top_k": 200, "probe": True})
    Caller.items = [found["item_id"] for found in known["ranked"]]
    if path := environment.parsed_options.ids_from:
        with (gzip.open if path.endswith(".gz") else open)(Path(path), "rt", encoding="utf-8-sig", newline="") as file:
            rows = list(itertools.islice(csv.DictReader(file), LOG_ROWS))
        Caller.logged_users, Caller.items = [row["user_id"] for row in rows], [row["item_id"] for row in rows]
    history = [
        {"user_id": own_user(route, number), "item_id": random.choice(Caller.items), "timestamp": (TODAY - age) * DAY_S}
        for route, lengths in HISTORY_LENGTHS.items()
        for number in range(USERS_A_ROUTE)
        for age in range(lengths[number % len(lengths)])
    ]
    call("POST", "/v1/events", {"events": history, "probe": True})


def own_user(route: str, number: int) -> str:
    return f"loadtest-{RUN}-{route}-{number}"


@events.quitting.add_listener
def judge(environment: Environment) -> None:
    if isinstance(environment.runner, WorkerRunner):
        return
    total, options = environment.stats.total, environment.parsed_options
    p99_ms = total.get_response_time_percentile(0.99) or 0
    ran = not Caller.set_up_failed and total.num_requests > 0 and not environment.runner.exceptions
    verdict = "PASS" if ran and total.fail_ratio <= options.max_failed and p99_ms <= options.max_p99_ms else "FAIL"
    logging.info("%s: %d requests, %d failed, p99 %d ms", verdict, total.num_requests, total.num_failures, p99_ms)
    environment.process_exit_code = int(verdict == "FAIL")


class Caller(FastHttpUser):
    REQUESTS_A_SECOND = 10
    wait_time = constant_throughput(REQUESTS_A_SECOND)
    default_headers = HEADERS
    set_up_failed = False
    items: list[str]
    logged_users: list[str] | None = None

    def on_start(self) -> None:
        if self.set_up_failed:  # a worker's exception reaches the master's verdict
            raise RuntimeError("the set-up failed")
        # Callers that start together would otherwise arrive in waves.
        time.sleep(random.random() / self.REQUESTS_A_SECOND)

    @task(2)
    def cold(self) -> None:
        self._score("cold")

    @task(8)
    def sparse(self) -> None:
        self._score("sparse")

    @task(3)
    def dense(self) -> None:
        self._score("dense")

    @task(3)
    def recommend(self) -> None:
        self._ask("/v1/recommend", "recommend", user_id=self._user(random.choice(list(HISTORY_LENGTHS))))

    @task(1)
    def similar(self) -> None:
        self._ask("/v1/similar", "similar", items=[random.choice(self.items)])

    @task(3)
    def write(self) -> None:
        event = {"user_id": f"loadtest-writer-{random.randrange(100)}", "item_id": random.choice(self.items)}
        body = {"events": [event | {"timestamp": time.time()}], "probe": True}
        self.client.post("/v1/events", json=body, name="events")

    def _score(self, route: str) -> None:
        name = "users of the log" if self.logged_users and route != "cold" else route
        items = random.choices(self.items, k=self.environment.parsed_options.candidates)
        self._ask("/v1/score", name, user_id=self._user(route), items=items)

    def _user(self, route: str) -> str:
        if self.logged_users and route != "cold":
            return random.choice(self.logged_users)
        return own_user(route, random.randrange(USERS_A_ROUTE))

    def _ask(self, path: str, name: str, **body: object) -> None:
        body["probe"] = not self.environment.parsed_options.as_live
        with self.rest("POST", path, json=body, name=name) as response:
            if response.js and response.js.get("degraded"):
                response.failure("the store failed, so the fallback answered")


class Scenario(LoadTestShape):
    def tick(self) -> tuple[int, float] | None:
        options = self.runner.environment.parsed_options
        progress = self.get_run_time() / (options.seconds or SECONDS[options.scenario])
        if progress >= 1 or Caller.set_up_failed:
            return None
        factor = SPIKE_FACTOR if options.scenario == "spike" and 1 / 3 <= progress < 2 / 3 else 1
        callers = max(1, options.rate * factor // Caller.REQUESTS_A_SECOND)
        return callers, min(callers, 100)
