"""Measures what a network needs to know of a log before it is built."""

import numpy as np

from marsrank.arrays import Ints
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.models.blueprint import ModelSpec

SAMPLE = 4000


def draw_blueprint(dataset: Dataset, examples: Ints, config: TrainConfig) -> ModelSpec:
    warm = examples[dataset.examples.history_length[examples] > 0]
    sample = np.random.default_rng(0).choice(warm, SAMPLE)
    batches = list(dataset.evaluation_batches(sample, dataset.horizon().item_index))
    ceilings = [batch.inputs["item_trend"][:, -batch.real.shape[1] :].max(axis=(0, 1)) for batch in batches]
    labels = np.concatenate([batch.labels[batch.real] for batch in batches])
    return ModelSpec(
        config,
        dataset.featuriser,
        item_count=len(dataset.timeline.item_ids),
        ages_days=np.concatenate([batch.inputs["ages_days"][batch.history_mask] for batch in batches]),
        trend_ceiling=np.max(ceilings, axis=0),
        base_logit=float(np.log((labels.sum() + 1) / ((1 - labels).sum() + 1))),
        labelled=dataset.labelled,
    )
