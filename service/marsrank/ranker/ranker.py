"""The ranker: from queries to scores and lists. It is synchronous, does no I/O, and works on many queries at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.ranker.batch import Batch, pack
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.declared import Overrides, missing_features, overrides_of
from marsrank.ranker.explanation import explain
from marsrank.ranker.history import History
from marsrank.ranker.model import Model, Scores, Users
from marsrank.ranker.query import Query
from marsrank.ranker.result import Result
from marsrank.ranker.routes import ROUTES, Route, route_for

# The most events and candidates in one run of a model, padding included. Larger runs gain no more.
BATCH_ROWS = 4096
# Beyond this many padded candidates, a query is cheaper in a run of its own.
MOST_PADDING = 100
# Items whose features and vectors are worked out in one step.
ITEMS_A_STEP = 512


class Ranker:
    def __init__(self, model: Model, catalog: Catalog) -> None:
        self.model, self.catalog = model, catalog
        self.runs = 0  # of the model, for monitoring
        self._ready = 0  # the model has seen the catalogue's rows below this one
        vocabulary = model.vocabulary
        self._declares = bool(vocabulary.user.features or vocabulary.context.features or model.item_features.expected)
        catalog.items.watchers.append(self._items_changed)

    def answer(self, queries: Sequence[Query]) -> list[Result]:
        """Takes any mix of kinds, routes and sizes. Each query gets what it would get alone."""
        self._take_new_items()
        results: list[Any] = [None] * len(queries)
        for route, places in self._batches(queries):
            batch = self.pack([queries[place] for place in places])
            users = self.model.encode(route, batch)
            for place, result in zip(places, self._score(batch, users), strict=True):
                if result.query.explain:
                    result.explanation = explain(self.model, self.pack, result)
                results[place] = result
            self.runs += 1
        return results

    def score_rows(self, queries: Sequence[Query], rows: Ints) -> Floats:
        """Scores catalogue rows in place of the queries' items: [B, N] for each query its own, or [N] for all."""
        self._take_new_items()
        rows = np.broadcast_to(rows, (len(queries), rows.shape[-1]))
        scores = np.empty(rows.shape, np.float32)
        for route, places in self._batches(queries, rows.shape[1]):
            users = self.model.encode(route, self.pack([queries[place] for place in places]))
            scores[places] = self.model.score(users, np.ascontiguousarray(rows[places], np.int32)).values
        return scores

    def route(self, history: History) -> Route:
        return route_for(len(history.items), self.model.dense_from)

    def pack(self, queries: Sequence[Query]) -> Batch:
        return pack(queries, self.model.vocabulary, self.catalog.items.rows)

    def warm_up(self) -> Iterator[None]:
        """Reads the catalogue and tries each route, in short steps between which the caller may do other work."""
        while self._ready < len(self.catalog.items.ids):
            self._take_some_items()
            yield
        items, now_ms = self.catalog.items.ids[1:21], self.model.trained_until_ms
        for route, length in zip(ROUTES, (0, 2, 20), strict=True):
            self._take_new_items()
            history = History.of((now_ms - 1 - back, items[back % len(items)], "") for back in range(length))
            name = f"the {route} graph of {self.model.version}"
            try:
                batch = self.pack([Query(None, items, now_ms, history=history)])
                [result] = self._score(batch, self.model.encode(route, batch))
            except Exception as error:  # ONNX Runtime's errors share no other base class
                raise MarsrankError(f"{name} does not run: {error}") from error
            if result.scores.shape != (len(items),) or not np.isfinite(result.scores).all():
                raise MarsrankError(f"{name} gives scores that are not numbers")
            yield

    def close(self) -> None:
        """Stops following the catalogue, which would otherwise keep the model alive."""
        self.catalog.items.watchers.remove(self._items_changed)

    def _score(self, batch: Batch, users: Users) -> list[Result]:
        overrides = overrides_of(batch.queries, batch.item_rows, self.model.item_features)
        scores = self.model.score(users, batch.item_rows, overrides)
        results = self._results(batch, users, scores, batch.item_rows, overrides)
        for result in results:
            if result.query.kind == "rank":
                best = np.argsort(-result.scores, kind="stable")[: result.query.top_k]
                result.items, result.scores = list(map(result.items.__getitem__, best.tolist())), result.scores[best]
        return results

    def _results(
        self, batch: Batch, users: Users, scores: Scores, rows: Ints, overrides: Overrides | None
    ) -> list[Result]:
        model, missing = self.model, None
        if self._declares:
            declared = model.vocabulary.user.features, model.vocabulary.context.features
            missing = missing_features(batch.queries, *declared, model.item_features, rows, overrides)
        columns: Any = (repeat(None) if column is None else column for column in (users.rates, users.mixing, missing))
        results = []
        for user, (query, values, events, idle_days, rates, mixing, lacking) in enumerate(
            zip(
                batch.queries,
                scores.values,
                batch.event_counts.tolist(),
                users.ages_days[:, 0].tolist(),
                *columns,
                strict=False,
            )
        ):
            items = query.items
            values = values[: len(items)]
            results.append(
                Result(
                    query,
                    users.route,
                    items,
                    values,
                    items,
                    values,
                    events,
                    idle_days if events else 0.0,
                    rates,
                    mixing,
                    lacking,
                    scores.inputs,
                    user,
                )
            )
        known = model.known(batch.rows)
        if np.count_nonzero(known) < len(known):
            _note_unknown(results, batch, np.flatnonzero(~known))
        return results

    def _batches(self, queries: Sequence[Query], width: int = 0) -> Iterator[tuple[Route, list[int]]]:
        """The places of queries that can share a run: those of one route and of like size."""
        by_route: dict[Route, list[int]] = defaultdict(list)
        for place, query in enumerate(queries):
            by_route[self.route(query.history)].append(place)
        widths = [width or len(query.items) for query in queries]
        for route, places in by_route.items():
            places.sort(key=widths.__getitem__, reverse=True)
            start = 0
            while start < len(places):
                widest = widths[places[start]]
                stop = min(len(places), start + max(1, BATCH_ROWS // (widest + self.model.vocabulary.model_events)))
                while widest - widths[places[stop - 1]] > MOST_PADDING:
                    stop -= 1
                yield route, places[start:stop]
                start = stop

    def _take_new_items(self) -> None:
        while self._ready < len(self.catalog.items.ids):
            self._take_some_items()

    def _take_some_items(self) -> None:
        stop = min(self._ready + ITEMS_A_STEP, len(self.catalog.items.ids))
        self._refresh(np.arange(self._ready, stop))
        self._ready = stop

    def _items_changed(self, rows: Ints) -> None:
        rows = rows[rows < self._ready]
        for start in range(0, len(rows), ITEMS_A_STEP):
            self._refresh(rows[start : start + ITEMS_A_STEP])

    def _refresh(self, rows: Ints) -> None:
        self.model.item_features.refresh(rows)
        self.model.refresh(rows)


def _note_unknown(results: list[Result], batch: Batch, places: Ints) -> None:
    parts = batch.ends.ravel().searchsorted(places, side="right")
    for place, part in zip(places.tolist(), parts.tolist(), strict=True):
        result = results[part // 2]
        if part % 2:
            result.unknown_candidates.append(batch.ids[place])
        else:
            result.unknown_events.insert(0, batch.ids[place])
