"""A version's declared item features, encoded for every row of the live catalogue."""

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.ranker.catalog.items import ItemTable, with_room
from marsrank.ranker.model.features import Encoded, FeatureGroup, forget
from marsrank.ranker.model.neighbours import CompactVectors
from marsrank.ranker.spelling import CATEGORY


class ItemFeatures:
    """An item has the values that it had in training, except where the catalogue gives or removes one."""

    def __init__(self, group: FeatureGroup, trained: Encoded, rows: Ints, items: ItemTable) -> None:
        """Row 0 of `trained` is an item that training never saw, and `rows` are the catalogue rows of the others."""
        self.group, self._trained, self._items = group, trained, items
        # By catalogue row. The last entry is 0, so that `take(rows, mode="clip")` serves rows that are added later.
        self.trained_rows = np.zeros(len(items.ids) + 1, np.int32)
        self.trained_rows[rows] = np.arange(1, len(rows) + 1)
        self.encoded = Encoded(*(np.zeros((0, part.shape[1]), part.dtype) for part in trained))
        # An item may well have no category. Any other feature that it lacks is reported.
        self.expected = [place for place in group.places if place.feature.key != CATEGORY]
        self.missing: Flags = np.zeros((0, len(self.expected)), bool)
        self.compact = CompactVectors(group.number_slots)  # stays empty if no feature is a vector

    def refresh(self, rows: Ints) -> None:
        encoded = Encoded(*(part[self.trained_rows.take(rows, mode="clip")] for part in self._trained))
        for place in self.group.places:
            if column := self._items.columns.get(name := place.feature.key):
                forget(encoded, place, self._items.removed(name, rows))
                codes, code_of_row = np.unique(column.codes_of(rows), return_inverse=True)
                encoded = self.group.with_columns(encoded, {name: column.values(codes)}, len(codes), code_of_row)
        size = len(self._items.ids)
        self.encoded = Encoded(*(with_room(part, size) for part in self.encoded))
        self.missing = with_room(self.missing, size)
        self.encoded.tokens[rows], self.encoded.numbers[rows] = encoded
        self.missing[rows] = self.missing_in(encoded)
        if self.group.vectors:
            self.compact.update(self.encoded.numbers, rows)

    def take(self, rows: Ints) -> Encoded:
        """A copy. Negative rows read as row 0."""
        tokens, numbers = self.encoded
        return Encoded(tokens.take(rows, 0, mode="clip"), numbers.take(rows, 0, mode="clip"))

    def missing_in(self, encoded: Encoded) -> Flags:
        """[rows, expected features]"""
        missing = np.empty((len(encoded.tokens), len(self.expected)), bool)
        for number, (feature, columns, absent) in enumerate(self.expected):
            if feature.number_slots:
                missing[:, number] = encoded.numbers[:, columns.stop - 1] == 0
            else:
                missing[:, number] = encoded.tokens[:, columns.start] == absent
        return missing
