"""Import, POST /v1/events and Redis memory, beside the usual JSON list and a FastAPI service that fills it.
Also lists, reports and events together, as a shop sends them."""

import csv
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain, count, islice, product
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
    Load,
    Server,
    cpu_seconds,
    print_table,
    take_client_core,
    times,
)
from loadtest.bench.peers.histories import key_of
from loadtest.bench.recommend import report_lists
from loadtest.bench.servers import CURRENT, ask, peer
from loadtest.bench.world import ITEMS, LENGTHS, World
from loadtest.client import closed_loop, encode
from marsrank.events import now_ms
from marsrank.ranker.requests.request_ids import list_id, new_request_ids
from tests.redis_servers import RedisServer, wait_until

IMPORTED = (20_000,) if QUICK else (200_000, 3_000_000)
FOLLOWERS = 2 if QUICK else 8
BATCH, SHOWN = 100, 10
USERS = [f"h{length}-{user}" for length in LENGTHS for user in range(USERS_OF_A_LENGTH)]
# Each request has the next one. All of a run's take under ten minutes, and a time may be five ahead of the clock.
TIMES_MS = count(now_ms() - 5 * 60_000)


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
    """Seconds on the clock. The import's include the start of its process."""
    rows = []
    for events in IMPORTED:
        log = write_events(folder / f"import-{events}.csv", events, events // 30, events // 100)
        with RedisServer() as redis, TemporaryDirectory() as scratch:
            ours = events / CURRENT.run("import", log, "--store", redis.url)[0]
            to_sqlite = events / CURRENT.run("import", log, "--store", f"sqlite:///{scratch}/store.db")[0]
            start = time.perf_counter()
            pipelined_loop(log, redis)
            theirs = events / (time.perf_counter() - start)
        rows.append([f"{events:,} in the log", ours, theirs, times(ours / theirs), to_sqlite])
    print_table(
        ["events a second", "`import` to Redis", "a pipelined `RPUSH` loop", "ratio", "`import` to SQLite"], rows
    )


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
    chance = random.Random()

    def event(user: str, time_ms: int) -> dict[str, object]:
        return {"user_id": user, "item_id": f"i{int(chance.random() ** 3 * ITEMS):07}", "timestamp": time_ms}

    return [
        encode("/v1/events", {"events": [event(user, time_ms) for user in chance.sample(USERS, size)]})
        for time_ms in islice(TIMES_MS, requests)
    ]


def new_reports(requests: int, is_rested: bool) -> list[bytes]:
    """Of lists of ten. One that fatigue did not order also teaches every worker a lesson."""
    chance, made = random.Random(), []
    for time_ms, request_id in zip(TIMES_MS, new_request_ids(requests), strict=False):
        cited = list_id(request_id, is_rested, ())
        row = {"user_id": chance.choice(USERS), "timestamp": time_ms, "label": 0, "request_id": cited}
        shown = [
            row | {"item_id": f"i{item:07}", "position": place}
            for place, item in enumerate(chance.sample(range(ITEMS // 10), SHOWN))
        ]
        made.append(encode("/v1/events", {"events": shown}))
    return made


def rate(server: Server, load: Load, connections: int, seconds: float = SECONDS) -> float:
    """Requests per CPU second, with what the server still has to count after its last answer."""
    before = cpu_seconds(server.pid)
    replies = uvloop.run(closed_loop(server.port, load, seconds, connections))
    # An event that is already stored would cost less.
    if len(replies) > len(load) or any(reply.status != 200 for reply in replies):
        raise SystemExit("some requests failed, or were sent twice")
    httpx.get(f"{server.url}/v1/items/i0000001", trust_env=False)  # marsrank reads its change log to the end for this
    return len(replies) / max(cpu_seconds(server.pid) - before, 0.01)


def posts(folder: Path) -> None:
    world, rows, most = World.generated(folder), [], int(30_000 * SECONDS)
    cases: list[tuple[str, int, Callable[[], Load]]] = [
        ("one event", 1, lambda: new_events(most // 3, 1)),
        ("one event", 4, lambda: new_events(most, 1)),
        ("one event", 16, lambda: new_events(most, 1)),
        (f"{BATCH} events of as many users", 4, lambda: new_events(most // 20, BATCH)),
        ("a report of ten showings", 1, lambda: new_reports(most // 3, is_rested=True)),
        ("a report of ten showings", 16, lambda: new_reports(most, is_rested=True)),
        ("the same, of a list without fatigue", 16, lambda: new_reports(most, is_rested=False)),
    ]
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        world.load(redis.url)
        servers = [
            stack.enter_context(CURRENT.serve(world.models(), redis.url)),
            stack.enter_context(peer("FastAPI", "/v1/events", {"events": []}, redis=redis.url)),
        ]
        for name, connections, make in cases:
            loads = (make() for _ in range(ROUNDS))
            rounds = [[rate(server, load, connections) for server in servers] for load in loads]
            ours, theirs = map(median, zip(*rounds, strict=True))
            rows.append([name, connections, ours, theirs, times(ours / theirs)])
    print_table(["requests per CPU second", "connections", "`POST /v1/events`", "FastAPI with `RPUSH`", "ratio"], rows)


def mixed(folder: Path) -> None:
    world, rows, most = World.generated(folder), [], int(8000 * SECONDS)

    def costs(server: Server, connections: int) -> list[float]:
        lists = [encode("/v1/recommend", {"user_id": user}) for user in random.choices(USERS, k=most)]
        parts = lists, new_reports(most, is_rested=True), new_events(most, 1)
        apart = [1e6 / rate(server, load, connections, SECONDS / 4) for load in parts]
        visits = zip(lists, new_reports(most // 2, is_rested=True), new_events(most // 2, 1), strict=False)
        return [*apart, sum(apart), 3e6 / rate(server, list(chain.from_iterable(visits)), connections)]

    with RedisServer() as redis:
        world.load(redis.url)
        with CURRENT.serve(world.models(), redis.url) as server:
            report_lists(server, [{"user_id": f"u{user:07}"} for user in range(1000, 1200)])
            for connections in 1, 16:
                rounds = [costs(server, connections) for _ in range(ROUNDS)]
                *parts, apart, together = map(median, zip(*rounds, strict=True))
                rows.append([connections, *parts, apart, together, times(together / apart)])
    print_table(["µs of CPU, by connections", "a list", "a report", "an event", "their sum", "mixed", "ratio"], rows)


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
    World.generated(folder).models()


def main(folder: Path, *_: str) -> None:
    prepare(folder)
    imports(folder)
    memory(folder)
    take_client_core()
    posts(folder)
    mixed(folder)
    followers(folder)
