"""Signals of the trend: the candidate's decayed events, first choices and skips, and the trend of the user's items."""

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.trend import FIRST_RATES, RATES, RATES_PER_MS
from marsrank.ranker.kernels import AHEAD, inner_kernel, kernel, prefetch
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import TREND_SPANS, columns
from marsrank.ranker.model.signals.inputs import Offer, Past
from marsrank.ranker.model.signals.scaling import compressed

TREND, HAS_EVENTS, FIRST_LIFT, SKIP_TREND = columns("trend_1h", "has_events", "first_lift_14d", "skip_trend_1h")
LIFT_PRIOR = 0.5  # first choices, added to both sides of a lift so that a rare item's stays near 1
_OWN_NAMES = {f"own_trend_{span}": TREND_SPANS.index(span) for span in ("8h", "14d", "ever")}
OWN_TREND, OWN_TREND_RATES = columns(*_OWN_NAMES), tuple(_OWN_NAMES.values())

# What training saves of an item, in this order. Older versions lack the first choices, and read no signal of them.
SAVED_EVENTS, SAVED_SKIPS, SAVED_FIRSTS = range(3)
# The rows of the gains: what to multiply live counts by, and training's; and the counts of an item with no events.
_LIVE, _TRAINED, _USUAL = range(3)
# Of events or of skips: the live counts [rows, RATES], training's [trained rows, any, RATES], each row's trained row,
# and the gains [3, RATES].
_Counts = tuple[Floats, Floats, Ints, Floats]


class TrendSignals:
    def __init__(self, featuriser: Featuriser, catalog: Catalog, trained: Floats, trained_rows: Ints) -> None:
        self._catalog, self._trained, self._trained_rows = catalog, trained.view(), trained_rows
        self._trained.flags.writeable = False  # as a mapped file is, so that one compiled kernel serves both
        traffic, least = np.array(featuriser.traffic), np.array(featuriser.least_traffic or [0.0] * RATES)
        self._training_totals = np.stack([trained[:, SAVED_EVENTS].sum(axis=0, dtype=np.float64), traffic, least])
        self._trained_firsts = trained[:, SAVED_FIRSTS:].sum(axis=(0, 1), dtype=np.float64)
        self._own_scales = np.array([featuriser.signals.get(name, 0) for name in _OWN_NAMES], np.float32)
        self._gains = np.zeros((2, 3, RATES))  # of events, and of skips
        if not featuriser.reads_skips:  # a log of choices shows no item with no events, so it is taken for a usual one
            self._gains[0, _USUAL] = traffic / max(traffic[-1], 1e-9) * featuriser.new_item_events
        self._gains_of = tuple(self._gains)  # views, made once
        self._revisions: tuple[int, int] | None = None

    def of_candidates(self, _: Past, offer: Offer, raw: Floats) -> None:
        _of_candidates(self._counts(), offer.rows, raw)

    def of_history(self, past: Past, _: Offer, raw: Floats) -> None:
        _of_history(self._counts(), past.rows, past.read_events, self._own_scales, raw)

    def of_first_choices(self, _: Past, offer: Offer, raw: Floats) -> None:
        trend = self._catalog.trend
        totals = trend.totals, self._training_totals, trend.first_totals, self._trained_firsts
        _of_first_choices(self._counts(), trend.first_choices, totals, offer.rows, raw)

    def of_skips(self, _: Past, offer: Offer, raw: Floats) -> None:
        _of_skips(self._counts(of_skips=True), offer.rows, raw)

    def _counts(self, of_skips: bool = False) -> _Counts:
        trend, skips = self._catalog.trend, self._catalog.skips
        if self._revisions != (revisions := (trend.revision, skips.revision)):
            self._revisions, newest_ms = revisions, max(trend.newest_ms, skips.newest_ms)
            ages_ms = newest_ms - trend.reference_ms, newest_ms - skips.reference_ms
            _set_gains(*ages_ms, trend.totals, self._training_totals, self._gains)
        live = skips.counts if of_skips else trend.counts
        return live, self._trained, self._trained_rows, self._gains_of[of_skips]


@kernel
def _set_gains(age_ms: int, skips_age_ms: int, totals: Floats, training_totals: Floats, gains: Floats) -> None:
    """Counts are scaled to the training log's traffic, so they stay in range as a service grows. Where the live traffic
    is far below any that training saw, as in an empty store or years after the log, training's counts make up the rest.
    """
    trained, traffic, least = training_totals[0], training_totals[1], training_totals[2]
    left, skips_left = np.exp(-age_ms * RATES_PER_MS), np.exp(-skips_age_ms * RATES_PER_MS)
    live = totals * left
    since_training = max(live[-1] - trained[-1], 0.0)
    shortfall = 0.0
    for rate in range(RATES - 1, -1, -1):
        if least[rate] > 0:
            shortfall = max(shortfall, 1 - live[rate] / (least[rate] / 2))
        share = shortfall * max(1 - max(live[rate], since_training) / max(trained[rate], 1e-9), 0.0)
        scale = traffic[rate] / max(live[rate] + share * trained[rate], traffic[rate] / 2, 1e-9)
        gains[0, _LIVE, rate], gains[1, _LIVE, rate] = scale * left[rate], scale * skips_left[rate]
        gains[0, _TRAINED, rate] = gains[1, _TRAINED, rate] = scale * share


