"""Signals of an item's life: how old the candidate is, and how old the user's own items were when they chose them."""

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.kernels import inner_kernel
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import columns
from marsrank.ranker.model.signals.inputs import Offer, Past

ITEM_AGE, OWN_ITEM_AGE, OWN_ITEM_YOUTH = columns("item_age", "own_item_age", "own_item_youth")
# An item with no events is taken for an old one, not for a rising one. A head clips this to what it has seen.
UNKNOWN_AGE_DAYS = 1e4
YOUNG_DAYS = 7.0

# Each row's first event in the store and in training, with 0 for none, and the log's resolution in days.
_Lives = tuple[Ints, Ints, float]


class LifeSignals:
    def __init__(self, featuriser: Featuriser, catalog: Catalog, trained_first_ms: Ints) -> None:
        self._catalog, self._trained = catalog, (trained_first_ms, featuriser.resolution_ms / DAY_MS)

    def of_candidates(self, past: Past, offer: Offer, raw: Floats) -> None:
        _of_candidates(self._lives(), past.t_now_ms, offer.rows, raw)

    def of_history(self, past: Past, _: Offer, raw: Floats) -> None:
        _of_history(self._lives(), past.t_now_ms, past.rows, past.ages_days, past.read_events, raw)

    def _lives(self) -> _Lives:
        return self._catalog.trend.first_ms, *self._trained


@inner_kernel
def _age_days(lives: _Lives, row: int, at_ms: int) -> float:
    """The store may lack the log, so training's first event counts too."""
    live, trained, least_days = lives
    first_ms = live[row]
    if row < len(trained) and trained[row] and not 0 < first_ms < trained[row]:
        first_ms = trained[row]
    age_days: float = max((at_ms - first_ms) / DAY_MS, least_days) if first_ms else UNKNOWN_AGE_DAYS
    return age_days


@inner_kernel
def _of_candidates(lives: _Lives, t_now_ms: Ints, rows: Ints, raw: Floats) -> None:
    for user in range(len(rows)):
        for place in range(rows.shape[1]):
            raw[user, place, ITEM_AGE] = _age_days(lives, max(rows[user, place], 0), t_now_ms[user])


@inner_kernel
def _of_history(
    lives: _Lives, t_now_ms: Ints, event_rows: Ints, ages_days: Floats, read_events: int, raw: Floats
) -> None:
    for user in range(len(event_rows)):
        log_ages = youth = 0.0
        weights = 1e-9
        for back, event in enumerate(event_rows[user, :read_events]):
            if event:
                when_chosen = max(_age_days(lives, max(event, 0), t_now_ms[user]) - ages_days[user, back], 0.0)
                log_ages += np.log1p(when_chosen) / (3 + back)
                youth += YOUNG_DAYS / (YOUNG_DAYS + when_chosen) / (3 + back)
                weights += 1 / (3 + back)
        usual_age = np.expm1(log_ages / weights)
        for place in range(raw.shape[1]):
            raw[user, place, OWN_ITEM_AGE], raw[user, place, OWN_ITEM_YOUTH] = usual_age, youth / weights
