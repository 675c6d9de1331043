"""Works out the signals that one version reads.

Serving calls this with the catalogue as it is. Training calls it with the catalogue as it was at each example's moment.
"""

from collections.abc import Callable

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import Encoded
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import Family
from marsrank.ranker.model.signals.content import ContentSignals
from marsrank.ranker.model.signals.inputs import Offer, Past
from marsrank.ranker.model.signals.life import LifeSignals
from marsrank.ranker.model.signals.links import LinkSignals
from marsrank.ranker.model.signals.repeats import RepeatSignals
from marsrank.ranker.model.signals.scaling import AS_IT_IS, compress
from marsrank.ranker.model.signals.trend import TrendSignals
from marsrank.ranker.model.signals.vectors import VectorSignals

_CANDIDATES_A_LOOP = 64


class Signals:
    def __init__(
        self,
        featuriser: Featuriser,
        catalog: Catalog,
        trained: Floats,
        trained_rows: Ints,
        features: Callable[[], Encoded],
        first_ms: Ints | None = None,
    ) -> None:
        """`trained` is the counts at the end of training, float32 [rows, any, RATES], with row 0 blank.
        By catalogue row, `features` gives the encoded features, and `first_ms` has the first event in training."""
        self._listed = listed = featuriser.candidate_signals
        self.width, self._scales = len(listed), listed.scales.copy()
        self._scales[listed.places(Family.OWN_TREND)] = AS_IT_IS
        trend, repeats = TrendSignals(featuriser, catalog, trained, trained_rows), RepeatSignals(featuriser)
        life = LifeSignals(featuriser, catalog, np.zeros(0, np.int64) if first_ms is None else first_ms)
        # Each gets float32 [B, N, any] that starts with its block of columns, which are zeros.
        families: dict[Family, Callable[[Past, Offer, Floats], None]] = {
            Family.TREND: trend.of_candidates,
            Family.LINKS: LinkSignals(featuriser, catalog).fill,
            Family.REPEATS: repeats.of_events,
            Family.CONTENT: ContentSignals(featuriser.item, lambda: features().tokens).fill,
            Family.VECTOR: VectorSignals(featuriser.item, features).fill,
            Family.OWN_TREND: trend.of_history,
            Family.LIFE: life.of_candidates,
            Family.OWN_LIFE: life.of_history,
            Family.NEWCOMERS: trend.of_first_choices,
            Family.SKIP_TREND: trend.of_skips,
            Family.SKIPPED: repeats.of_skips,
        }
        self._needed = [(families[block], start) for block, start in listed.block_starts.items()]
        self._repeated_scales: dict[int, Floats] = {}  # by the number of columns

    def of(self, past: Past, rows: Ints, width: int, overrides: Overrides | None = None) -> Floats:
        """float32 [B, N, width]. The signals come first, and the other columns are zeros for the caller to fill."""
        listed, offer = self._listed, Offer(rows, overrides)
        shape = *rows.shape, max(width, listed.raw_width)
        # The spare row lets a view start at any column and still be contiguous.
        flat = np.zeros((rows.size + 1) * shape[2], np.float32)
        for fill_block, start in self._needed:
            fill_block(past, offer, np.ndarray(shape, np.float32, flat, start * flat.itemsize))
        signals = np.ndarray(shape, np.float32, flat)
        if not listed.is_raw:
            raw, signals = signals, np.zeros((*rows.shape, width), np.float32)
            signals[..., : self.width] = raw[..., listed.raw_columns]
        if width not in self._repeated_scales:
            scales = np.pad(self._scales, (0, width - self.width), constant_values=AS_IT_IS)
            self._repeated_scales[width] = np.tile(scales, _CANDIDATES_A_LOOP)
        compress(signals.reshape(-1), self._repeated_scales[width])
        return signals
