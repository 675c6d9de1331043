"""Fits the featuriser to a log."""

from itertools import chain

import numpy as np

from marsrank.arrays import Floats
from marsrank.evaluation.timeline import Timeline, TimelineRows
from marsrank.events import DAY_MS, time_resolution_ms
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS
from marsrank.ranker.model.features import Feature, FeatureGroup, Kind, attribute_column
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import default_signals
from marsrank.ranker.spelling import CATEGORY
from marsrank_train.config import TrainConfig

MOST_ACTIONS = 64
SAMPLED_EVENTS = 1_000_000
# With fewer labelled rows than these, scores could not be trusted as click rates, and the model ranks choices.
LEAST_LABELLED_ROWS, LEAST_OF_EACH_LABEL = 1000, 50
LEAST_LABELLED_SHARE = 0.9  # of the events to predict


def fit_featuriser(timeline: Timeline, config: TrainConfig) -> Featuriser:
    """All but the traffic and the typical age, which are measured through it."""
    tables = tables_of(timeline)
    times_of_day_ms = np.unique(np.concatenate([np.unique(rows.time_ms % DAY_MS) for rows in tables]))[:100_000]
    span_ms = timeline.newest_ms - min(int(rows.time_ms.min()) for rows in tables)
    actions, predicts_clicks = _actions(timeline, config), _predicts_clicks(timeline, config)
    model_events = min(config.model_events, config.stored_events)
    return Featuriser(
        model_events=model_events,
        read_events=config.stored_events if timeline.repeats or predicts_clicks else model_events,
        resolution_ms=time_resolution_ms(times_of_day_ms.tolist(), span_ms),
        traffic=[],
        signals=default_signals(predicts_clicks, "vector" in config.features.item.values(), timeline.repeats),
        actions=actions,
        wanted_actions=_wanted_actions(timeline),
        action_worth=_action_worth(timeline, actions),
        new_item_events=_usual_events(timeline),
        item=_group({CATEGORY: "categorical", **config.features.item}, tables, timeline),
        user=_group(config.features.user, tables),
        context=_group(config.features.context, tables),
        repeats=timeline.repeats,
        reads_skips=predicts_clicks,
    )


def tables_of(timeline: Timeline) -> list[TimelineRows]:
    """The events, and the labelled rows if there are any."""
    return [timeline.events, *([timeline.impressions.rows] if timeline.impressions else [])]


def with_traffic(featuriser: Featuriser, totals: Floats) -> Featuriser:
    """`totals` are the trend's at some recent moments: [moments, RATES]."""
    totals = totals * (np.array(HALF_LIVES_DAYS) * DAY_MS >= featuriser.resolution_ms)
    traffic = {"traffic": np.median(totals, axis=0).tolist(), "least_traffic": totals.min(axis=0).tolist()}
    return featuriser.model_copy(update=traffic)


def _predicts_clicks(timeline: Timeline, config: TrainConfig) -> bool:
    """A head for clicks knows only the items that were shown, and guesses wildly for the others. So by default it is
    for a log of impressions alone. Beside other events, labels only calibrate the ranking of choices."""
    if config.objective == "choices" or not timeline.impressions or not has_enough_labels(timeline):
        return False
    clicks, choices = np.count_nonzero(timeline.impressions.label), np.count_nonzero(timeline.targets)
    return config.objective == "clicks" or bool(clicks >= LEAST_LABELLED_SHARE * choices)


def has_enough_labels(timeline: Timeline) -> bool:
    if not timeline.impressions:
        return False
    rows, clicks = len(timeline.impressions.label), np.count_nonzero(timeline.impressions.label)
    return bool(rows >= LEAST_LABELLED_ROWS and min(clicks, rows - clicks) >= LEAST_OF_EACH_LABEL)


def _actions(timeline: Timeline, config: TrainConfig) -> list[str]:
    if config.actions:
        return list(dict.fromkeys(config.actions))
    common = np.argsort(-np.bincount(timeline.action), kind="stable")[:MOST_ACTIONS]
    return [timeline.action_names[index] for index in common] if len(common) > 1 else []


def _wanted_actions(timeline: Timeline) -> list[str]:
    wanted = [] if timeline.targets.all() else np.unique(timeline.action[timeline.targets]).tolist()
    return [timeline.action_names[action] for action in wanted]


def _usual_events(timeline: Timeline) -> float:
    """The median over the items that a team describes. Those that nobody chose are among them, and lower it."""
    counts = np.bincount(timeline.events.item, minlength=len(timeline.item_ids))
    described = counts[np.array([bool(one) for one in timeline.item_attributes])[timeline.attributes_of_item]]
    return max(1.0, float(np.median(described))) if len(described) else 1.0


def _action_worth(timeline: Timeline, actions: list[str]) -> list[float]:
    """For each action, the share of its events whose user's next event on that item was one to predict."""
    if not actions:
        return [0.0]
    events, some = timeline.events, slice(SAMPLED_EVENTS)
    pairs = events.user[some].astype(np.int64) * len(timeline.item_ids) + events.item[some]
    order = np.argsort(pairs, kind="stable")
    chosen_next = np.append((np.diff(pairs[order]) == 0) & timeline.targets[order[1:]], False)
    action, names = timeline.action[order], timeline.action_names
    shares = np.bincount(action, chosen_next, len(names)) / (np.bincount(action, minlength=len(names)) + 1)
    worth = dict(zip(names, shares.tolist(), strict=True))
    return [0.0, *(worth.get(name, 0.0) for name in actions)]


def _group(kinds: dict[str, Kind], tables: list[TimelineRows], items: Timeline | None = None) -> FeatureGroup:
    features = []
    for name, kind in kinds.items():
        columns = [rows.features[name] for rows in tables[::-1] if name in rows.features]
        if items:
            listed = attribute_column(name, kind, items.item_attributes)
            columns.append(np.fromiter(listed, object, len(listed))[items.attributes_of_item])
        values = np.concatenate(columns).astype(float) if kind == "numeric" else chain.from_iterable(columns)
        features.append(Feature.fit(name, kind, values))
    return FeatureGroup(features=features)
