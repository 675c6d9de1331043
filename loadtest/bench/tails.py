"""Latency of the default models with arrivals on a schedule, timed from the plan."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import uvloop

from loadtest.bench.measuring import QUICK, ROUNDS, print_table, take_client_core, times
from loadtest.bench.servers import CURRENT
from loadtest.bench.world import World, requests, size_name
from loadtest.client import Reply, closed_loop, on_schedule
from tests.redis_servers import RedisServer

SIZES = ((8, 20), (8, 100), (50, 500))
SECONDS, FILLING_S = (0.3, 0.3) if QUICK else (1.5, 3.0)
CAPACITY = "capacity with 16 connections, requests a second"


def milliseconds(replies: list[Reply], percentile: float) -> float:
    return float(np.percentile([reply.seconds for reply in replies], percentile)) * 1000 if replies else float("nan")


def scheduled(port: int, load: list[bytes], rate: float, seconds: float = SECONDS) -> list[Reply]:
    """The client polls, on the core of Redis. At the usual priority it would keep Redis waiting for milliseconds."""
    with ThreadPoolExecutor(
        1, initializer=os.sched_setscheduler, initargs=(0, os.SCHED_IDLE, os.sched_param(0))
    ) as low:
        return low.submit(uvloop.run, on_schedule(port, load, rate, seconds, pool=200)).result()


def below_capacity(port: int, load: list[bytes], large: bytes) -> dict[str, float]:
    unloaded = milliseconds(scheduled(port, load, 200, SECONDS / 2), 50)
    capacity = len(uvloop.run(closed_loop(port, load, SECONDS))) / SECONDS
    busy = scheduled(port, load, 0.7 * capacity)
    mixed = scheduled(port, [large, *load[:49]], min(1000, capacity / 3))
    return {
        CAPACITY: capacity,
        "unloaded median, ms": unloaded,
        "median at 70% of capacity, ms": milliseconds(busy, 50),
        "p90, ms": milliseconds(busy, 90),
        "p99, ms": milliseconds(busy, 99),
        "**p99 ÷ the unloaded median**": milliseconds(busy, 99) / unloaded,
        "p99 when every 50th request has 5,000 candidates, ms": milliseconds(
            [one for number, one in enumerate(mixed) if number % 50], 99
        ),
        "median of those large requests, ms": milliseconds(mixed[::50], 50),
    }


def past_capacity(port: int, load: list[bytes], capacity: float) -> dict[str, float]:
    """In the first seconds the queue fills. Answers count by when they arrive.

    This client sleeps between arrivals: one that polls can slow the service down, where the two share a physical core.
    """
    rate = 1.5 * capacity
    flood = enumerate(uvloop.run(on_schedule(port, load, rate, FILLING_S + SECONDS, pool=9000, tick_s=0.001)))
    replies = [one for number, one in flood if 0 <= number / rate + one.seconds - FILLING_S < SECONDS]
    answered, refused = ([one for one in replies if one.status == status] for status in (200, 503))
    return {
        "throughput at 150% of capacity, % of it": 100 * len(answered) / SECONDS / capacity,
        "answers and 503s together, % of it": 100 * len(replies) / SECONDS / capacity,
        "median of its answers, ms": milliseconds(answered, 50),
        "median of its 503s, ms": milliseconds(refused, 50),
    }


def prepare(folder: Path, *_: str) -> None:
    World.generated(folder).models()


def main(folder: Path, *_: str) -> None:
    world, columns = World.generated(folder), []
    models, large = world.models(), requests(50, 5000)[0]
    loads = {size_name(size): requests(*size) for size in SIZES} | {"recommend": requests(25, 0, "/v1/recommend")}
    take_client_core()
    with RedisServer() as redis:
        world.load(redis.url)
        for load in loads.values():
            # A service that has just been flooded keeps a shorter queue, so each load gets a new one.
            with CURRENT.serve(models, redis.url) as server:
                gc.disable()  # the client's pauses would count as the service's
                rounds = [below_capacity(server.port, load, large) for _ in range(ROUNDS)]
                column = {title: float(np.median([one[title] for one in rounds])) for title in rounds[0]}
                columns.append(column | past_capacity(server.port, load, column[CAPACITY]))
                gc.enable()
    rows = [[title, *(cell(title, column[title]) for column in columns)] for title in columns[0]]
    print_table(["", *loads], rows)


def cell(title: str, value: float) -> str:
    if np.isnan(value):
        return "none"
    return times(value) if "÷" in title else f"{value:,.0f}" if value >= 20 else f"{value:.2f}"
