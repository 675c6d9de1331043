"""Model format 1, of the first release: one graph for each route, which reads the history and the candidates together.

Nothing trains this format any more. It is kept apart, so that old folders go on giving the scores that they gave.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.trend import RATES, decay
from marsrank.ranker.model.batch import Batch, Vocabulary
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.model.featuriser import feature_inputs
from marsrank.ranker.model.item_features import ItemFeatures
from marsrank.ranker.model.model import Attention, Inputs, RunnableGraph, Scores, UserStates
from marsrank.ranker.model.neighbours import ItemIndex
from marsrank.ranker.routes import Route

MASK = "history_mask"
HISTORY_INPUTS = ("ages_days", "actions", MASK)
# These come from the live catalogue, which cannot rewind, so a replay takes them as they were served.
LIVE_INPUTS = ("item_trend", "item_tokens", "item_numbers")
# Until the store has counted this share of the training log's events, the log's own trend is added to the live one.
WARM_STORE_SHARE = 0.5
# With fewer recent events than this, a recent share leans on the all-time share.
PRIOR_EVENTS = 20.0
# The most candidates of one user in a run, and the most items of all users. Memory grows with events times candidates.
PART, RUN_ROWS = 512, 4096
RECENT_RATE = 3  # the half-life of 14 days


class Format1Featuriser(BaseModel):
    model_events: int
    resolution_ms: int
    traffic: list[float]  # the log's decayed totals; 0 for rates too fast for its resolution
    actions: list[str]
    item: FeatureGroup
    user: FeatureGroup
    context: FeatureGroup


class Format1RouteCard(BaseModel):
    model: str


class Format1Card(BaseModel):
    """The part of model.json that scoring needs."""

    events: int
    trained_until_ms: int
    dense_from: int
    routes: dict[Route, Format1RouteCard]
    featuriser: Format1Featuriser


class TrainedItems(NamedTuple):
    """The training log's items. Row 0 is an item that is not among them."""

    embeddings: Ints  # 0 if training never saw it chosen or shown
    features: Encoded
    trend: Floats  # RATES counts at the end of the log, the first event's time, and 1 if it has any event
    totals: Floats  # [RATES], of all items


@dataclass(slots=True)
class PaddedUsers(UserStates):
    inputs: Inputs
    event_counts: Ints


