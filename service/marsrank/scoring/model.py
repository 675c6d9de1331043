"""A loaded model version: from a query and a history to a graph's inputs, and from those to scores."""

from dataclasses import dataclass
from itertools import compress, repeat
from pathlib import Path
from typing import Any

import numpy as np

from marsrank.contract.arrays import Ints
from marsrank.contract.bundle import Bundle, graph_path, read_bundle
from marsrank.contract.errors import MarsrankError
from marsrank.contract.features import CATEGORY, Encoded, Scope, number_or_none
from marsrank.contract.featuriser import UNKNOWN, Inputs, select
from marsrank.contract.graph import SCORES, Graph
from marsrank.contract.routes import ROUTES, Route, route_for
from marsrank.scoring.item_table import ItemTable
from marsrank.scoring.messages import BadRequestError
from marsrank.scoring.query import Query, Record
from marsrank.store.catalog import Catalog
from marsrank.store.history import History


@dataclass(frozen=True)
class Graphs:
    """A verified version. Opening one touches no shared state, so it can be done on a thread."""

    bundle: Bundle
    by_route: dict[Route, Graph]

    @classmethod
    def open(cls, folder: Path) -> "Graphs":
        return cls(read_bundle(folder), {route: Graph(graph_path(folder, route)) for route in ROUTES})


@dataclass(slots=True)
class Prepared:
    route: Route
    inputs: Inputs
    events: int  # how many of the history's events the model reads
    unknown_items: list[str]
    unknown_candidates: int
    missing_features: list[str] | None


class Model:
    def __init__(self, graphs: Graphs, catalog: Catalog, rows: Ints, dense_from: int | None = None) -> None:
        self.version, self.card = graphs.bundle.version, graphs.bundle.card
        self.graphs, self.dense_from = graphs.by_route, dense_from or self.card.dense_from
        self.items = ItemTable(graphs.bundle, catalog, rows)
        self._catalog, self._featuriser = catalog, self.card.featuriser
        featuriser = self._featuriser
        self._declares = len(featuriser.item.features + featuriser.user.features + featuriser.context.features) > 1
        self._warm_up(graphs.bundle.items.ids[:20])

    @classmethod
    def standalone(cls, folder: Path) -> "Model":
        """With no store behind it: the trend is that of the training log."""
        graphs, catalog = Graphs.open(folder), Catalog()
        return cls(graphs, catalog, catalog.add(graphs.bundle.items.ids))

    def prepare(self, query: Query, history: History, route: Route | None = None) -> Prepared:
        featuriser = self._featuriser
        newest = slice(None, -featuriser.model_events - 1, -1)
        past = history.items[newest]
        names = past + query.items
        rows = np.fromiter(map(self._catalog.rows.get, names, repeat(0)), np.int32, len(names))
        ids = self.items.index.take(rows, mode="clip")
        unknown_items: list[str] = []
        unknown_candidates = 0
        if np.count_nonzero(ids) < len(names):
            unknown = (ids == UNKNOWN).tolist()
            unknown_items = list(dict.fromkeys(compress(names, unknown)))
            unknown_candidates = sum(unknown[len(past) :])
            if np.count_nonzero(rows) < len(names):
                _tell_apart(names, rows)

        items = self.items.features(rows)
        user = context = missing = None
        if self._declares or query.item_features:
            user, context, missing = self._declared(query, Encoded(*(part[len(past) :] for part in items)))
        actions = None
        if featuriser.actions:
            known_actions = map(featuriser.action_index.get, history.actions[newest], repeat(UNKNOWN))
            actions = np.fromiter(known_actions, np.int32, len(past))
        inputs = featuriser.inputs(
            t_now_ms=query.t_now_ms,
            times_ms=history.times_ms[newest],
            actions=actions,
            keys=rows,
            ids=ids,
            items=items,
            trend=self.items.trend(rows),
            user=user,
            context=context,
        )
        route = route or route_for(len(history), self.dense_from)
        return Prepared(route, inputs, len(past), unknown_items, unknown_candidates, missing)

    def run(
        self, prepared: Prepared, candidates: Ints | None = None, events: Ints | None = None, explain: bool = False
    ) -> dict[str, Any]:
        """Scores all the candidates; or those at some positions, from all the events or from some."""
        inputs = prepared.inputs
        if candidates is not None:
            events = np.arange(prepared.events) if events is None else events
            inputs = select(inputs, events, np.concatenate([events, prepared.events + candidates]))
        return self.graphs[prepared.route].run(inputs, explain)

    def _declared(self, query: Query, candidates: Encoded) -> tuple[Encoded, Encoded, list[str] | None]:
        featuriser = self._featuriser
        if query.item_features:
            featuriser.item.overlay(candidates, _columns(featuriser.item, query.item_features, "items[{}].features"))
        user = _columns(featuriser.user, [query.user_features or {}], "user_features")
        context = _columns(featuriser.context, [query.context or {}], "context")
        missing = [name for name, column in (user | context).items() if column == [None]]
        for feature, where, absent in featuriser.item.places:
            if feature.kind == "numeric":
                lacking = not candidates.numbers[:, where.start + 1].all()
            else:
                lacking = feature.name != CATEGORY and bool((candidates.tokens[:, where.start] == absent).any())
            if lacking:
                missing.append(feature.name)
        named = missing if self._declares else None
        return featuriser.user.encode(user, 1), featuriser.context.encode(context, 1), named

    def _warm_up(self, items: list[str]) -> None:
        now_ms = self.card.trained_until_ms
        for route in ROUTES:
            history = History.of([] if route == "cold" else [(now_ms - 1, item, "") for item in items])
            try:
                scores = self.run(self.prepare(Query(None, items, now_ms), history, route))[SCORES]
            except Exception as error:  # ONNX Runtime's errors share no other base class
                raise MarsrankError(f"the {route} graph of {self.version} does not run: {error}") from None
            if scores.shape != (len(items),) or not np.isfinite(scores).all():
                raise MarsrankError(f"the {route} graph of {self.version} gives scores that are not numbers")


def _tell_apart(names: list[str], rows: Ints) -> None:
    """Items that the catalogue never heard of share row 0. Negative keys keep them distinct, and clip back to it."""
    keys: dict[str, int] = {}
    for position in np.flatnonzero(rows == 0).tolist():
        rows[position] = keys.setdefault(names[position], -1 - len(keys))


def _columns(scope: Scope, records: list[Record], field: str) -> dict[str, list[Any]]:
    """Undeclared names are passed over, so that callers can send a feature before the version that reads it serves."""
    columns = {feature.name: [record.get(feature.name) for record in records] for feature in scope.features}
    for feature in scope.features:
        if feature.kind == "numeric":
            for index, value in enumerate(columns[feature.name]):
                if value is not None and number_or_none(value) is None:
                    raise BadRequestError(f"{field.format(index)}.{feature.name}", f"{value!r} is not a number")
    return columns
