"""Signals of declared vectors: how like the history's items a candidate is."""

from collections.abc import Callable

from marsrank.arrays import Floats
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.model.signals.inputs import Offer, Past


class VectorSignals:
    def __init__(self, group: FeatureGroup, features: Callable[[], Encoded]) -> None:
        self._group, self._features = group, features

    def fill(self, past: Past, offer: Offer, raw: Floats) -> None:
        raise NotImplementedError