class Format1Model:
    repeats = reads_skips = False
    item_vectors: Floats | None = None
    item_index: ItemIndex | None = None

    def __init__(
        self,
        version: str,
        card: Format1Card,
        trained: TrainedItems,
        graphs: Mapping[Route, RunnableGraph],
        catalog: Catalog,
        rows: Ints,
    ) -> None:
        """`rows` are the catalogue rows of the training log's items."""
        self.version, self.dense_from, self.trained_until_ms = version, card.dense_from, card.trained_until_ms
        self.has_one_warm_model = False
        self.architectures: Mapping[Route, str] = {route: one.model for route, one in card.routes.items()}
        featuriser = card.featuriser
        action_index = {action: index for index, action in enumerate(featuriser.actions, start=1)}
        self.vocabulary = Vocabulary(featuriser.model_events, action_index, featuriser.user, featuriser.context)
        self.item_features = ItemFeatures(featuriser.item, trained.features, rows, catalog.items)
        self.graphs, self._resolution_ms = graphs, featuriser.resolution_ms
        self._embeddings = trained.embeddings[self.item_features.trained_rows]
        self._trend = _TrendInputs(card, trained, self.item_features.trained_rows, catalog)
        recent = trained.trend[self.item_features.trained_rows, RECENT_RATE]
        self.trained_shares: Floats | None = recent / max(trained.totals[RECENT_RATE], 1e-9)
        self._recency = 1 / np.arange(1, featuriser.model_events + 1, dtype=np.float32)

    def refresh(self, rows: Ints) -> None:
        """The graphs keep nothing for an item."""

    def known(self, rows: Ints) -> Flags:
        known: Flags = self._embeddings.take(rows, mode="clip") != 0
        return known

    def encode(self, route: Route, batch: Batch) -> PaddedUsers:
        # Ages are whole steps of the log's resolution, and at least one: training only sees events before a label.
        steps = np.maximum((batch.t_now_ms[:, None] - batch.times_ms) // self._resolution_ms, 1)
        ages_days = steps.astype(np.float32) * np.float32(self._resolution_ms / DAY_MS)
        mask = (batch.event_rows != 0).astype(np.float32)
        inputs: Inputs = {"ages_days": ages_days, MASK: mask}
        if self.vocabulary.action_index:
            inputs["actions"] = batch.actions
        for name, encoded in (("user", batch.user), ("context", batch.context)):
            if encoded:
                inputs |= feature_inputs(name, Encoded(encoded.tokens[:, None], encoded.numbers[:, None]))
        weights = mask * self._recency[: mask.shape[1]]
        return PaddedUsers(route, batch.event_rows, weights, ages_days, None, None, None, inputs, batch.event_counts)

    def score(self, users: PaddedUsers, rows: Ints, overrides: Overrides | None = None) -> Scores:
        inputs, at_once = (
            self.inputs(users, rows, overrides),
            max(1, RUN_ROWS // (rows.shape[1] + users.event_rows.shape[1])),
        )
        some = (slice(start, start + at_once) for start in range(0, len(rows), at_once))
        runs = [self._run(users.route, {name: array[own] for name, array in inputs.items()}) for own in some]
        outputs = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
        if "lambda" in outputs:
            users.rates, users.mixing = outputs["lambda"][:, 0], outputs["alpha"][:, 0]
        return Scores(outputs["scores"], partial(_journalled, inputs, users.event_counts))

    def attention(self, users: PaddedUsers, rows: Ints, overrides: Overrides | None = None) -> Attention:
        outputs = self.graphs[users.route].run(self.inputs(users, rows, overrides), explain=True)
        weights, shares = outputs.get("time_weights"), outputs.get("attention")
        shape = rows.shape[1], users.event_rows.shape[1]
        return Attention(
            None if weights is None else weights[0, :, 0], None if shares is None else np.broadcast_to(shares[0], shape)
        )

    def replay(self, users: PaddedUsers, rows: Ints, served: Inputs) -> tuple[bool, Floats]:
        inputs = self.inputs(users, rows)
        live = {name: served[name] for name in LIVE_INPUTS if name in served}
        if served.keys() - inputs.keys() or any(live[name].shape != inputs[name].shape for name in live):
            return False, np.full(rows.shape[1], np.inf)
        inputs |= live
        same = all(np.array_equal(array, inputs[name]) for name, array in served.items())
        return same, self.graphs[users.route].run(inputs)["scores"][0]

    def inputs(self, users: PaddedUsers, rows: Ints, overrides: Overrides | None = None) -> Inputs:
        """Each input of items holds the history's first, and then the candidates'."""
        keys = np.concatenate((users.event_rows, rows), axis=1)
        features = self.item_features.take(keys)
        if overrides:
            for part, own in zip(features, overrides.features, strict=True):
                part[overrides.users, overrides.places + users.event_rows.shape[1]] = own
        items = {
            "item_keys": keys,
            "item_ids": self._embeddings.take(keys, mode="clip"),
            "item_trend": self._trend.take(keys),
        }
        return users.inputs | items | feature_inputs("item", features)

    def _run(self, route: Route, inputs: Inputs) -> dict[str, Any]:
        graph, count = self.graphs[route], inputs["item_ids"].shape[1] - inputs[MASK].shape[1]
        if count <= PART:
            return graph.run(inputs)
        parts = (np.arange(start, min(start + PART, count)) for start in range(0, count, PART))
        runs = [graph.run(_cut(inputs, slice(None), None, part)) for part in parts]
        return runs[0] | {"scores": np.concatenate([run["scores"] for run in runs], axis=1)}


class _TrendInputs:
    """Each item's share of the traffic at each rate, and its age in days. Shares are multiplied by the training log's
    totals, so they read like counts and stay in range when traffic grows or the log is old."""

    def __init__(self, card: Format1Card, trained: TrainedItems, trained_rows: Ints, catalog: Catalog) -> None:
        self._card, self._trained, self._trained_rows, self._catalog = card, trained, trained_rows, catalog
        self._mixed_for: tuple[int, int] | None = None

    def take(self, rows: Ints) -> Floats:
        live = self._catalog.trend
        if self._mixed_for != (id(live), live.revision):
            self._remix()
        inputs = np.empty((*rows.shape, RATES + 1), np.float32)
        shares = live.counts.take(rows, 0, mode="clip") @ self._live_mixing
        first_ms: Any = live.first_ms.take(rows, mode="clip")
        if not self._is_warm:
            trained = self._trained.trend[self._trained_rows.take(rows, mode="clip")]
            shares += trained[..., :RATES] @ self._trained_mixing
            first_ms = np.where(trained[..., -1] > 0, trained[..., RATES], first_ms)
        inputs[..., :RATES] = shares
        inputs[..., RATES] = np.where(first_ms, (self._newest_ms - first_ms) / DAY_MS, 0)
        return inputs

    def _remix(self) -> None:
        live, card = self._catalog.trend, self._card
        self._is_warm = bool(live.totals[-1] >= card.events * WARM_STORE_SHARE)
        self._newest_ms = live.newest_ms if self._is_warm else max(live.newest_ms, card.trained_until_ms)
        live_left = decay(self._newest_ms - live.reference_ms) if live.newest_ms else np.zeros(RATES)
        trained_left = np.zeros(RATES) if self._is_warm else decay(self._newest_ms - card.trained_until_ms)
        totals = live.totals * live_left + self._trained.totals * trained_left
        gain = np.array(card.featuriser.traffic) / (totals + PRIOR_EVENTS)
        mixing = np.diag(gain)
        mixing[-1] += gain * PRIOR_EVENTS / max(totals[-1], 1.0)
        self._live_mixing, self._trained_mixing = mixing * live_left[:, None], mixing * trained_left[:, None]
        self._mixed_for = id(live), live.revision


def _cut(inputs: Inputs, users: slice, events: int | None, candidates: Ints) -> Inputs:
    items = np.concatenate((np.arange(inputs[MASK].shape[1])[:events], inputs[MASK].shape[1] + candidates))
    return {
        name: array[users, slice(events) if name in HISTORY_INPUTS else items if name.startswith("item_") else slice(1)]
        for name, array in inputs.items()
    }


def _journalled(inputs: Inputs, event_counts: Ints, user: int, places: Ints) -> Inputs:
    own = _cut(inputs, slice(user, user + 1), max(1, int(event_counts[user])), places)
    del own["item_keys"]  # they only tell one batch's items apart
    return own
