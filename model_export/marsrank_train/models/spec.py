"""What a network is built from."""

from dataclasses import dataclass

import numpy as np

from marsrank.arrays import Floats
from marsrank.ranker.model.featuriser import Featuriser
from marsrank_train.config import TrainConfig

HIDDEN_WIDTH = 64
# What a network makes of the user's signals and of the request's declared features.
USER_WIDTH = 16


@dataclass(frozen=True)
class ModelSpec:
    config: TrainConfig
    featuriser: Featuriser
    item_count: int
    ages_days: Floats  # a sample of the ages in training histories

    @property
    def width(self) -> int:
        return 2 * self.config.embedding_width

    def age_quantiles(self, levels: Floats) -> Floats:
        return np.quantile(self.ages_days.astype(np.float64), levels)
