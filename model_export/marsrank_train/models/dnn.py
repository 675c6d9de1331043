"""DNN: the mean of the history."""

from marsrank_train.models.backbone import Backbone


class Dnn(Backbone):
    pass
