"""Serving a million items beside ten thousand, with the default models and candidates from the whole catalogue."""

import random
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from loadtest.bench.measuring import per_cpu_second, print_table
from loadtest.bench.scale import build
from loadtest.client import encode
from tests.redis_servers import RedisServer
from tests.running import RunningService

# Events by items. Each log has 15 events a user, and every item in it.
LOGS = {10_000: 150_000, 1_000_000: 1_200_000}


def load_for(items: int) -> list[bytes]:
    chance, users = random.Random(0), LOGS[items] // 15
    return [
        encode(
            "/v1/score",
            {
                "user_id": f"u{chance.randrange(users):07}",
                "items": [f"i{chance.randrange(items):07}" for _ in range(100)],
            },
        )
        for _ in range(20_000)
    ]


def main(folder: Path) -> None:
    with ExitStack() as stack:
        redis, rows, running = stack.enter_context(RedisServer()), [], []
        for items, events in LOGS.items():
            build(folder, redis, events, items, ())
            settings, load = {"models": folder / str(items), "store": redis.url, "namespace": items}, load_for(items)
            with RunningService(**settings, workers=2) as service:
                per_cpu_second(service.process.pid, service.port, load, 3, connections=64)
                own = max(worker.memory_full_info().uss for worker in service.workers())
                weights = [one for one in service.workers()[0].memory_maps() if one.path.endswith(".weights")]
                mapped, copied = sum(one.size for one in weights), sum(one.anonymous for one in weights)
            start = time.perf_counter()
            running.append((stack.enter_context(RunningService(**settings)), load))
            ready_s = time.perf_counter() - start
            rows.append([f"{items:,}", f"{ready_s:.1f} s", own / 1e6, f"{mapped / 1e6:.0f} ({copied / 1e6:.0f})"])
        turns = [[1e6 / per_cpu_second(one.process.pid, one.port, load, 2) for one, load in running] for _ in range(5)]
    rows = [[*row, median(costs)] for row, costs in zip(rows, zip(*turns, strict=True), strict=True)]
    print_table(["items", "ready", "a worker's own MB", "MB of weights mapped (copied)", "µs a request"], rows)