@inner_kernel
def _count(counts: _Counts, row: int, rate: int, saved: int) -> np.float32:
    live, trained, trained_rows, gains = counts
    count = live[row, rate] * gains[_LIVE, rate]
    if gains[_TRAINED, rate]:
        count += trained[trained_rows[min(row, len(trained_rows) - 1)], saved, rate] * gains[_TRAINED, rate]
    return np.float32(count)


@inner_kernel
def _is_taken_for_usual(counts: _Counts, ever: np.float32) -> bool:
    _, _, _, gains = counts
    return bool(not ever > 0 and gains[_USUAL, RATES - 1] > 0)


@inner_kernel
def _of_candidates(counts: _Counts, rows: Ints, raw: Floats) -> None:
    live, _, _, gains = counts
    for user in range(len(rows)):
        for place in range(rows.shape[1]):
            if place + AHEAD < rows.shape[1]:
                prefetch(live, max(rows[user, place + AHEAD], 0) * RATES)
                prefetch(live, max(rows[user, place + AHEAD], 0) * RATES + RATES - 1)
            row, own = max(rows[user, place], 0), raw[user, place]
            for rate in range(RATES):
                own[TREND + rate] = _count(counts, row, rate, SAVED_EVENTS)
            own[HAS_EVENTS] = own[TREND + RATES - 1] > 0
            if _is_taken_for_usual(counts, own[TREND + RATES - 1]):
                for rate in range(RATES):
                    own[TREND + rate] = gains[_USUAL, rate]


@inner_kernel
def _of_first_choices(counts: _Counts, firsts: Floats, totals: tuple[Floats, ...], rows: Ints, raw: Floats) -> None:
    _, trained, trained_rows, gains = counts
    live_totals, training_totals, live_firsts, trained_firsts = totals
    for column, rate in enumerate(FIRST_RATES):
        of_live, of_trained = gains[_LIVE, rate], gains[_TRAINED, rate]
        events = live_totals[rate] * of_live + training_totals[0, rate] * of_trained
        share = (live_firsts[column] * of_live + trained_firsts[rate] * of_trained) / max(events, 1e-9)
        for user in range(len(rows)):
            for place in range(rows.shape[1]):
                row = max(rows[user, place], 0)
                found, expected = firsts[row, column] * of_live, _count(counts, row, rate, SAVED_EVENTS) * share
                if of_trained and trained_firsts[rate]:
                    found += trained[trained_rows[min(row, len(trained_rows) - 1)], SAVED_FIRSTS, rate] * of_trained
                raw[user, place, FIRST_LIFT + column] = (found + LIFT_PRIOR) / (expected + LIFT_PRIOR)


@inner_kernel
def _of_skips(counts: _Counts, rows: Ints, raw: Floats) -> None:
    for user in range(len(rows)):
        for place in range(rows.shape[1]):
            for rate in range(RATES):
                raw[user, place, SKIP_TREND + rate] = _count(counts, max(rows[user, place], 0), rate, SAVED_SKIPS)


@inner_kernel
def _of_history(counts: _Counts, event_rows: Ints, read_events: int, scales: Floats, raw: Floats) -> None:
    """Each item's count is compressed before the mean is taken, so that one bestseller does not decide it."""
    _, _, _, gains = counts
    for user in range(len(event_rows) if raw.shape[1] else 0):
        first, weights = raw[user, 0], np.float32(0)
        for back, event in enumerate(event_rows[user, :read_events]):
            if event:
                row, weight = max(event, 0), np.float32(1 / (1 + back))
                is_usual = _is_taken_for_usual(counts, _count(counts, row, RATES - 1, SAVED_EVENTS))
                for number, rate in enumerate(OWN_TREND_RATES):
                    count = np.float32(gains[_USUAL, rate]) if is_usual else _count(counts, row, rate, SAVED_EVENTS)
                    first[OWN_TREND[number]] += weight * compressed(count, scales[number])
                weights += weight
        for column in OWN_TREND:
            first[column] *= np.float32(1) / max(weights, np.float32(1e-9))
        for place in range(1, raw.shape[1]):
            for column in OWN_TREND:
                raw[user, place, column] = first[column]
