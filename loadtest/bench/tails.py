"""Latency of the default models with arrivals on a schedule, timed from the plan."""

import gc
from pathlib import Path

import numpy as np
import uvloop

from loadtest.bench.measuring import print_table, take_client_core
from loadtest.bench.world import SIZES, World, requests, serve, size_name
from loadtest.client import Reply, closed_loop, on_schedule
from tests.redis_servers import RedisServer

SECONDS = 5


def milliseconds(replies: list[Reply], percentile: float) -> float:
    return float(np.percentile([reply.seconds for reply in replies], percentile)) * 1000 if replies else float("nan")


def main(folder: Path) -> None:
    world = World(folder)
    models, _ = world.train()
    take_client_core()
    gc.disable()  # the client's pauses would count as the service's
    columns = []
    with RedisServer() as redis:
        world.load(redis.url)
        with serve(models, redis.url) as service:

            def scheduled(load: list[bytes], rate: float, seconds: float = SECONDS, pool: int = 200) -> list[Reply]:
                return uvloop.run(on_schedule(service.port, load, rate, seconds, pool))

            for size in SIZES:
                load = requests(*size)
                capacity = len(uvloop.run(closed_loop(service.port, load, 3))) / 3
                unloaded = milliseconds(scheduled(load, 200, 2), 50)
                busy = milliseconds(scheduled(load, 0.7 * capacity), 99)
                # One large request, then 49 small ones in the 50 ms after it.
                mixed = scheduled(requests(50, 5000, count=1) + load[:49], min(1000, capacity / 3), 3)
                small = [reply for number, reply in enumerate(mixed) if number % 50]
                # The first two seconds fill the queue.
                rate = 1.5 * capacity
                flooded = scheduled(load, rate, SECONDS + 2, pool=5000)[int(2 * rate) :]
                kept = sum(reply.status == 200 for reply in flooded) / SECONDS
                shed = [reply for reply in flooded if reply.status == 503]
                columns.append(
                    [
                        capacity,
                        f"{unloaded:.2f} ms",
                        f"{busy:.2f} ms ({busy / unloaded:.1f}×)",
                        f"{milliseconds(small, 99):.2f} ms ({milliseconds(mixed[::50], 50):.1f} ms)",
                        f"{kept / capacity:.0%}",
                        f"{milliseconds(shed, 50):.1f} ms",
                    ]
                )
    titles = [
        "capacity, requests a second",
        "unloaded median",
        "p99 at 70% of capacity",
        "p99 behind 5,000 candidates (their own median)",
        "throughput kept at 150% of capacity",
        "median of its 503s",
    ]
    print_table(["", *map(size_name, SIZES)], zip(titles, *columns, strict=True))
