"""DNN: the mean of the history."""

from torch import Tensor

from marsrank_train.models.backbone import Backbone
from marsrank_train.models.layers import Interest, Sequence, masked_mean


class Dnn(Backbone):
    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        return Interest(masked_mean(history.vectors, history.mask), candidates, history.vectors)
