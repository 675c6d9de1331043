"""An epoch's batches, with the noise that prepares a model for what serving will show it."""

from collections.abc import Iterator

import numpy as np

from marsrank.contract.arrays import Ints
from marsrank.contract.features import Encoded, forget
from marsrank.contract.featuriser import UNKNOWN, Featuriser
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch, Dataset, Horizon

# Examples are sorted by length within pools of this many batches, so that little of a batch is padding.
POOL_BATCHES = 32
FEATURE_DROPOUT = 0.03
# This share of uniform negatives pose as items with no events. Real ones only ever appear as somebody's choice, and
# without the pretenders any id that nobody has heard of would rank high.
UNHEARD_OF_SHARE = 0.05


def plan_epoch(
    dataset: Dataset, examples: Ints, batch_size: int, recency: float, random: np.random.Generator
) -> Iterator[Ints]:
    """`examples` come oldest first. The newest is drawn e^recency times as often as the oldest."""
    places = (np.arange(len(examples)) + random.random()) / len(examples)
    if recency:
        places = np.log1p(places * np.expm1(recency)) / recency
    shuffled = examples.take((places * len(examples)).astype(np.int32), mode="clip")
    del places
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
    ids = batch.inputs["item_ids"]
    ids[random.random(ids.shape) < config.id_dropout] = UNKNOWN
    if not dataset.labelled:
        first = batch.history_mask.shape[1] + 1
        user, negative = np.nonzero(
            random.random((len(examples), config.negatives // 2)) < config.x.get("unheard", UNHEARD_OF_SHARE)
        )
        ids[user, first + negative] = UNKNOWN
        batch.inputs["item_trend"][user, first + negative] = 0
        batch.inputs["item_keys"][user, first + negative] = -1
    _drop_features(batch, dataset.featuriser, random)
    return batch


def _drop_features(batch: Batch, featuriser: Featuriser, random: np.random.Generator) -> None:
    """Trains each feature's "missing" value, and the unknown action."""
    for name, scope in (("item", featuriser.item), ("user", featuriser.user), ("context", featuriser.context)):
        parts = [batch.inputs.get(f"{name}_{part}", np.zeros((0, 0, 1))) for part in ("tokens", "numbers")]
        encoded = Encoded(*(part.reshape(-1, part.shape[-1]) for part in parts))
        for place in scope.places:
            forget(encoded, place, random.random(max(map(len, encoded))) < FEATURE_DROPOUT)
    if (actions := batch.inputs.get("actions")) is not None:
        actions[random.random(actions.shape) < FEATURE_DROPOUT] = UNKNOWN
