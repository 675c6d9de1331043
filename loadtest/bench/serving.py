"""Requests per CPU second of the serving processes. All servers take turns; Redis's own time counts for none."""

import time
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import orjson

from loadtest.bench.measuring import Server, print_table, take_client_core, take_turns, times
from loadtest.bench.peers.histories import key_of
from loadtest.bench.servers import CURRENT, Release, ask, peer, require_whole_job
from loadtest.bench.world import SIZES, Size, World, bodies, requests, size_name
from tests.redis_servers import RedisServer

MODEL = "din+mars"
TEXTBOOK = Release("textbook", module="loadtest.bench.peers.textbook_din")
PEERS, GRAPHS = ("FastAPI", "Mosec", "BentoML", "LitServe"), ("tiled graph", "our graph")
PEERS_SIZES = ((8, 20), (8, 100), (50, 500))


def prepare(folder: Path, *_: str) -> None:
    world = World.generated(folder)
    world.models(), world.models(TEXTBOOK, MODEL)


def main(folder: Path, *_: str) -> None:
    prepare(folder)
    world = World.generated(folder)
    take_client_core()
    with RedisServer() as redis:
        world.load(redis.url)
        with_default_models(world, redis)
        beside_the_peers(world, redis)


def rates_of(servers: dict[str, Server], sizes: tuple[Size, ...]) -> dict[str, np.ndarray]:
    loads = {size: requests(*size) for size in sizes}
    rates = take_turns({(name, size): (server, loads[size]) for name, server in servers.items() for size in sizes})
    return {name: np.array([rates[name, size] for size in sizes]) for name in servers}


def with_default_models(world: World, redis: RedisServer) -> None:
    with CURRENT.serve(world.models(), redis.url) as server:
        [rates] = rates_of({CURRENT.name: server}, SIZES).values()
        require_whole_job(server)
    print_table(["", *map(size_name, SIZES)], [["requests per CPU second, default models", *rates]])


def beside_the_peers(world: World, redis: RedisServer) -> None:
    copy_histories(world, redis)
    models = world.models(TEXTBOOK, MODEL)
    [check] = bodies(50, 100, at=int(time.time()))[:1]
    with ExitStack() as stack:
        servers = {CURRENT.name: stack.enter_context(CURRENT.serve(models, redis.url))}
        expected = ask(servers[CURRENT.name], "/v1/score", check).json()["scores"]
        for graph in GRAPHS:
            for name in PEERS:
                running = peer(name, "/v1/score", check, redis=redis.url, version=models / "v1", graph=graph)
                server = servers[f"{name}, {graph}"] = stack.enter_context(running)
                np.testing.assert_allclose(ask(server, "/v1/score", check).json()["scores"], expected, rtol=1e-4)
        rates = rates_of(servers, PEERS_SIZES)
        require_whole_job(servers[CURRENT.name])
    ours, best_tiled = rates[CURRENT.name], np.max([rates[f"{name}, tiled graph"] for name in PEERS], axis=0)
    rows = [[name, *values] for name, values in rates.items()]
    rows.append(["**marsrank ÷ the best peer, tiled graph**", *map(times, ours / best_tiled)])
    rows.append(["**marsrank ÷ Mosec, our graph**", *map(times, ours / rates["Mosec, our graph"])])
    print_table([f"requests per CPU second, `{MODEL}`", *map(size_name, PEERS_SIZES)], rows)


def copy_histories(world: World, redis: RedisServer) -> None:
    query = "SELECT user_id, item_id, timestamp FROM read_csv(?) WHERE user_id LIKE 'h%' ORDER BY timestamp, item_id"
    with redis.client() as client, client.pipeline(transaction=False) as pipeline:
        for user_id, item_id, timestamp in duckdb.execute(query, [str(world.events)]).fetchall():
            pipeline.rpush(key_of(user_id), orjson.dumps({"item_id": item_id, "timestamp": timestamp}))
        pipeline.execute()
