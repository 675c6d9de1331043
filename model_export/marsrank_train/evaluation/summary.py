"""Quality by history tier, beside a trending list."""

from collections.abc import Sequence

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.ranker.routes import TIER_STARTS, TIERS, Route
from marsrank.ranker.trend import HALF_LIVES_DAYS
from marsrank.versions.card import SampledQuality, TierMetrics
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.evaluation.calibration import fit_calibrator
from marsrank_train.evaluation.metrics import Scored, auc, gauc, log_loss
from marsrank_train.evaluation.predictions import scored_rows

TRENDING_RATE = HALF_LIVES_DAYS.index(14.0)


def on_route(route: Route, history_length: Ints, dense_from: int) -> Flags:
    if route == "cold":
        return history_length < 1
    return (history_length > 0) & (history_length < dense_from if route == "sparse" else history_length >= dense_from)


def tier_of(history_length: Ints) -> Ints:
    return np.searchsorted(TIER_STARTS, history_length, side="right") - 1


def trending_list(dataset: Dataset, batches: Sequence[Batch]) -> Scored:
    """Ranks by each item's count at a half-life of 14 days."""
    counts = [batch.inputs["item_trend"][:, -batch.real.shape[1] :, TRENDING_RATE] for batch in batches]
    rows = scored_rows(dataset, batches, [np.log1p(count) for count in counts])
    return rows.with_score(fit_calibrator(rows)(rows.score))


def metrics_by_tier(model: Scored, popularity: Scored) -> list[TierMetrics]:
    tier = tier_of(model.history_length)
    chosen = {"warm": tier > 0} | {name: tier == number for number, name in enumerate(TIERS)}
    return [
        TierMetrics(
            tier=name,
            positives=int(model.label[rows].sum()),
            model=_quality(model.where(rows)),
            popularity=_quality(popularity.where(rows)),
        )
        for name, rows in chosen.items()
        if rows.any()
    ]


def _quality(rows: Scored) -> SampledQuality:
    return SampledQuality(gauc=gauc(rows), auc=auc(rows), log_loss=log_loss(rows))
