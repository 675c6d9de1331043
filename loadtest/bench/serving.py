"""Requests per CPU second of the serving processes. All servers take turns; Redis's own time counts for none."""

import json
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import orjson
import uvloop

from loadtest.bench.graphs import inputs_of
from loadtest.bench.measuring import cpu_seconds, family, per_cpu_second, print_table, take_client_core
from loadtest.bench.peers.launch import COMMANDS, running_peer
from loadtest.bench.peers.scoring import key_of
from loadtest.bench.tiled import export_tiled
from loadtest.bench.world import World, bodies, requests, serve, size_name
from marsrank.arrays import Floats
from marsrank.ranker.model import Graphs, Model
from marsrank.store.store import Store
from tests.redis_servers import RedisServer
from tests.running import RunningService

SIZES = ((8, 20), (8, 100), (25, 60), (50, 100), (50, 250), (50, 500))
OURS, DEFAULTS = "marsrank", "marsrank, default models"
GRAPHS = ("tiled graph", "our graph")


def prepare_peers(world: World, models: Path, redis: RedisServer) -> Model:
    """Gives the peers the same histories and item inputs."""
    with redis.client() as client, client.pipeline(transaction=False) as pipeline:
        for user, past in world.histories.items():
            pipeline.rpush(key_of(user), *(orjson.dumps({"item_id": item, "timestamp": at}) for at, item in past))
        pipeline.execute()

    async def load_catalog() -> None:
        await store.refresh()
        await store.close()

    store, graphs = Store(redis.url), Graphs.open(models / "v1")
    uvloop.run(load_catalog())
    model = Model(graphs, store.catalog, store.catalog.add(graphs.bundle.items.ids))
    rows = np.arange(len(store.catalog.ids))
    trend, tokens = model.items.trend(rows).astype(np.float32), model.items.features(rows).tokens
    np.savez(world.folder / "items.npz", item_ids=model.items.index[rows], item_tokens=tokens, item_trend=trend)
    (world.folder / "rows.json").write_text(json.dumps(store.catalog.rows))
    return model


def main(folder: Path, rounds: str = "3", seconds: str = "1") -> None:
    world = World(folder, {length for length, _ in SIZES})
    (models, network), (default_models, _) = world.train("din+mars"), world.train()
    take_client_core()
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        world.load(redis.url)
        model = prepare_peers(world, models, redis)
        export_tiled(network, model, inputs_of(model, world, SIZES[0]), folder / "tiled.onnx")

        ours, defaults = (stack.enter_context(serve(path, redis.url)) for path in (models, default_models))
        servers = {OURS: (ours.process.pid, ours.port), DEFAULTS: (defaults.process.pid, defaults.port)}
        [check] = bodies(50, 100, count=1, at=int(time.time()) + 5)
        expected = ours.request("POST", "/v1/score", check)["scores"]
        for kind, graph in zip(GRAPHS, (folder / "tiled.onnx", models / "v1" / "sparse.onnx"), strict=True):
            for name in COMMANDS:
                pid, port, answer = stack.enter_context(
                    running_peer(name, folder, "/v1/score", check, graph=graph, redis=redis.url)
                )
                np.testing.assert_allclose(answer["scores"], expected, atol=1e-5)
                servers[f"{name}, {kind}"] = pid, port
        rates = take_turns(servers, int(rounds), float(seconds))
        if ours.metric("marsrank_degraded_total") or not ours.metric("marsrank_drift_observations_total"):
            raise SystemExit("marsrank did not do its whole job")
        inside = [look_inside(ours, size) for size in SIZES]
    report(rates, inside)


def look_inside(service: RunningService, size: tuple[int, int]) -> tuple[float, float]:
    """The share of its CPU time that is spent in ONNX Runtime, and the requests that one run scores."""

    def readings() -> Floats:
        names = ("graph_cpu_seconds", "requests", "graph_runs")
        return np.array([cpu_seconds(service.process.pid), *(service.metric(f"marsrank_{n}_total") for n in names)])

    load, before = requests(*size), readings()
    per_cpu_second(service.process.pid, service.port, load, 4)
    cpu_s, graph_s, served, runs = readings() - before
    return graph_s / cpu_s, served / runs


def take_turns(servers: dict[str, tuple[int, int]], rounds: int, seconds: float) -> dict[str, list[float]]:
    """A server that waits its turn is suspended, since some poll while idle."""
    loads, rates = {size: requests(*size) for size in SIZES}, defaultdict(list)

    def signal(name: str, action: str) -> None:
        for process in family(servers[name][0]):
            getattr(process, action)()

    try:
        for name in servers:
            signal(name, "suspend")
        for _ in range(rounds):
            for name, (pid, port) in servers.items():
                signal(name, "resume")
                per_cpu_second(pid, port, loads[SIZES[0]], 0.5)
                for size in SIZES:
                    rates[name, size].append(per_cpu_second(pid, port, loads[size], seconds))
                signal(name, "suspend")
    finally:
        for name in servers:
            signal(name, "resume")
    return {name: [median(rates[name, size]) for size in SIZES] for name in servers}


def report(rates: dict[str, list[float]], inside: list[tuple[float, float]]) -> None:
    rows = [[name, *values] for name, values in rates.items()]
    for kind in GRAPHS:
        best = np.max([values for name, values in rates.items() if name.endswith(kind)], axis=0)
        rows.append([f"**marsrank ÷ the best peer, {kind}**", *(f"**{ratio:.1f}×**" for ratio in rates[OURS] / best)])
    rows.append(["marsrank's time in ONNX Runtime", *(f"{share:.0%}" for share, _ in inside)])
    rows.append(["marsrank's requests in one run", *(f"{together:.1f}" for _, together in inside)])
    print_table(["requests per CPU second", *map(size_name, SIZES)], rows)
