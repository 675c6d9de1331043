"""Model formats 2 and 3. A graph runs for each item, one for each request, and a small head for each candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS
from marsrank.ranker.kernels import AHEAD, LINE, kernel, prefetch, summing_kernel
from marsrank.ranker.model.batch import Batch, Vocabulary
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import Encoded
from marsrank.ranker.model.featuriser import Featuriser, feature_inputs
from marsrank.ranker.model.item_features import ItemFeatures
from marsrank.ranker.model.model import Attention, Inputs, RunnableGraph, Scores, UserStates, joined
from marsrank.ranker.model.neighbours import Index, ItemIndex
from marsrank.ranker.model.signals.inputs import Past
from marsrank.ranker.model.signals.live import Signals
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import ROUTES, Route

# A head scores at most PART candidates in one run. One that attends costs events times candidates, so it takes about
# PAIRS_A_PART such pairs, and at least LEAST_PART candidates.
PART, LEAST_PART, PAIRS_A_PART = 8192, 512, 25_600
RECENT_RATE = HALF_LIVES_DAYS.index(14.0)
# A replay takes these as they were served: the catalogue cannot rewind, and the journal has no skips.
LIVE_INPUTS = ("signals", "user_signals", "states", "candidates")
BY_CANDIDATE = ("signals", "candidates")
BY_EVENT = ("event_ids", "ages_days", "mask", "actions", "states")


class Trained(NamedTuple):
    """A version's files, opened. In arrays of items, row 0 is an item that is not among the training log's."""

    version: str
    dense_from: int
    trained_until_ms: int
    architectures: Mapping[Route, str]
    featuriser: Featuriser
    item_graph: RunnableGraph
    user_graphs: Mapping[Route, RunnableGraph]
    heads: Mapping[Route, RunnableGraph]
    embeddings: Floats  # zero for an item that training never saw chosen
    known: Flags  # training saw it chosen or shown
    features: Encoded
    trend: Floats  # float32 [items, 2 or 3, RATES]: choices, skips and first choices at the end of the log
    age_ms: Ints  # since the first event, just after the end of the log; 0 for none
    item_index: Index | None
    indexed: Ints  # the row of each of the index's keys
    has_one_warm_model: bool


@dataclass(slots=True)
class EncodedUsers(UserStates):
    past: Past
    inputs: Inputs  # the user graph's inputs and outputs

    def of(self, some: slice) -> "EncodedUsers":
        past, inputs = (
            Past._make([array[some] for array in self.past]),
            {name: array[some] for name, array in self.inputs.items()},
        )
        read = inputs.get("interest"), inputs.get("lambda"), inputs.get("alpha")
        return EncodedUsers(self.route, past.rows, self.event_weights[some], past.ages_days, *read, past, inputs)


class GraphModel:
    def __init__(self, trained: Trained, catalog: Catalog, rows: Ints) -> None:
        """`rows` are the catalogue rows of the training log's items."""
        self.trained, self._catalog, featuriser = trained, catalog, trained.featuriser
        self.version, self.dense_from = trained.version, trained.dense_from
        self.trained_until_ms, self.architectures = trained.trained_until_ms, trained.architectures
        self.repeats, self.reads_skips = featuriser.repeats, featuriser.reads_skips
        self.has_one_warm_model = trained.has_one_warm_model
        self.vocabulary = Vocabulary(
            featuriser.read_events, featuriser.action_index, featuriser.user, featuriser.context
        )
        self.item_features = features = ItemFeatures(featuriser.item, trained.features, rows, catalog.items)
        self._trained_rows = trained_rows = self.item_features.trained_rows
        self._known = trained.known[trained_rows]
        age_ms = trained.age_ms[trained_rows]
        first_ms = (trained.trained_until_ms + 1 - age_ms) * (age_ms > 0)
        self._signals = Signals(featuriser, catalog, trained.trend, trained_rows, lambda: features.encoded, first_ms)
        recent = trained.trend[trained_rows, 0, RECENT_RATE]
        self.trained_shares: Floats | None = recent / max(recent.sum(), 1e-9)
        self.item_index = (
            None if trained.item_index is None else ItemIndex(trained.item_index, rows[trained.indexed - 1])
        )
        self._vectors = np.zeros((0, trained.embeddings.shape[1]), np.float32)
        self.item_vectors: Floats | None = self._vectors
        self._terms: dict[Route, Floats] = {}  # what each route's head reads of an item's own features

    def refresh(self, rows: Ints) -> None:
        outputs, size = self._run_items(rows, self.item_features.take(rows)), len(self._catalog.items.ids)
        self.item_vectors = self._vectors = with_room(self._vectors, size)
        self._vectors[rows] = outputs["vectors"]
        for route in reversed(ROUTES):
            if route == "sparse" and self.has_one_warm_model:
                self._terms[route] = self._terms["dense"]
            else:
                terms = outputs[f"{route}_terms"]
                self._terms[route] = with_room(self._terms.get(route, terms[:0]), size)
                self._terms[route][rows] = terms

    def known(self, rows: Ints) -> Flags:
        known: Flags = self._known.take(rows, mode="clip")
        return known

    def encode(self, route: Route, batch: Batch) -> EncodedUsers:
        featuriser, rows = self.trained.featuriser, batch.event_rows
        skipped_rows, skip_times_ms = self._skips(batch.queries)
        ages_days, user_signals = featuriser.read_history(batch.t_now_ms, rows, batch.times_ms, skip_times_ms)
        read = min(rows.shape[1], featuriser.model_events)
        events, mask = _vectors_and_mask(self._vectors, rows, read)
        inputs: Inputs = {"ages_days": ages_days, "actions": batch.actions}
        if read < rows.shape[1]:
            inputs = {name: array[:, :read] for name, array in inputs.items()}
        inputs.update(events=events, mask=mask, user_signals=user_signals)
        if batch.user or batch.context:
            inputs |= feature_inputs("user", batch.user) | feature_inputs("context", batch.context)
        inputs |= self.trained.user_graphs[route].run(inputs)
        if (link_weights := inputs.get("link_weights")) is None:
            link_weights = np.zeros((len(rows), 1, 2), np.float32)
        event_weights = np.zeros(rows.shape, np.float32)
        event_weights[:, :read] = link_weights[..., 0]
        past = Past(rows, ages_days, batch.actions, link_weights, skipped_rows, batch.t_now_ms)
        mars = inputs.get("lambda"), inputs.get("alpha")
        return EncodedUsers(route, rows, event_weights, ages_days, inputs.get("interest"), *mars, past, inputs)

    def score(self, users: EncodedUsers, rows: Ints, overrides: Overrides | None = None) -> Scores:
        """Takes a few users at a time, so that their candidates' signals stay in the processor's cache."""
        head = self.trained.heads[users.route]
        cells = users.event_rows.shape[1] if "candidates" in head.input_names else 1
        part = max(LEAST_PART, min(PART, PAIRS_A_PART // cells))
        at_once = max(1, part // max(rows.shape[1], 1))
        if at_once >= len(rows):
            inputs = self.head_inputs(users, rows, overrides)
            return Scores(_in_parts(head, inputs, part), partial(self._journalled, users, inputs))
        some = [slice(start, start + at_once) for start in range(0, len(rows), at_once)]
        return joined([self.score(users.of(own), rows[own], overrides and overrides.of(own)) for own in some])

    def attention(self, users: EncodedUsers, rows: Ints, overrides: Overrides | None = None) -> Attention:
        outputs = self.trained.user_graphs[users.route].run(users.inputs, explain=True)
        outputs |= self.trained.heads[users.route].run(self.head_inputs(users, rows, overrides), explain=True)
        shares = None
        if "attention" in outputs:
            shares = np.zeros((rows.shape[1], users.event_rows.shape[1]), np.float32)
            shares[:, : outputs["attention"].shape[-1]] = outputs["attention"][0]
        return Attention(None if users.rates is None else users.event_weights[0], shares)

    def replay(self, users: EncodedUsers, rows: Ints, served: Inputs) -> tuple[bool, Floats]:
        inputs = self.head_inputs(users, rows)
        own = self._journalled(users, inputs, 0, np.arange(rows.shape[1]))
        if {name: array.shape for name, array in own.items()} != {name: array.shape for name, array in served.items()}:
            return False, np.full(rows.shape[1], np.inf)
        same = all(np.array_equal(own[name], served[name]) for name in served if name not in LIVE_INPUTS)
        live = {name: served[name] for name in LIVE_INPUTS if name in served}
        inputs |= self.trained.user_graphs[users.route].run(inputs | live) | live
        return same, self.trained.heads[users.route].run(inputs)["scores"][0]

    def head_inputs(self, users: EncodedUsers, rows: Ints, overrides: Overrides | None = None) -> Inputs:
        """A candidate's live signals are followed by its match with the user's interest, and by its own terms."""
        terms, match = self._terms[users.route], self._signals.width
        attends = "candidates" in self.trained.heads[users.route].input_names
        interest = np.zeros((len(rows), 0), np.float32) if attends or users.interest is None else users.interest
        signals = self._signals.of(users.past, rows, match + 1 + terms.shape[1], overrides)
        _add_items(interest, self._vectors, terms, rows, signals, match)
        inputs = users.inputs | {"signals": signals}
        if attends:
            inputs["candidates"] = self._vectors.take(rows, 0, mode="clip")
        if overrides:
            where = overrides.users, overrides.places
            own = self._run_items(rows[where], overrides.features)
            signals[*where, match] = (own["vectors"][:, : interest.shape[1]] * interest[overrides.users]).sum(axis=1)
            signals[*where, match + 1 :] = own[f"{users.route}_terms"]
            if attends:
                inputs["candidates"][where] = own["vectors"]
        return inputs

    def _run_items(self, rows: Ints, features: Encoded) -> dict[str, Any]:
        embeddings = self.trained.embeddings[self._trained_rows.take(rows, mode="clip")]
        return self.trained.item_graph.run({"embeddings": embeddings} | feature_inputs("item", features))

    def _skips(self, queries: Sequence[Query]) -> tuple[Ints, Ints]:
        """The catalogue rows and the times of what each user skipped, newest first and padded with 0."""
        if not self.reads_skips:
            return np.zeros((len(queries), 1), np.int32), np.zeros((len(queries), 1), np.int64)
        skipped = [query.history.skipped for query in queries]
        shape = len(queries), max(map(len, filter(None, skipped)), default=1)
        rows, times_ms = np.zeros(shape, np.int32), np.zeros(shape, np.int64)
        for user, own in enumerate(skipped):
            if own:
                rows[user, : len(own)] = self._catalog.items.find(own.items)[::-1]
                times_ms[user, : len(own)] = own.times_ms[::-1]
        return rows, times_ms

    def _journalled(self, users: EncodedUsers, inputs: Inputs, user: int, places: Ints) -> Inputs:
        """What the request gave the graphs, with ids in place of the events' vectors, and what the catalogue gave."""
        events = slice(max(1, int(inputs["mask"][user].sum())))
        names = {*self.trained.user_graphs[users.route].input_names, *self.trained.heads[users.route].input_names}
        given = {name: inputs[name] for name in sorted(names - {"events", "user_terms"})}
        given["event_ids"] = self._trained_rows.take(users.event_rows, mode="clip")
        return {
            name: array[user : user + 1, places if name in BY_CANDIDATE else events if name in BY_EVENT else ...]
            for name, array in given.items()
        }


def _in_parts(head: RunnableGraph, inputs: Inputs, part: int) -> Floats:
    count = inputs["signals"].shape[1]
    if count <= part:
        scores: Floats = head.run(inputs)["scores"]
        return scores
    part = -(-count // -(-count // part))  # of equal size
    cut = [name for name in BY_CANDIDATE if name in inputs]
    parts = ({name: inputs[name][:, start : start + part] for name in cut} for start in range(0, count, part))
    return np.concatenate([head.run(inputs | own)["scores"] for own in parts], axis=1)


@kernel
def _vectors_and_mask(vectors: Floats, rows: Ints, read: int) -> tuple[Floats, Floats]:
    """Of each history's newest events: [B, read, D], and [B, read] with 0 for padding."""
    events, mask = np.empty((len(rows), read, vectors.shape[1]), np.float32), np.empty((len(rows), read), np.float32)
    for user in range(len(rows)):
        for back in range(read):
            mask[user, back], row = rows[user, back] != 0, max(rows[user, back], 0)
            for axis in range(vectors.shape[1]):
                events[user, back, axis] = vectors[row, axis]
    return events, mask


@summing_kernel
def _add_items(interest: Floats, vectors: Floats, terms: Floats, rows: Ints, signals: Floats, match: int) -> None:
    width, first_term = interest.shape[1], np.uint32(match + 1)
    for user in range(len(rows)):
        for place in range(rows.shape[1]):
            if place + AHEAD < rows.shape[1]:
                later = max(rows[user, place + AHEAD], 0)
                prefetch(terms, later * terms.shape[1])
                for axis in range(0, width + 1, LINE):
                    prefetch(vectors, later * width + axis)
            row, product = np.uint32(max(rows[user, place], 0)), np.float32(0)
            for axis in range(width):
                product += interest[user, axis] * vectors[row, axis]
            signals[user, place, np.uint32(match)] = product
            for term in range(np.uint32(terms.shape[1])):
                signals[user, place, first_term + term] = terms[row, term]
