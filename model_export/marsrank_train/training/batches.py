"""An epoch's batches."""

from collections.abc import Iterator

import numpy as np

from marsrank.arrays import Ints
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch, Dataset, Horizon
from marsrank_train.data.examples import CHUNK
from marsrank_train.training.noise import drop_features, drop_ids, pose_as_new, pose_as_unheard_of

# Examples are sorted by length within pools of this many batches, so that little of a batch is padding.
POOL_BATCHES = 32


def plan_epoch(
    dataset: Dataset, examples: Ints, batch_size: int, recency: float, random: np.random.Generator
) -> Iterator[Ints]:
    """`examples` come oldest first. The newest is drawn e^recency times as often as the oldest."""
    shuffled, offset = np.empty_like(examples), random.random()
    for start in range(0, len(examples), CHUNK):
        places = (np.arange(start, min(start + CHUNK, len(examples))) + offset) / len(examples)
        if recency:
            places = np.log1p(places * np.expm1(recency)) / recency
        shuffled[start : start + CHUNK] = examples.take((places * len(examples)).astype(np.int32), mode="clip")
    random.shuffle(shuffled)
    for start in range(0, len(shuffled), batch_size * POOL_BATCHES):
        pool = shuffled[start : start + batch_size * POOL_BATCHES]
        pool = pool[np.argsort(dataset.examples.history_length[pool], kind="stable")]
        for first in random.permutation(np.arange(0, len(pool), batch_size)):
            yield pool[first : first + batch_size]


def training_batch(
    dataset: Dataset,
    examples: Ints,
    horizon: Horizon,
    config: TrainConfig,
    with_history: bool,
    random: np.random.Generator,
) -> Batch:
    candidates = dataset.candidates(examples, config.negatives, horizon.until_ms, random)
    jitter = random.random(len(examples)) * config.jitter_days if config.t_now == "last_event" else None
    batch = dataset.batch(
        examples, candidates, horizon.item_index, with_history=with_history, days_after_last_event=jitter
    )
    drop_ids(batch, config.id_dropout, random)
    pose_as_new(batch, random)
    if not dataset.labelled:
        pose_as_unheard_of(batch, config.negatives // 2, random)
    drop_features(batch, dataset.featuriser, random)
    return batch
