"""Turns examples into batches, through the featuriser that serving uses."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS, LATEST_MS
from marsrank.ranker.features import Encoded, FeatureGroup
from marsrank.ranker.featuriser import UNKNOWN, Featuriser, Inputs
from marsrank_train.config import TrainConfig
from marsrank_train.data.candidates import Candidates, NegativeSampler, shown_candidates
from marsrank_train.data.examples import find_examples
from marsrank_train.data.fitting import fit_featuriser
from marsrank_train.data.past_trend import PastTrend
from marsrank_train.data.timeline import Timeline

# Ten uniform and ten popular. Metrics and calibrators all use this mix.
EVALUATION_NEGATIVES = 20
EVALUATION_BATCH = 256


@dataclass(frozen=True)
class Batch:
    examples: Ints  # [B]
    inputs: Inputs
    history_mask: Flags  # [B, L]
    labels: Floats  # [B, N]
    real: Flags  # [B, N]


@dataclass(frozen=True)
class Horizon:
    """What a fit may know: rows before `until_ms`, and the ids of the items in them."""

    until_ms: int
    item_index: Ints


class Dataset:
    def __init__(
        self,
        timeline: Timeline,
        config: TrainConfig,
        featuriser: Featuriser | None = None,
        as_trained: Encoded | None = None,
    ) -> None:
        """A saved version brings its featuriser, and the features that the log's items had in its training."""
        self.timeline, self.labelled = timeline, timeline.impressions is not None
        self.examples = find_examples(timeline, config)
        self.trend = PastTrend(timeline.events, len(timeline.item_ids))
        self.featuriser = featuriser or fit_featuriser(timeline, self.examples.rows, self.trend, config)
        self._sampler = None if self.labelled else NegativeSampler(self.examples, self.trend)
        scope = self.featuriser.item
        base = as_trained or scope.encode({}, len(timeline.item_ids))
        self.items = scope.with_attributes(base, timeline.item_attributes, timeline.attributes_of_item)
        known_actions = [self.featuriser.action_index.get(name, UNKNOWN) for name in timeline.action_names]
        self._action_index = np.array(known_actions, np.int32)

    def horizon(self, until_ms: int = LATEST_MS) -> Horizon:
        known = self.trend.first_rank < self.trend.rank(np.array(until_ms))
        if self.labelled:
            known[self.examples.rows.item[self.examples.rows.time_ms < until_ms]] = True
        return Horizon(until_ms, np.where(known, np.arange(1, len(known) + 1), UNKNOWN).astype(np.int32))

    def candidates(self, examples: Ints, negatives: int, until_ms: int, random: np.random.Generator) -> Candidates:
        if self._sampler:
            return self._sampler.draw(examples, negatives, until_ms, random)
        assert self.timeline.impressions and self.examples.shown is not None
        return shown_candidates(self.timeline.impressions, self.examples.row[examples], self.examples.shown[examples])

    def batch(
        self,
        examples: Ints,
        candidates: Candidates,
        item_index: Ints,
        *,
        with_history: bool = True,
        days_after_last_event: Floats | None = None,
    ) -> Batch:
        featuriser, events, rows = self.featuriser, self.timeline.events, self.examples.rows
        t_now_ms = self.examples.time_ms(examples)[:, None]
        rank = self.trend.rank(t_now_ms[:, 0])

        lengths = self.examples.history_length[examples]
        back = np.arange(np.clip(lengths.max(), 1, featuriser.model_events if with_history else 1))
        mask = back < lengths[:, None]
        history = np.maximum(self.examples.history_end[examples][:, None] - 1 - back * mask, 0)
        times_ms = events.time_ms[history]
        if days_after_last_event is not None:
            t_now_ms = times_ms[:, :1] + (days_after_last_event[:, None] * DAY_MS).astype(np.int64)

        keys = np.concatenate([events.item[history], rows.item[candidates.rows]], axis=1)
        items = Encoded(self.items.tokens[keys], self.items.numbers[keys])
        if rows.features:
            self._overlay_row_values(items, candidates.rows)
        mixing = featuriser.mixing(self.trend.totals(rank), self.trend.newest_ms(rank))
        inputs = featuriser.inputs(
            t_now_ms=t_now_ms,
            times_ms=times_ms,
            actions=self._action_index[self.timeline.action[history]] if featuriser.actions else None,
            keys=keys,
            ids=item_index[keys],
            items=items,
            trend=self.trend.states(keys, rank) @ mixing,
            user=self._request_values(featuriser.user, examples),
            context=self._request_values(featuriser.context, examples),
        )
        return Batch(examples, inputs, mask, candidates.labels, candidates.real)

    def evaluation_batches(self, examples: Ints, item_index: Ints) -> Iterator[Batch]:
        """The same negatives for every model and seed, so that comparisons are paired."""
        random = np.random.default_rng(0)
        ordered = examples[np.argsort(self.examples.history_length[examples], kind="stable")]
        for start in range(0, len(ordered), EVALUATION_BATCH):
            part = ordered[start : start + EVALUATION_BATCH]
            yield self.batch(part, self.candidates(part, EVALUATION_NEGATIVES, LATEST_MS, random), item_index)

    def _values(self, scope: FeatureGroup, rows: Ints) -> dict[str, Floats]:
        given = self.examples.rows.features
        return {feature.name: given[feature.name][rows] for feature in scope.features if feature.name in given}

    def _overlay_row_values(self, items: Encoded, rows: Ints) -> None:
        users, count = rows.shape
        flat = Encoded(*(part[:, -count:].reshape(rows.size, part.shape[-1]).copy() for part in items))
        self.featuriser.item.overlay(flat, self._values(self.featuriser.item, rows.ravel()))
        for part, values in zip(items, flat, strict=True):
            part[:, -count:] = values.reshape(users, count, part.shape[-1])

    def _request_values(self, scope: FeatureGroup, examples: Ints) -> Encoded | None:
        if not scope.features:
            return None
        encoded = scope.encode(self._values(scope, self.examples.row[examples]), len(examples))
        return Encoded(encoded.tokens[:, None], encoded.numbers[:, None])
