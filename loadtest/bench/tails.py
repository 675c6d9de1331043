"""Latency of the default models with arrivals on a schedule, timed from the plan."""

import gc
from pathlib import Path

import numpy as np
import uvloop

from loadtest.bench.measuring import print_table, take_client_core
from loadtest.bench.world import SIZES, World, requests, serve, size_name
from loadtest.client import Reply, closed_loop, on_schedule
from tests.redis_servers import RedisServer

SECONDS = 2
FILLING_S = 4
ROUNDS = 5


def milliseconds(replies: list[Reply], percentile: float) -> float:
    return float(np.percentile([reply.seconds for reply in replies], percentile)) * 1000 if replies else float("nan")


def measure(port: int, load: list[bytes]) -> dict[str, float]:
    def scheduled(load: list[bytes], rate: float, seconds: float = SECONDS, pool: int = 200) -> list[Reply]:
        return uvloop.run(on_schedule(port, load, rate, seconds, pool))

    unloaded = milliseconds(scheduled(load, 200, 1), 50)
    capacity = len(uvloop.run(closed_loop(port, load, SECONDS))) / SECONDS
    busy = milliseconds(scheduled(load, 0.7 * capacity), 99)
    # One large request, then 49 small ones.
    mixed = scheduled(requests(50, 5000, count=1) + load[:49], min(1000, capacity / 3))
    # In the first seconds the queue fills. Answers count by when they arrive.
    rate = 1.5 * capacity
    flood = enumerate(scheduled(load, rate, FILLING_S + SECONDS, pool=10_000))
    flooded = [one for number, one in flood if 0 <= number / rate + one.seconds - FILLING_S < SECONDS]
    return {
        "capacity, requests a second": capacity,
        "unloaded median, ms": unloaded,
        "p99 at 70% of capacity, ms": busy,
        "the same ÷ the unloaded median": busy / unloaded,
        "p99 behind 5,000 candidates, ms": milliseconds([one for n, one in enumerate(mixed) if n % 50], 99),
        "median of those large requests, ms": milliseconds(mixed[::50], 50),
        "% of capacity kept under 150%": 100 * sum(one.status == 200 for one in flooded) / SECONDS / capacity,
        "median of its answers, ms": milliseconds([one for one in flooded if one.status == 200], 50),
        "median of its 503s, ms": milliseconds([one for one in flooded if one.status == 503], 50),
    }


def main(folder: Path) -> None:
    world = World(folder)
    models, _ = world.train()
    take_client_core()
    gc.disable()  # the client's pauses would count as the service's
    loads = [requests(*size) for size in SIZES]
    with RedisServer() as redis:
        world.load(redis.url)

        def on_a_fresh_service(load: list[bytes]) -> dict[str, float]:
            # One that has just been flooded keeps a shorter queue.
            with serve(models, redis.url) as service:
                return measure(service.port, load)

        rounds = [list(map(on_a_fresh_service, loads)) for _ in range(ROUNDS)]
    rows = [
        [title, *(f"{np.nanmedian([one[title] for one in of_size]):,.1f}" for of_size in zip(*rounds, strict=True))]
        for title in rounds[0][0]
    ]
    print_table([f"medians of {ROUNDS} rounds", *map(size_name, SIZES)], rows)
