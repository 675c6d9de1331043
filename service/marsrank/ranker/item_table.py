"""A model's view of the live catalogue: its inputs for every item, by catalogue row."""

from itertools import repeat

import numpy as np
import orjson

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.features import Encoded
from marsrank.ranker.trend import RATES, decay
from marsrank.versions.bundle import Bundle

# Until the store has counted this share of the training log's events, the log's own trend is added to the live one.
WARM_STORE_SHARE = 0.5


class ItemTable:
    """The last row of each array is blank, and stands for all catalogue rows beyond it."""

    def __init__(self, bundle: Bundle, catalog: Catalog, rows: Ints) -> None:
        """`rows` are the catalogue rows of the bundle's items."""
        self._bundle, self._catalog, self._featuriser = bundle, catalog, bundle.card.featuriser
        self._bundle_row = np.zeros(len(catalog.ids) + 1, np.int32)
        self._bundle_row[rows] = np.arange(1, len(rows) + 1)
        self.index = bundle.items.index[self._bundle_row]
        self._features = self._as_trained(slice(None))
        self.update(np.flatnonzero(catalog.attribute_codes[: len(catalog.ids)]))
        self._trained_totals = bundle.items.trend[:, :RATES].sum(axis=0)
        self._revision = -1
        self._mixing: Floats
        self._trained_mixing: Floats | None

    def update(self, rows: Ints) -> None:
        """Lays the attributes in the store over the features that these items had in training."""
        if not len(rows):
            return
        if rows.max() >= len(self._features.tokens) - 1:
            extra = ((0, len(self._catalog.ids) * 5 // 4 + 2 - len(self._features.tokens)), (0, 0))
            self._features = Encoded(*(np.pad(part, extra, mode="edge") for part in self._features))
        codes, code_of_row = np.unique(self._catalog.attribute_codes[rows], return_inverse=True)
        records = [orjson.loads(self._catalog.attribute_texts[code]) for code in codes.tolist()]
        trained = self._as_trained(np.minimum(rows, len(self._bundle_row) - 1))
        updated = self._featuriser.item.with_attributes(trained, records, code_of_row)
        self._features.tokens[rows], self._features.numbers[rows] = updated

    def rows(self, item_ids: list[str]) -> Ints:
        return np.fromiter(map(self._catalog.rows.get, item_ids, repeat(0)), np.int32, len(item_ids))

    def features(self, rows: Ints) -> Encoded:
        tokens, numbers = self._features
        return Encoded(tokens.take(rows, 0, mode="clip"), numbers.take(rows, 0, mode="clip"))

    def trend(self, rows: Ints) -> Floats:
        if self._revision != self._catalog.revision:
            self._remix()
        states = self._catalog.trend.take(rows, 0, mode="clip")
        if self._trained_mixing is None:
            return states @ self._mixing
        trained = self._bundle.items.trend[self._bundle_row.take(rows, mode="clip")]
        # An item that training knew keeps the age that it has there.
        states[trained[..., -1] > 0, RATES:] = 0
        inputs: Floats = states @ self._mixing + trained @ self._trained_mixing
        return inputs

    def _remix(self) -> None:
        catalog, card = self._catalog, self._bundle.card
        is_warm = catalog.totals[-1] >= card.events * WARM_STORE_SHARE
        newest_ms = catalog.newest_ms if is_warm else max(catalog.newest_ms, card.trained_until_ms)
        live_left = decay(newest_ms - catalog.reference_ms) if catalog.newest_ms else np.zeros(RATES)
        trained_left = np.zeros(RATES) if is_warm else decay(newest_ms - card.trained_until_ms)
        mixing = self._featuriser.mixing(catalog.totals * live_left + self._trained_totals * trained_left, newest_ms)
        self._mixing = mixing * np.append(live_left, (1, 1))[:, None]
        self._trained_mixing = None if is_warm else mixing * np.append(trained_left, (1, 1))[:, None]
        self._revision = catalog.revision

    def _as_trained(self, rows: Ints | slice) -> Encoded:
        return Encoded(*(part[self._bundle_row[rows]] for part in self._bundle.items.features))
