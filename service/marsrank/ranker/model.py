"""A loaded model version: from queries and histories to scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from marsrank.arrays import Ints
from marsrank.errors import MarsrankError
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.history import History
from marsrank.ranker.item_table import ItemTable
from marsrank.ranker.preparing import Prepared, ScoreInput, prepare
from marsrank.ranker.query import Query
from marsrank.ranker.routes import ROUTES, Route, route_for
from marsrank.versions.bundle import Bundle, graph_path, read_bundle
from marsrank.versions.graph import SCORES, Graph

Outputs = dict[str, Any]  # a graph's, for one user


@dataclass(frozen=True)
class Graphs:
    """A verified version. Opening one touches no shared state, so it can be done on a thread."""

    bundle: Bundle
    by_route: dict[Route, Graph]

    @classmethod
    def open(cls, folder: Path) -> "Graphs":
        return cls(read_bundle(folder), {route: Graph(graph_path(folder, route)) for route in ROUTES})


class Model:
    def __init__(self, graphs: Graphs, catalog: Catalog, rows: Ints, dense_from: int | None = None) -> None:
        self.version, self.card = graphs.bundle.version, graphs.bundle.card
        self.graphs, self.dense_from = graphs.by_route, dense_from or self.card.dense_from
        self.items = ItemTable(graphs.bundle, catalog, rows)
        self._warm_up(graphs.bundle.items.ids[:20])

    @classmethod
    def standalone(cls, folder: Path) -> "Model":
        """With no store behind it: the trend is that of the training log."""
        graphs, catalog = Graphs.open(folder), Catalog()
        return cls(graphs, catalog, catalog.add(graphs.bundle.items.ids))

    def route_of(self, history: History) -> Route:
        return route_for(len(history), self.dense_from)

    def prepare(self, route: Route, cases: Sequence[ScoreInput]) -> list[Prepared]:
        return prepare(self.card.featuriser, self.items, route, cases)

    def run(self, prepared: list[Prepared]) -> list[Outputs]:
        """Scores all that was prepared together, in one run of its graph."""
        outputs = self.graphs[prepared[0].route].run(prepared[0].batch)
        scores = outputs.pop(SCORES)
        split = [{SCORES: scores[one.user, : one.candidates]} for one in prepared]
        for name, values in outputs.items():
            for own, row in zip(split, values, strict=True):
                own[name] = row
        return split

    def run_one(self, prepared: Prepared, candidates: Ints, explain: bool = False) -> Outputs:
        """Scores the candidates at these positions."""
        outputs = self.graphs[prepared.route].run(prepared.inputs(candidates), explain)
        return {name: values[0] for name, values in outputs.items()}

    def _warm_up(self, items: list[str]) -> None:
        now_ms = self.card.trained_until_ms
        for route in ROUTES:
            history = History.of([] if route == "cold" else [(now_ms - 1, item, "") for item in items])
            try:
                [outputs] = self.run(self.prepare(route, [ScoreInput(Query(None, items, now_ms), history)]))
            except Exception as error:  # ONNX Runtime's errors share no other base class
                raise MarsrankError(f"the {route} graph of {self.version} does not run: {error}") from None
            if outputs[SCORES].shape != (len(items),) or not np.isfinite(outputs[SCORES]).all():
                raise MarsrankError(f"the {route} graph of {self.version} gives scores that are not numbers")
