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
from marsrank.ranker.model.signals.habits import HabitSignals
from marsrank.ranker.model.signals.inputs import Offer, Past
from marsrank.ranker.model.signals.life import LifeSignals
from marsrank.ranker.model.signals.links import LinkSignals
from marsrank.ranker.model.signals.repeats import RepeatSignals
from marsrank.ranker.model.signals.scaling import AS_IT_IS, write_listed
from marsrank.ranker.model.signals.trend import TrendSignals
from marsrank.ranker.model.signals.vectors import VectorSignals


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
        """`trained` is the trend and the skips at the end of training, float32 [rows, 2, RATES], with row 0 blank.
        By catalogue row, `features` gives the encoded features, and `first_ms` has the first event in training."""
        self._listed = listed = featuriser.candidate_signals
        self.width, self._scales = len(listed), listed.scales.copy()
        self._scales[listed.places(Family.OWN_TREND)] = AS_IT_IS
        trend, repeats = TrendSignals(featuriser, catalog, trained, trained_rows), RepeatSignals(featuriser)
        life = LifeSignals(featuriser, catalog, np.zeros(0, np.int64) if first_ms is None else first_ms)
        # Each writes its own columns of the raw values, which start as zeros: float32 [B, N, raw_width].
        families: dict[Family, Callable[[Past, Offer, Floats], None]] = {
            Family.TREND: trend.of_candidates,
            Family.LINKS: LinkSignals(featuriser, catalog).fill,
            Family.REPEATS: repeats.of_events,
            Family.HABITS: HabitSignals(featuriser).fill,
            Family.CONTENT: ContentSignals(featuriser.item, lambda: features().tokens).fill,
            Family.VECTOR: VectorSignals(featuriser.item, features).fill,
            Family.OWN_TREND: trend.of_history,
            Family.LIFE: life.of_candidates,
            Family.OWN_LIFE: life.of_history,
            Family.SKIP_TREND: trend.of_skips,
            Family.SKIPPED: repeats.of_skips,
        }
        self._needed = [families[family] for family in sorted(listed.families)]

    def fill(self, past: Past, rows: Ints, signals: Floats, overrides: Overrides | None = None) -> None:
        """Writes the first `width` columns of `signals`, which is float32 [B, N, width or more]."""
        offer, raw = Offer(rows, overrides), np.zeros((*rows.shape, self._listed.raw_width), np.float32)
        for fill_family in self._needed:
            fill_family(past, offer, raw)
        write_listed(raw, self._listed.raw_columns, self._scales, signals)
