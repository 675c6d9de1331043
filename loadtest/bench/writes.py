"""Import, POST /v1/events and Redis memory, beside the earlier release and the usual JSON list."""

import csv
import random
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import orjson
import uvloop

from loadtest.bench.logs import USERS_OF_A_LENGTH, write_events
from loadtest.bench.measuring import (
    ON_ALL_CORES,
    QUICK,
    ROUNDS,
    SECONDS,
    Server,
    cpu_seconds,
    per_cpu_second,
    print_table,
    take_client_core,
    times,
)
from loadtest.bench.peers.histories import key_of
from loadtest.bench.servers import CURRENT, ask, earlier_release, peer
from loadtest.bench.world import ITEMS, LENGTHS, World
from loadtest.client import closed_loop, encode
from tests.redis_servers import RedisServer, wait_until

IMPORTED = (20_000,) if QUICK else (200_000, 3_000_000)
FOLLOWERS = 2 if QUICK else 8
BATCH = 100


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
    """Seconds on the clock, with the start of the process."""
    rows, earlier = [], earlier_release(folder)
    for events in IMPORTED:
        log = write_events(folder / f"import-{events}.csv", events, events // 30, events // 100)
        with RedisServer() as redis, TemporaryDirectory() as scratch:
            ours, theirs = (
                events / release.run("import", log, "--store", redis.url, "--namespace", release.name)[0]
                for release in (CURRENT, earlier)
            )
            to_sqlite = events / CURRENT.run("import", log, "--store", f"sqlite:///{scratch}/store.db")[0]
        rows.append([f"{events:,} in the log", ours, theirs, times(ours / theirs), to_sqlite])
    print_table(["events a second", "`import` to Redis", earlier.name, "ratio", "`import` to SQLite"], rows)


def memory(folder: Path) -> None:
    rows = []
    for (unit, per_second), length in product({"seconds": 1, "milliseconds": 1000}.items(), (50, 200)):
        log = folder / "one-user.csv"
        lines = (f"u0000001,i{n * 7919:07},{1_700_000_000 * per_second + n * 86_413}\n" for n in range(length))
        log.write_text("user_id,item_id,timestamp\n" + "".join(lines))
        with RedisServer() as redis, redis.client() as client:
            CURRENT.run("import", log, "--store", redis.url)
            pipelined_loop(log, redis)
            ours, theirs = (
                client.memory_usage(client.keys(keys)[0], samples=0) / length for keys in ("*:u:*", "events:*")
            )
        rows.append([f"{length}, in {unit}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    print_table(["events of a user", "bytes an event", "as a JSON list", "ratio"], rows)


def new_events(requests: int, size: int) -> list[bytes]:
    """Each request's events belong to as many users, who have 8 to 50 events to start with."""
    chance, now_ms = random.Random(), int(time.time() * 1000)
    users = [f"h{length}-{user}" for length in LENGTHS for user in range(USERS_OF_A_LENGTH)]

    def event(user: str, number: int) -> dict[str, object]:
        item = f"i{int(chance.random() ** 3 * ITEMS):07}"
        return {"user_id": user, "item_id": item, "timestamp": now_ms + number * 1000 // requests}

    return [
        encode("/v1/events", {"events": [event(user, number) for user in chance.sample(users, size)]})
        for number in range(requests)
    ]


def posts(folder: Path) -> None:
    world, earlier, rows = World.generated(folder), earlier_release(folder), []
    with ExitStack() as stack:
        redis, servers = stack.enter_context(RedisServer()), []
        for release in (CURRENT, earlier):
            world.load(redis.url, release, release.name)
            servers.append(stack.enter_context(release.serve(world.models(release), redis.url, namespace=release.name)))
        servers.append(stack.enter_context(peer("FastAPI", "/v1/events", {"events": []}, redis=redis.url)))
        for size, requests in ((1, 20_000), (BATCH, 1500)):
            # No request comes twice: an event that is already stored would cost less.
            loads = (new_events(requests, size) for _ in range(ROUNDS))
            rounds = [[size * per_cpu_second(server, load, connections=4) for server in servers] for load in loads]
            ours, theirs, plain = map(median, zip(*rounds, strict=True))
            rows.append([f"{size} in a request", ours, theirs, times(ours / theirs), plain])
    print_table(["events per CPU second", "`POST /v1/events`", earlier.name, "ratio", "FastAPI with `RPUSH`"], rows)


def followers(folder: Path) -> None:
    """One worker takes events as fast as it can, while the others follow its namespace on the same cores."""
    world = World.generated(folder)
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        world.load(redis.url)
        writer, *others = (
            stack.enter_context(CURRENT.serve(world.models(), redis.url, ON_ALL_CORES)) for _ in range(1 + FOLLOWERS)
        )
        pids, load = [writer.pid, redis.process.pid, *(server.pid for server in others)], new_events(8000, BATCH)
        before = list(map(cpu_seconds, pids))
        replies = uvloop.run(closed_loop(writer.port, load, 8 * SECONDS, connections=4))
        lag_s = seconds_until_followed(writer, others)
        events = BATCH * sum(reply.status == 200 for reply in replies)
        writer_s, redis_s, *follower_s = (cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True))
    if len(replies) > len(load):
        raise SystemExit("some events were sent twice")
    rows = [
        ["events a second, with all of these processes on this machine", events / (8 * SECONDS)],
        ["seconds until every follower had the last one", f"{lag_s:.1f}"],
        ["µs of CPU an event: the worker that takes it", f"{writer_s / events * 1e6:.1f}"],
        ["Redis", f"{redis_s / events * 1e6:.1f}"],
        ["each follower", f"{median(follower_s) / events * 1e6:.1f}"],
        ["events a second that take a quarter of each follower's core", events / median(follower_s) / 4],
    ]
    print_table([f"one namespace, {FOLLOWERS} followers", ""], rows)


def seconds_until_followed(writer: Server, others: list[Server]) -> float:
    """Changes reach a worker in order, so one that has a later item has all of the events."""
    start, waiting = time.perf_counter(), list(others)
    ask(writer, "/v1/events", {"events": [{"user_id": "last", "item_id": "last", "timestamp": time.time()}]})
    with httpx.Client(trust_env=False) as client:

        def all_have_it() -> bool:
            waiting[:] = [one for one in waiting if client.get(f"{one.url}/v1/items/last").status_code != 200]
            return not waiting

        wait_until(all_have_it, "the followers", 120)
    return time.perf_counter() - start


def prepare(folder: Path, *_: str) -> None:
    for release in (CURRENT, earlier_release(folder)):
        World.generated(folder).models(release)


def main(folder: Path, *_: str) -> None:
    prepare(folder)
    imports(folder)
    memory(folder)
    take_client_core()
    posts(folder)
    followers(folder)
