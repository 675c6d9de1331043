"""The ranker: from queries to scores and lists. It is synchronous, does no I/O, and works on many queries at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.explanation import explain, explain_plain, explain_similar
from marsrank.ranker.ids import ids_at
from marsrank.ranker.lists.reasons import reasons
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.lists.shortlist import Shortlister
from marsrank.ranker.lists.similar import filler_places
from marsrank.ranker.model.batch import Batch, pack
from marsrank.ranker.model.declared import Overrides, missing_features, overrides_of
from marsrank.ranker.model.model import Model
from marsrank.ranker.requests.explanation_schema import Explanation
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import DEFAULT_TOP_K
from marsrank.ranker.requests.query import Query
from marsrank.ranker.result import Result, new_results, unknown_places
from marsrank.ranker.routes import ROUTES, Route, route_for

# The most users and the most candidates in one run of a model, padding included. Larger runs gain no more.
BATCH_USERS, BATCH_ROWS = 32, 40_000
# Beyond this many padded candidates, a query is cheaper in a run of its own.
MOST_PADDING = 100
USUAL_SHORTLIST, SHORTLISTED_FOR_EACH = 400, 15
# Items whose features and vectors are worked out in one step, and in one that no request waits for.
ITEMS_A_STEP, ITEMS_A_LONG_STEP = 512, 4096

Way = Callable[[Route, Batch], list[Result]]  # of answering a batch


class CoreRanker:
    def __init__(self, model: Model, catalog: Catalog) -> None:
        self.model, self.catalog = model, catalog
        self.runs = 0  # of the model, for monitoring
        self._ready = 0  # the model has seen the catalogue's rows below this one
        vocabulary = model.vocabulary
        self._declares = bool(vocabulary.user.features or vocabulary.context.features or model.item_features.expected)
        self._shortlister = Shortlister(catalog, model)
        catalog.items.watchers.append(self._items_changed)
        trained = np.flatnonzero(model.item_features.trained_rows)
        was_chosen = True if model.trained_shares is None else model.trained_shares[trained] > 0
        catalog.items.vouch_for(trained[was_chosen | ~model.known(trained)])

    def answer(self, queries: Sequence[Query]) -> list[Result]:
        """Takes any mix of kinds, routes and sizes. Each query gets what it would get alone."""
        results: list[Any] = [None] * len(queries)
        routes = self._routes(queries)
        for answer, route, places in self._batches(queries, routes):
            batch = self.pack([queries[place] for place in places])
            for place, result in zip(places, answer(route, batch), strict=True):
                result.route = routes[place]
                if result.query.explain:
                    result.explanation = self._explain(result)
                results[place] = result
        return results

    def score_rows(self, queries: Sequence[Query], rows: Ints) -> Floats:
        """Scores catalogue rows in place of the queries' items: [B, N] for each query its own, or [N] for all."""
        rows = np.broadcast_to(rows, (len(queries), rows.shape[-1]))
        scores = np.empty(rows.shape, np.float32)
        for _, route, places in self._batches(queries, self._routes(queries), rows.shape[1]):
            users = self.model.encode(route, self.pack([queries[place] for place in places]))
            scores[places] = self.model.score(users, np.ascontiguousarray(rows[places], np.int32)).values
        return scores

    def route(self, history: History) -> Route:
        return route_for(len(history.items), self.model.dense_from)

    def pack(self, queries: Sequence[Query]) -> Batch:
        self._take_new_items()
        return pack(queries, self.model.vocabulary, self.catalog.items.rows)

    def warm_up(self, is_alone: bool = False) -> Iterator[None]:
        """Reads the catalogue and tries each route, in short steps between which the caller may do other work."""
        while self._ready < len(self.catalog.items.ids):
            self._take_some_items(ITEMS_A_LONG_STEP if is_alone else ITEMS_A_STEP)
            yield
        items, now_ms = self.catalog.items.ids[1:21], self.model.trained_until_ms
        histories = [
            History.of((now_ms - 1 - back, item, "") for back, item in enumerate(items[:n])) for n in (0, 2, 20)
        ]
        for route, history in zip(ROUTES, histories, strict=True):
            self._try(route, Query(None, items, now_ms, history=history, kind="rank"))
            yield
        yield from self._shortlister.warm_up()
        for history in histories:
            self.answer([Query(None, [], now_ms, history=history, kind="recommend", top_k=DEFAULT_TOP_K)])
            yield

    def close(self) -> None:
        """Stops following the catalogue, which would otherwise keep the model alive."""
        self.catalog.items.watchers.remove(self._items_changed)
        self._shortlister.close()

    def _score(self, route: Route, batch: Batch) -> list[Result]:
        """Scores the candidates that were sent. For `rank`, the rules then make a list of them."""
        model, rows = self.model, batch.item_rows
        users, overrides = model.encode(route, batch), overrides_of(batch.queries, rows, model.item_features)
        scores = model.score(users, rows, overrides)
        self.runs += 1
        results = new_results(model, route, batch, users, scores)
        self._note_missing(results, batch, rows, overrides)
        if any(query.kind == "rank" for query in batch.queries):
            for result, read, own, values in zip(results, _read(batch), rows, scores.values, strict=True):
                if result.query.kind == "rank":
                    self._pick(result, self._rules(result.query, read), own, values)
        return results

    def _recommend(self, route: Route, batch: Batch) -> list[Result]:
        """Makes a shortlist from the whole catalogue, scores it, and keeps the best."""
        rules = self._rules_of(batch)
        users = self.model.encode(route, batch)
        rows = self._shortlister.shortlist(users, batch.queries, rules)
        scores = self.model.score(users, rows)
        self.runs += 1
        results = new_results(self.model, route, batch, users, scores)
        self._note_missing(results, batch, self._keep_best(results, rules, zip(rows, scores.values, strict=True)))
        return results

    def _similar(self, route: Route, batch: Batch) -> list[Result]:
        """No graph runs: these scores come from the links, the titles, the categories and the vectors."""
        rules, results = self._rules_of(batch), new_results(self.model, route, batch)
        self._keep_best(results, rules, map(self._shortlister.similar, batch.queries, rules))
        for result in results:
            result.filler = filler_places(result.model_scores, result.explored)
        return results

    def _plain(self, route: Route, batch: Batch) -> list[Result]:
        """No graph runs: a plain list takes the model's place."""
        lists, results = self._shortlister, new_results(self.model, route, batch)
        for result, rules, rows in zip(results, self._rules_of(batch), batch.item_rows, strict=True):
            query = result.query
            if query.plain == "caller":
                sent = query.items if query.kind == "rank" else []
                result.items, result.scored_items, result.model_scores = [], sent, np.zeros(len(sent), np.float32)
            elif query.kind == "rank":
                result.model_scores = lists.plain_lists.scores(query, rows := rows[: len(query.items)])
                self._pick(result, rules, rows, result.model_scores)
            else:
                self._keep_best([result], [rules], [lists.plain(query, rules)])
        return results

    def _keep_best(self, results: list[Result], rules: list[Rules], scored: Iterable[tuple[Ints, Floats]]) -> Ints:
        """Makes each result's list from scored rows of the catalogue. Returns the lists' rows, padded."""
        listed = np.zeros((len(results), max(result.query.top_k or DEFAULT_TOP_K for result in results)), np.int32)
        for result, own_rules, own_listed, (rows, scores) in zip(results, rules, listed, scored, strict=True):
            places = self._pick(result, own_rules, rows, scores)
            own_listed[: len(places)] = rows[places]
            result.scored_items, result.places, result.model_scores = result.items, places, scores[places]
        for user, places in unknown_places(self.model, listed):
            results[user].unknown_candidates += ids_at(results[user].items, places)
        return listed

    def _rules_of(self, batch: Batch) -> list[Rules]:
        return list(map(self._rules, batch.queries, _read(batch)))

    def _rules(self, query: Query, read: Ints) -> Rules:
        lists = self._shortlister
        return Rules(query, self.catalog, self.model.repeats, lists.explorer, lists.titles, lists.alike, read)

    def _pick(self, result: Result, rules: Rules, rows: Ints, scores: Floats) -> Ints:
        """Makes the result's list, and returns its items' places among the candidates."""
        query, (places, result.scores, result.explored) = result.query, rules.pick(rows, scores)
        listed = ids_at(query.items, places) if query.kind == "rank" else ids_at(self.catalog.items.ids, rows[places])
        result.items = listed
        if rules.request.fields:
            result.attributes = rules.attributes(rows, places)
        if rules.request.because:
            titles = self._shortlister.titles
            result.because = reasons(query, rules, listed, rows[places], result.explored, self.catalog, titles)
        result.is_rested = rules.rests and self.catalog.showings.newest_ms > 0
        result.warnings, result.unavailable = rules.warnings or None, rules.unavailable
        return places

    def _note_missing(
        self, results: list[Result], batch: Batch, rows: Ints, overrides: Overrides | None = None
    ) -> None:
        if self._declares:
            declared = self.model.vocabulary.user.features, self.model.vocabulary.context.features
            missing = missing_features(batch.queries, *declared, self.model.item_features, rows, overrides)
            for result, names in zip(results, missing, strict=True):
                result.missing_features = names

    def _explain(self, result: Result) -> Explanation:
        if result.query.plain:
            return explain_plain(result)
        if result.query.kind == "similar":
            return explain_similar(self.answer, result)
        return explain(self.model, self.pack, result)

    def _try(self, route: Route, query: Query) -> None:
        name = f"the {route} graph of {self.model.version}"
        try:
            [result] = self._score(route, self.pack([query]))
        except Exception as error:  # ONNX Runtime's errors share no other base class
            raise MarsrankError(f"{name} does not run: {error}") from error
        if result.model_scores.shape != (len(query.items),) or not np.isfinite(result.model_scores).all():
            raise MarsrankError(f"{name} gives scores that are not numbers")

    def _routes(self, queries: Sequence[Query]) -> list[Route]:
        return [route_for(len(query.history.items), self.model.dense_from) for query in queries]

    def _batches(
        self, queries: Sequence[Query], routes: list[Route], width: int = 0
    ) -> Iterator[tuple[Way, Route, list[int]]]:
        """The places of queries that can share a run: those answered in one way and by one model, and of like size."""
        alike: dict[tuple[str, Route], list[int]] = defaultdict(list)
        for place, (query, route) in enumerate(zip(queries, routes, strict=True)):
            kind: str = "plain" if query.plain else "score" if query.kind == "rank" else query.kind
            alike[kind, "dense" if route == "sparse" and self.model.has_one_warm_model else route].append(place)
        widths = [width] * len(queries) if width else list(map(candidates_of, queries))
        for (kind, route), places in alike.items():
            places.sort(key=widths.__getitem__, reverse=True)
            start = 0
            while start < len(places):
                widest = widths[places[start]]
                stop = min(len(places), start + max(1, min(BATCH_USERS, BATCH_ROWS // max(widest, 1))))
                while widest - widths[places[stop - 1]] > MOST_PADDING:
                    stop -= 1
                yield self._way(kind), route, places[start:stop]
                start = stop

    def _way(self, kind: str) -> Way:
        if kind == "score":
            return self._score
        return self._recommend if kind == "recommend" else self._similar if kind == "similar" else self._plain

    def _take_new_items(self) -> None:
        while self._ready < len(self.catalog.items.ids):
            self._take_some_items()

    def _take_some_items(self, count: int = ITEMS_A_STEP) -> None:
        stop = min(self._ready + count, len(self.catalog.items.ids))
        self._refresh(np.arange(self._ready, stop))
        self._ready = stop

    def _items_changed(self, rows: Ints) -> None:
        rows = rows[rows < self._ready]
        for start in range(0, len(rows), ITEMS_A_STEP):
            self._refresh(rows[start : start + ITEMS_A_STEP])

    def _refresh(self, rows: Ints) -> None:
        self.model.item_features.refresh(rows)
        self.model.refresh(rows)


def _read(batch: Batch) -> Ints:
    """Each user's events, with 0 for an item that the catalogue lacks."""
    rows: Ints = np.maximum(batch.event_rows, 0)
    return rows


def candidates_of(query: Query) -> int:
    """About how many items are scored for a query."""
    if query.kind in ("score", "rank"):
        return len(query.items)
    return max(USUAL_SHORTLIST, SHORTLISTED_FOR_EACH * (query.top_k or 0)) + len(query.items)
