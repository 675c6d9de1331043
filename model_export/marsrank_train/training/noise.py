"""Changes to a training batch that prepare a model for what serving will show it."""

import numpy as np

from marsrank.ranker.features import Encoded, forget
from marsrank.ranker.featuriser import UNKNOWN, Featuriser
from marsrank.ranker.trend import HALF_LIVES_DAYS, RATES
from marsrank_train.data.dataset import Batch

FEATURE_DROPOUT = 0.03
NEW_SHARE = 0.03
UNHEARD_OF_SHARE = 0.05
FORTNIGHT = HALF_LIVES_DAYS.index(14.0)


def drop_ids(batch: Batch, share: float, random: np.random.Generator) -> None:
    ids = batch.inputs["item_ids"]
    ids[random.random(ids.shape) < share] = UNKNOWN


def pose_as_new(batch: Batch, random: np.random.Generator) -> None:
    """Some candidates, of either label, look as if their last fortnight's events were their only ones, and more recent.

    So a new item that catches on ranks well, even if the log holds no such item to learn from.
    """
    user, candidate = np.nonzero(random.random(batch.real.shape) < NEW_SHARE)
    where = user, batch.history_mask.shape[1] + candidate
    trend, fastest = batch.inputs["item_trend"][where], random.integers(FORTNIGHT + 1, size=len(user))
    trend[:, :RATES] = np.where(np.arange(RATES) >= fastest[:, None], trend[:, FORTNIGHT, None], trend[:, :RATES])
    trend[:, RATES] = random.random(len(user)) * np.take(HALF_LIVES_DAYS, fastest)
    batch.inputs["item_trend"][where], batch.inputs["item_ids"][where] = trend, UNKNOWN


def pose_as_unheard_of(batch: Batch, uniform_negatives: int, random: np.random.Generator) -> None:
    """Some uniform negatives look like items with no events.

    Real ones only ever appear as somebody's choice, so any id that nobody has heard of would otherwise rank high.
    """
    user, negative = np.nonzero(random.random((len(batch.examples), uniform_negatives)) < UNHEARD_OF_SHARE)
    where = user, batch.history_mask.shape[1] + 1 + negative
    for name, value in (("item_ids", UNKNOWN), ("item_trend", 0), ("item_keys", -1)):
        batch.inputs[name][where] = value


def drop_features(batch: Batch, featuriser: Featuriser, random: np.random.Generator) -> None:
    """Trains each feature's "missing" value, and the unknown action."""
    for name, scope in (("item", featuriser.item), ("user", featuriser.user), ("context", featuriser.context)):
        parts = [batch.inputs.get(f"{name}_{part}", np.zeros((0, 0, 1))) for part in ("tokens", "numbers")]
        encoded = Encoded(*(part.reshape(-1, part.shape[-1]) for part in parts))
        for place in scope.places:
            forget(encoded, place, random.random(max(map(len, encoded))) < FEATURE_DROPOUT)
    if (actions := batch.inputs.get("actions")) is not None:
        actions[random.random(actions.shape) < FEATURE_DROPOUT] = UNKNOWN
