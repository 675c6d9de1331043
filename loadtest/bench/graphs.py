"""CPU time of one run of each graph in ONNX Runtime, on one thread."""

from functools import partial
from pathlib import Path

import numpy as np

from loadtest.bench.measuring import microseconds, print_table
from loadtest.bench.peers.scoring import tile
from loadtest.bench.tiled import export_tiled
from loadtest.bench.world import SIZES, World, bodies, size_name
from marsrank.events import now_ms
from marsrank.ranker.featuriser import Inputs
from marsrank.ranker.history import History
from marsrank.ranker.model import Model
from marsrank.ranker.preparing import ScoreInput
from marsrank.ranker.query import Query
from marsrank.versions.graph import SCORES, Graph
from marsrank_train.models.backbones import BACKBONES

TOGETHER = 4


def inputs_of(model: Model, world: World, size: tuple[int, int], users: int = 1) -> Inputs:
    cases = [
        ScoreInput(
            Query(None, body["items"], now_ms()),
            History.of((at * 1000, item, "") for at, item in world.histories[body["user_id"]]),
        )
        for body in bodies(*size, count=users)
    ]
    return model.prepare("sparse", cases)[0].batch


def main(folder: Path) -> None:
    world, rows, sizes = World(folder), [], (*SIZES, (50, 5000))
    for name in BACKBONES:
        models, network = world.train(f"{name}+mars")
        model = Model.standalone(models / "v1")
        inputs, graph = [inputs_of(model, world, size) for size in sizes], model.graphs["sparse"]
        times = [microseconds(partial(graph.run, one)) for one in inputs]
        rows.append([network.name, *times])
        together = [inputs_of(model, world, size, TOGETHER) for size in SIZES]
        shares = [microseconds(partial(graph.run, batch)) / TOGETHER for batch in together]
        rows.append([f"the same, for each of {TOGETHER} requests in one run", *shares, ""])
        if name == "din":
            export_tiled(network, model, inputs[0], folder / "tiled.onnx")
            tiled = Graph(folder / "tiled.onnx")
            for one in inputs:
                np.testing.assert_allclose(tiled.run(tile(one))[SCORES].T, graph.run(one)[SCORES], atol=1e-5)
            tiled_times = [microseconds(partial(tiled.run, tile(one))) for one in inputs]
            rows.append(["din+mars, tiled", *tiled_times])
            rows.append(
                ["tiled ÷ ours", *(f"{slow / fast:.1f}×" for slow, fast in zip(tiled_times, times, strict=True))]
            )
    print_table(["µs a run", *map(size_name, sizes)], rows)
