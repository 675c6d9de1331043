"""Reads users' histories at any moments of a log, through the featuriser that serving uses."""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.timeline import Timeline, TimelineRows
from marsrank.events import DAY_MS, LATEST_MS
from marsrank.ranker.model.features import Encoded, FeatureGroup, is_missing
from marsrank.ranker.model.featuriser import feature_inputs
from marsrank.ranker.model.model import Inputs
from marsrank.ranker.routes import STORED_EVENTS
from marsrank_train.config import TrainConfig
from marsrank_train.data.fitting import fit_featuriser, has_enough_labels, tables_of

SAMPLED_HISTORIES = 4000


class Histories(NamedTuple):
    """Newest first and padded with 0. An item's row is its place in the timeline's ids, plus 1."""

    rows: Ints
    ages_days: Floats
    actions: Ints
    skipped_rows: Ints
    request: Inputs  # the user's signals and the declared features

    def inputs(self, model_events: int) -> Inputs:
        """A network's inputs, but for the events' vectors."""
        read = slice(None), slice(model_events)
        mask = (self.rows[read] != 0).astype(np.float32)
        return self.request | {"ages_days": self.ages_days[read], "mask": mask, "actions": self.actions[read]}


class Dataset:
    def __init__(self, timeline: Timeline, config: TrainConfig) -> None:
        self.timeline, self.featuriser, events = timeline, fit_featuriser(timeline, config), timeline.events
        self._action_index = np.array([self.featuriser.action_index.get(n, 0) for n in timeline.action_names], np.int32)
        self.item_features, self.has_enough_labels = self._item_features(), has_enough_labels(timeline)
        # When each item was first chosen, by row.
        self.first_ms = np.full(len(timeline.item_ids) + 1, LATEST_MS)
        np.minimum.at(self.first_ms[1:], events.item, events.time_ms)
        # The events to predict that have a history, oldest first.
        targets = np.flatnonzero(timeline.targets & (events.time_ms > events.time_ms[events.user_starts[events.user]]))
        self.targets = targets[np.argsort(events.time_ms[targets], kind="stable")].astype(np.int32)
        self.ages_days = np.ones(1, np.float32)
        if len(targets):
            some = np.random.default_rng(0).choice(self.targets, SAMPLED_HISTORIES)
            sample = self.histories(events, some).inputs(self.featuriser.model_events)
            self.ages_days = sample["ages_days"][sample["mask"] > 0]
        self.featuriser = self.featuriser.model_copy(update={"typical_age_days": float(np.median(self.ages_days))})

    def targets_between(self, start_ms: int, stop_ms: int) -> Ints:
        start, stop = self.timeline.events.time_ms[self.targets].searchsorted([start_ms, stop_ms])
        return self.targets[start:stop]

    def history_lengths(self, table: TimelineRows, places: Ints) -> Ints:
        counts = self.timeline.events.counts_before(table.user[places], table.time_ms[places])
        lengths: Ints = np.minimum(counts, self.featuriser.read_events)
        return lengths

    def histories(
        self,
        table: TimelineRows,
        places: Ints,
        *,
        with_skips: bool = False,
        days_after_last_event: Floats | None = None,
    ) -> Histories:
        """What a store held of the users of some rows, strictly before each row's time."""
        timeline, users, t_now_ms = self.timeline, table.user[places], table.time_ms[places]
        found = timeline.events.newest_before(users, t_now_ms, self.featuriser.read_events)
        rows, times_ms = _columns(timeline.events, found)
        actions = self._action_index[timeline.action[found]]
        skipped_rows, skip_times_ms = _columns(timeline.events, np.full((len(users), 1), -1))
        if with_skips and self.featuriser.reads_skips and timeline.skips is not None:
            skips = timeline.skips.newest_before(users, t_now_ms, STORED_EVENTS)
            skipped_rows, skip_times_ms = _columns(timeline.skips, skips)
        if days_after_last_event is not None:
            t_now_ms = times_ms[:, 0] + (days_after_last_event * DAY_MS).astype(np.int64)
        ages_days, signals = self.featuriser.read_history(t_now_ms, rows, times_ms, skip_times_ms)
        request: Inputs = {"user_signals": signals}
        for name, group in (("user", self.featuriser.user), ("context", self.featuriser.context)):
            request |= feature_inputs(name, group.encode(_values(group, table, places), len(places)))
        return Histories(rows, ages_days, actions, skipped_rows, request)

    def features_of(self, rows: Ints) -> Encoded:
        return Encoded(self.item_features.tokens[rows], self.item_features.numbers[rows])

    def features_in(self, table: TimelineRows, places: Ints) -> Encoded:
        """The items of some rows, with the values that those rows give."""
        features = self.features_of(table.item[places] + 1)
        self.featuriser.item.overlay(features, _values(self.featuriser.item, table, places))
        return features

    def _item_features(self) -> Encoded:
        """By row. An item has the values of the items file, and otherwise those of its newest row."""
        timeline, group = self.timeline, self.featuriser.item
        features = group.encode({}, len(timeline.item_ids) + 1)
        own = Encoded(features.tokens[1:], features.numbers[1:])
        for table in reversed(tables_of(timeline)):
            for name, column in _values(group, table, slice(None)).items():
                given = np.flatnonzero(~np.fromiter(map(is_missing, column.tolist()), bool, len(column)))
                given = given[np.argsort(table.time_ms[given], kind="stable")]
                newest = np.full(len(timeline.item_ids), None, object)
                newest[table.item[given]] = column[given]
                group.overlay(own, {name: newest})
        own.tokens[:], own.numbers[:] = group.with_attributes(
            own, timeline.item_attributes, timeline.attributes_of_item
        )
        return features


def _values(group: FeatureGroup, table: TimelineRows, places: Ints | slice) -> Inputs:
    return {one.name: table.features[one.name][places] for one in group.features if one.name in table.features}


def _columns(table: TimelineRows, places: Ints) -> tuple[Ints, Ints]:
    return (table.item[places] + 1) * (places >= 0), table.time_ms[places] * (places >= 0)
