"""How alike items are by their declared vectors. With several vectors an item, it is the mean of their cosines."""

from collections.abc import Sequence

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.model.declared import check_values
from marsrank.ranker.model.item_features import ItemFeatures
from marsrank.ranker.model.neighbours import matches
from marsrank.ranker.requests.query import Record

TASTE_EVENTS = 20  # the newest


class Alike:
    def __init__(self, features: ItemFeatures) -> None:
        self._features, self.declared = features, features.group.vectors
        self._roots = np.sqrt(features.group.vector_weights)

    def check(self, records: Sequence[Record]) -> None:
        """Raises BadRequestError for a vector that came with an item and does not fit the model."""
        for feature in self.declared:
            check_values(feature, [record.get(feature.key) for record in records], "items[{}].features")

    def vectors(self, rows: Ints, own: Sequence[Record] | None = None) -> Floats:
        """float32, such that the product of two is their likeness. Values in `own` replace the stored ones."""
        encoded = self._features.take(rows)
        if own:
            self._features.group.overlay(encoded, {f.key: [one.get(f.key) for one in own] for f in self.declared})
        vectors: Floats = encoded.numbers * self._roots
        return vectors

    def taste(self, events: Ints) -> Floats | None:
        """Of a history's rows, newest first. None if none of them has a vector."""
        vectors = self.vectors(events[:TASTE_EVENTS])
        taste: Floats = (vectors / np.sqrt(np.arange(1, len(vectors) + 1, dtype=np.float32))[:, None]).sum(axis=0)
        return taste if taste.any() else None

    def to(self, vector: Floats, rows: Ints) -> Floats:
        """The likeness of some int32 rows."""
        return matches(self._features.encoded.numbers, rows, vector * self._roots)

    def to_all(self, vector: Floats, size: int) -> Floats:
        """Of each of the first rows, roughly, and times a factor. It reads a quarter of the bytes."""
        return self._features.compact.matches(vector * self._roots, size)
