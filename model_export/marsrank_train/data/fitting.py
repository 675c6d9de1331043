"""Fits the featuriser and the models' fixed inputs to a log."""

from collections import Counter
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.events import DAY_MS
from marsrank.ranker.features import CATEGORY, Feature, FeatureGroup, Kind, attribute_column, split_categories
from marsrank.ranker.featuriser import Featuriser
from marsrank.ranker.trend import HALF_LIVES_DAYS
from marsrank_train.config import TrainConfig
from marsrank_train.data.past_trend import PastTrend
from marsrank_train.data.timeline import Rows, Timeline

MOST_CATEGORIES_AN_ITEM = 8
MOST_VALUES = 50_000
MOST_ACTIONS = 64
QUANTILES = 33


def fit_featuriser(timeline: Timeline, rows: Rows, trend: PastTrend, config: TrainConfig) -> Featuriser:
    resolution_ms = _resolution_ms(trend.times_ms, rows.time_ms)
    recent = np.linspace(len(trend.times_ms) * 0.8, len(trend.times_ms), 200).astype(np.int64)
    visible = np.array(HALF_LIVES_DAYS) * DAY_MS >= resolution_ms
    return Featuriser(
        model_events=min(config.model_events, config.stored_events),
        resolution_ms=resolution_ms,
        traffic=(np.median(trend.totals(recent), axis=0) * visible).tolist(),
        actions=_actions(timeline, config),
        item=FeatureGroup(
            features=[*_category(timeline), *_declared(config.features.item, rows, timeline.item_attributes)]
        ),
        user=FeatureGroup(features=_declared(config.features.user, rows, [])),
        context=FeatureGroup(features=_declared(config.features.context, rows, [])),
    )


def _resolution_ms(*times_ms: Ints) -> int:
    step = int(np.gcd.reduce([np.gcd.reduce(times - times_ms[0][0]) for times in times_ms] + [DAY_MS]))
    # Whole local days are 23 or 25 hours apart where the clocks change.
    if step < DAY_MS and all(_within_an_hour_of_whole_days(times[:: len(times) // 100_000 + 1]) for times in times_ms):
        return DAY_MS if step >= 1_800_000 else step
    return step


def _within_an_hour_of_whole_days(times_ms: Ints) -> bool:
    return bool(((times_ms - times_ms[0] + 3_600_000) % DAY_MS <= 7_200_000).all())


def _actions(timeline: Timeline, config: TrainConfig) -> list[str]:
    if config.actions:
        return list(dict.fromkeys(config.actions))
    common = np.argsort(-np.bincount(timeline.action), kind="stable")[:MOST_ACTIONS]
    return [timeline.action_names[index] for index in common] if len(common) > 1 else []


def _category(timeline: Timeline) -> list[Feature]:
    counts: Counter[str] = Counter()
    slots = 1
    for attributes, items in zip(timeline.item_attributes, np.bincount(timeline.attributes_of_item), strict=False):
        categories = split_categories(attributes.get(CATEGORY) or "")
        counts.update(dict.fromkeys(categories, int(items)))
        slots = max(slots, len(categories))
    values = _most_common(counts)
    return [Feature(name=CATEGORY, kind="categorical", values=values, slots=min(slots, MOST_CATEGORIES_AN_ITEM))]


def _most_common(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda value: (-counts[value], value))[:MOST_VALUES]


def _declared(kinds: dict[str, Kind], rows: Rows, attributes: list[dict[str, Any]]) -> list[Feature]:
    features = []
    for name, kind in kinds.items():
        listed = attribute_column(name, kind, attributes)
        if kind == "numeric":
            numbers: Floats = np.append(rows.features[name], np.array(listed, float))
            numbers = numbers[np.isfinite(numbers)]
            quantiles = np.unique(np.quantile(numbers, np.linspace(0, 1, QUANTILES))) if len(numbers) else numbers
            feature = Feature(name=name, kind=kind, quantiles=quantiles.tolist())
        else:
            counts = Counter(value for value in [*rows.features[name], *listed] if value is not None)
            feature = Feature(name=name, kind=kind, values=_most_common(counts))
        if not (feature.values or feature.quantiles):
            raise MarsrankError(f"the feature {name!r} is declared, but no training row has a value for it")
        features.append(feature)
    return features
