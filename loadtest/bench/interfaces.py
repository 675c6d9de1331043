"""Everything else that callers use, with the default models."""

import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from loadtest.bench.measuring import per_cpu_second, print_table, take_client_core
from loadtest.bench.world import World, requests, serve, size_name
from tests.redis_servers import RedisServer
from tests.running import COMMAND, marsrank

SIZES = ((8, 20), (8, 100), (50, 500), (50, 5000))
ROUNDS = 3


def main(folder: Path) -> None:
    world = World(folder)
    models, _ = world.train()
    take_client_core()
    sqlite, costs = f"sqlite:///{folder}/store.db", defaultdict(list)
    with RedisServer() as redis:
        world.load(redis.url)
        world.load(sqlite)
        for title, store, settings, asked in ROUNDS * (
            ("/v1/score", redis.url, {}, {}),
            ("/v1/score, SQLite", sqlite, {}, {}),
            ("/v1/score, journal on", redis.url, {"journal": folder / "journal"}, {}),
            ("/v1/score, explain", redis.url, {}, {"explain": True}),
            ("/v1/rank, top 10", redis.url, {}, {"path": "/v1/rank", "top_k": 10}),
            ("/v1/rank, all", redis.url, {}, {"path": "/v1/rank"}),
        ):
            with serve(models, store, **settings) as service:
                loads = [requests(*size, count=300, **asked) for size in SIZES]
                costs[title].append([1e6 / per_cpu_second(service.process.pid, service.port, one, 1) for one in loads])
        rows = [[title, *map(median, zip(*rounds, strict=True))] for title, rounds in costs.items()]
        print_table(["µs of CPU a request", *map(size_name, SIZES)], rows)

        with serve(models, redis.url) as service:
            before = redis.client().info("cpu")
            per_cpu_second(service.process.pid, service.port, requests(8, 100) + requests(50, 100), 3)
            after, scored = redis.client().info("cpu"), service.metric("marsrank_requests_total")
            redis_s = sum(after[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user"))
            rows = [["Redis's CPU for a score request", f"{redis_s / scored * 1e6:.1f} µs"]]
            for path in ("/metrics", "/v1/drift", "/v1/model", "/v1/users/h50-1"):
                get = [f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()]
                rows.append([path, f"{1e3 / per_cpu_second(service.process.pid, service.port, get, 1, 1):.1f} ms"])
    marsrank("--help")
    for words in ("--help", "train --help"):
        times = []
        for _ in range(9):
            start = time.perf_counter()
            subprocess.run([*COMMAND, *words.split()], check=True, capture_output=True)
            times.append(time.perf_counter() - start)
        rows.append([f"marsrank {words}", f"{median(times):.2f} s"])
    print_table(["", "time"], rows)
