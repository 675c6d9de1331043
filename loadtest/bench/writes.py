"""Import, POST /v1/events and Redis memory, beside the usual JSON list."""

import csv
import random
import time
from itertools import pairwise, product
from pathlib import Path
from statistics import median

import orjson

from loadtest.bench.logs import write_log
from loadtest.bench.measuring import per_cpu_second, print_table, take_client_core
from loadtest.bench.peers.launch import running_peer
from loadtest.bench.peers.scoring import key_of
from loadtest.bench.world import World, serve
from loadtest.client import encode
from tests.redis_servers import RedisServer
from tests.running import marsrank

BATCHES = 4000


def pipelined_loop(log: Path, redis: RedisServer) -> None:
    """One RPUSH an event. It neither sorts, trims nor spots a repeat."""
    with redis.client() as client, client.pipeline(transaction=False) as pipeline, log.open(newline="") as file:
        for number, row in enumerate(csv.DictReader(file)):
            pipeline.rpush(
                key_of(row["user_id"]), orjson.dumps({"item_id": row["item_id"], "timestamp": int(row["timestamp"])})
            )
            if number % 1000 == 999:
                pipeline.execute()
        pipeline.execute()


def imports(folder: Path) -> None:
    rows = []
    for events in (200_000, 3_000_000):
        log, _ = write_log(folder, events, events // 30, events // 100)
        with RedisServer() as redis:
            marks = [time.perf_counter()]
            pipelined_loop(log, redis)
            marks.append(time.perf_counter())
            for store in (redis.url, f"sqlite:///{folder}/{events}.db"):
                marsrank("import", log, store=store)
                marks.append(time.perf_counter())
        loop, to_redis, to_sqlite = (events / (end - start) for start, end in pairwise(marks))
        rows.append([f"{events:,}", loop, to_redis, f"{to_redis / loop:.1f}×", to_sqlite])
    print_table(
        ["events in the log", "redis-py loop, events a second", "import to Redis", "ratio", "import to SQLite"], rows
    )


def memory(folder: Path) -> None:
    rows = []
    for (unit, per_second), length in product({"seconds": 1, "milliseconds": 1000}.items(), (50, 200)):
        log = folder / "one-user.csv"
        lines = (f"u0000001,i{n * 7919:07},{1_700_000_000 * per_second + n * 86_413}\n" for n in range(length))
        log.write_text("user_id,item_id,timestamp\n" + "".join(lines))
        with RedisServer() as redis, redis.client() as client:
            marsrank("import", log, store=redis.url)
            pipelined_loop(log, redis)
            ours, theirs = (
                client.memory_usage(client.keys(keys)[0], samples=0) / length for keys in ("*:u:*", "events:*")
            )
        rows.append([f"{length}, in {unit}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    print_table(["events of a user", "bytes an event", "as a JSON list", "ratio"], rows)


def posts(folder: Path) -> None:
    """Every event is new, and the 100 of a batch belong to 100 users with 8 or 50 events each."""
    world = World(folder)
    models, _ = world.train()
    take_client_core()
    chance, users, start = random.Random(0), list(world.histories), int(time.time() * 1000)
    rates: dict[str, list[float]] = {"FastAPI": [], "marsrank": []}
    for _ in range(3):
        load = [
            encode(
                "/v1/events",
                {
                    "events": [
                        {"user_id": user, "item_id": f"i{chance.randrange(10_000)}", "timestamp": start + batch}
                        for user in chance.sample(users, 100)
                    ]
                },
            )
            for batch in range(BATCHES)
        ]
        with RedisServer() as redis:
            world.load(redis.url)
            with running_peer("FastAPI", folder, "/v1/events", {"events": []}, redis=redis.url) as (pid, port, _):
                rates["FastAPI"].append(per_cpu_second(pid, port, load, 1.5, connections=4))
            with serve(models, redis.url) as service:
                rates["marsrank"].append(per_cpu_second(service.process.pid, service.port, load, 1.5, connections=4))
    theirs, ours = map(median, rates.values())
    print_table(["FastAPI, batches per CPU second", "marsrank", "ratio"], [[theirs, ours, f"{ours / theirs:.1f}×"]])


def main(folder: Path, *parts: str) -> None:
    for part in (imports, memory, posts):
        if not parts or part.__name__ in parts:
            part(folder)
