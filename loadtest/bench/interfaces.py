"""Everything else that callers use, with the default models."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import marsrank
from loadtest.bench import rules
from loadtest.bench.costs import caller_cost, server_costs
from loadtest.bench.measuring import Server, microseconds, per_cpu_second, print_table, take_client_core
from loadtest.bench.servers import CURRENT, metric
from loadtest.bench.world import World, bodies, requests, size_name
from loadtest.client import encode
from tests.redis_servers import RedisServer

SIZES = ((8, 20), (50, 500), (50, 5000))
RULES = {
    "filter": {"price": {"lte": 50}},
    "boost": [{"filter": {"category": ["c1", "c2"]}, "factor": 1.5}],
    "exclude": [f"i{number:07}" for number in range(50)],
    "exclude_seen": True,
    "max_per_category": 2,
}
AT_ONCE = 16


def prepare(folder: Path, *_: str) -> None:
    World.generated(folder).models()
    rules.prepare(folder)


def main(folder: Path, *_: str) -> None:
    world = World.generated(folder)
    models = world.models()
    take_client_core()
    with ExitStack() as stack:
        redis, sqlite = (
            stack.enter_context(RedisServer()),
            f"sqlite:///{stack.enter_context(TemporaryDirectory())}/store.db",
        )
        world.load(redis.url)
        world.load(sqlite)
        plain, on_sqlite, journalling = map(
            stack.enter_context,
            (
                CURRENT.serve(models, redis.url),
                CURRENT.serve(models, sqlite),
                CURRENT.serve(models, redis.url, journal=stack.enter_context(TemporaryDirectory())),
            ),
        )
        with_candidates(plain, on_sqlite, journalling)
        lists(plain, journalling)
        from_python(world, plain)
        the_rest(plain, redis)
    rules.main(folder)


def with_candidates(plain: Server, on_sqlite: Server, journalling: Server) -> None:
    rank = {"path": "/v1/rank", "top_k": 10}
    rows: dict[str, tuple[Server, dict[str, Any]]] = {
        "`/v1/score`": (plain, {}),
        "on SQLite": (on_sqlite, {}),
        "with the journal": (journalling, {}),
        "with `explain`": (plain, {"explain": True}),
        "`/v1/rank`, top 10": (plain, rank),
        "with every rule": (plain, rank | RULES),
    }
    costs = server_costs(
        {(title, size): (server, requests(*size, **asked)) for title, (server, asked) in rows.items() for size in SIZES}
    )
    cells = [[title, *(costs[title, size] for size in SIZES)] for title in rows]
    print_table(["µs of CPU a request", *map(size_name, SIZES)], cells)


def lists(plain: Server, journalling: Server) -> None:
    recommend, similar = partial(requests, path="/v1/recommend"), partial(requests, path="/v1/similar")
    cases = {
        "`/v1/recommend`, a new user": (plain, [encode("/v1/recommend", {"user_id": "new"})]),
        "8 events": (plain, recommend(8, 0)),
        "50 events": (plain, recommend(50, 0)),
        "50 events, with the journal": (journalling, recommend(50, 0)),
        "50 events, with every rule": (plain, recommend(50, 0, **RULES)),
        "50 events, top 500": (plain, recommend(50, 0, top_k=500)),
        "`/v1/similar`, one item": (plain, similar(8, 1, user_id=None)),
        "a basket of 30, and a user with 50 events": (plain, similar(50, 30)),
    }
    print_table(["", "µs of CPU a request"], server_costs(cases).items())


def from_python(world: World, server: Server) -> None:
    """The clients' figures are the caller's own CPU time."""
    start = time.perf_counter()
    ranker = marsrank.Ranker.load(world.models(), world.events, world.items)
    load_s = time.perf_counter() - start
    asked = [("score", bodies(*size)) for size in SIZES] + [("recommend", bodies(25, 0))]

    def costs(way: object) -> list[float]:
        return [caller_cost(getattr(way, kind), given) for kind, given in asked]

    with marsrank.Client(server.url) as client, asyncio.Runner() as runner:
        async_client = marsrank.AsyncClient(server.url)

        async def together(kind: str, fields: dict[str, Any]) -> None:
            await asyncio.gather(*(getattr(async_client, kind)(**fields) for _ in range(AT_ONCE)))

        def at_once(kind: str, given: list[dict[str, Any]]) -> float:
            return caller_cost(lambda **fields: runner.run(together(kind, fields)), given) / AT_ONCE

        many = microseconds(lambda: list(ranker.recommend_many(f"h25-{user}" for user in range(1000)))) / 1000
        rows = [
            ["`Ranker`", *costs(ranker)],
            ["`Ranker.recommend_many`, for each user", *[""] * len(SIZES), many],
            ["`Client`", *costs(client)],
            [f"`AsyncClient`, {AT_ONCE} calls at once", *(at_once(*one) for one in asked)],
        ]
        runner.run(async_client.close())
    print_table(["µs of the caller's CPU", *(f"score {size_name(size)}" for size in SIZES), "recommend"], rows)
    print(f"\n`Ranker.load` takes {load_s:.1f} s for the log of {len(ranker.user_ids):,} users.")


def the_rest(server: Server, redis: RedisServer) -> None:
    with redis.client() as client:
        before, served = client.info("cpu"), metric(server, "requests_total")
        per_cpu_second(server, requests(8, 100) + requests(50, 100))
        after, served = client.info("cpu"), metric(server, "requests_total") - served
    redis_s = sum(after[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user"))
    rows = [["Redis's CPU for a score request", f"{redis_s / served * 1e6:.1f} µs"]]
    rows.append(
        ["a score of 8×20 that arrives alone", f"{1e6 / per_cpu_second(server, requests(8, 20), connections=1):.0f} µs"]
    )
    for path in ("/metrics", "/v1/drift", "/v1/model", "/v1/users/h50-1", "/v1/items/i0000001"):
        get = [f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()]
        rows.append([f"`GET {path}`", f"{1e3 / per_cpu_second(server, get, 0.4, 1):.1f} ms"])
    for title, arguments in {
        "`marsrank --help`": ["-m", "marsrank", "--help"],
        "`import marsrank`": ["-c", "import marsrank"],
        "`marsrank.Client`": ["-c", "import marsrank; marsrank.Client"],
    }.items():
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
        rows.append([f"{title}, with Python's start", f"{median(seconds):.2f} s"])
    print_table(["", "time"], rows)
