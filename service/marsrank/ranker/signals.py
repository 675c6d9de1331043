"""What the live catalogue says of each candidate: its trend, its links with the history, and the user's own repeats.

Serving calls this with the catalogue as it is. Training calls it with the catalogue as it was at each example's moment.
"""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.featuriser import Featuriser
from marsrank.ranker.items import with_room
from marsrank.ranker.kernels import kernel
from marsrank.ranker.links import FOLLOWS, FRESH, NEAR, LinkTable, links_left
from marsrank.ranker.trend import RATES, RATES_PER_MS

# A candidate's signals. Links and repeats are summed over the history: evenly (ALL), by MARS's weight, by its fastest
# rate alone (FAST), by 1 / position (PLACE), or for the newest event only (LAST).
TREND, HAS_EVENTS = 0, RATES
NEAR_ALL, NEAR_MARS, NEAR_FAST, NEAR_PLACE, NEAR_LAST, NEAR_BEST, FRESH_ALL, FRESH_PLACE = range(7, 15)
LINKED, FOLLOWS_LAST, FOLLOWS_MARS, FOLLOWS_PLACE = range(15, 19)
HAD_ALL, HAD_MARS, HAD_PLACE, HAD_LATELY, HAD_IN_VISIT, HAD_ACTION = range(19, 25)
CHOICE_SIGNALS = 25
SKIP_TREND, SKIPPED = CHOICE_SIGNALS, CHOICE_SIGNALS + RATES
CLICK_SIGNALS = SKIPPED + 1

# Each signal x reaches a model as about log2(1 + gain · x) / 4. The gain says how small an x still counts.
GAINS = np.full(CLICK_SIGNALS, 4.0, np.float32)
GAINS[NEAR_ALL:LINKED], GAINS[FOLLOWS_LAST:HAD_ALL], GAINS[[HAD_LATELY, HAD_ACTION]] = 512.0, 256.0, 32.0
_ONE_BITS, _BITS_A_UNIT = 0x3F800000, np.float32(1 / (4 * 2**23))


class Past(NamedTuple):
    """Histories, newest first and padded with 0."""

    rows: Ints  # int32 [B, L]
    ages_days: Floats  # float32 [B, L]
    actions: Ints  # int32 [B, L]
    link_weights: Floats  # float32 [B, up to model_events, 2]: MARS's weight, and that of its fastest rate alone
    skipped_rows: Ints  # int32 [B, any]


class Signals:
    def __init__(self, featuriser: Featuriser, catalog: Catalog, trained: Floats, trained_rows: Ints) -> None:
        """`trained` is the trend and the skips at the end of training, float32 [rows, 2, RATES], with row 0 blank."""
        self.width = CLICK_SIGNALS if featuriser.reads_skips else CHOICE_SIGNALS
        self._featuriser, self._catalog, self._trained_rows = featuriser, catalog, trained_rows
        self._trained = trained.view()
        self._trained.flags.writeable = False  # as a mapped file is, so that one compiled kernel serves both
        self._traffic, self._least = np.array(featuriser.traffic), np.array(featuriser.least_traffic or [0.0] * RATES)
        self._trained_totals = trained[:, 0].sum(axis=0, dtype=np.float64)
        self._action_worth = np.array(featuriser.action_worth, np.float32)
        self._places = np.zeros(64, np.int32)  # scratch: each row's place among the candidates, from 1 on
        self._revisions: tuple[int, int, int] | None = None
        self._gains = np.zeros((4, RATES))

    def fill(self, past: Past, rows: Ints, signals: Floats) -> None:
        """Writes the first `width` columns of `signals`, a new float32 array of zeros [B, N, width or more]."""
        trend, skips = self._catalog.trend, self._catalog.skips
        if self._revisions != (revisions := (trend.revision, skips.revision, trend.size)):
            self._revisions, self._places = revisions, with_room(self._places, trend.size)
            newest_ms = max(trend.newest_ms, skips.newest_ms)
            ages_ms = newest_ms - trend.reference_ms, newest_ms - skips.reference_ms
            _gains(*ages_ms, trend.totals, self._trained_totals, self._traffic, self._least, self._gains)
        links, age_days = self._catalog.links.table, self._featuriser.typical_age_days
        _of_history(*links, trend.newest_ms, *past, self._action_worth, age_days, rows, self._places, signals)
        counts = trend.counts, skips.counts, self._trained, self._trained_rows
        _of_trend(*counts, self._gains, rows, self.width == CLICK_SIGNALS, signals)
        _compress(signals, self.width)


@kernel
def _gains(
    age_ms: int, skips_age_ms: int, totals: Floats, trained: Floats, traffic: Floats, least: Floats, gains: Floats
) -> None:
    """What to multiply live counts, live skips and training's counts by; and the counts of one event at any time.

    Counts are scaled to the training log's traffic, so they stay in range as a service grows. Where the live traffic is
    far below any that training saw, as in an empty store or years after the log, training's counts make up the rest.
    """
    left, skips_left = np.exp(-age_ms * RATES_PER_MS), np.exp(-skips_age_ms * RATES_PER_MS)
    live = totals * left
    since_training = max(live[-1] - trained[-1], 0.0)
    shortfall = 0.0
    for rate in range(RATES - 1, -1, -1):
        if least[rate] > 0:
            shortfall = max(shortfall, 1 - live[rate] / (least[rate] / 2))
        share = shortfall * max(1 - max(live[rate], since_training) / max(trained[rate], 1e-9), 0.0)
        scale = traffic[rate] / max(live[rate] + share * trained[rate], traffic[rate] / 2, 1e-9)
        gains[0, rate], gains[1, rate], gains[2, rate] = scale * left[rate], scale * skips_left[rate], scale * share
        gains[3, rate] = traffic[rate] / max(traffic[-1], 1e-9)


@kernel
def _of_trend(
    counts: Floats,
    skips: Floats,
    trained: Floats,
    trained_rows: Ints,
    gains: Floats,
    rows: Ints,
    with_skips: bool,
    signals: Floats,
) -> None:
    with_trained = gains[2].any()
    for user in range(len(rows)):
        for place in range(rows.shape[1]):
            row, own = max(rows[user, place], 0), signals[user, place]
            for rate in range(RATES):
                own[TREND + rate] = counts[row, rate] * gains[0, rate]
            if with_skips:
                for rate in range(RATES):
                    own[SKIP_TREND + rate] = skips[row, rate] * gains[1, rate]
            if with_trained:
                then = trained[trained_rows[min(row, len(trained_rows) - 1)]]
                for rate in range(RATES):
                    own[TREND + rate] += then[0, rate] * gains[2, rate]
                    if with_skips:
                        own[SKIP_TREND + rate] += then[1, rate] * gains[2, rate]
            if own[TREND + RATES - 1] > 0:
                own[HAS_EVENTS] = 1
            elif not with_skips:
                # A log of choices shows no item with no events, so it is taken for one with a single event.
                for rate in range(RATES):
                    own[TREND + rate] = gains[3, rate]


@kernel
def _of_history(
    neighbours: Ints,
    counts: Floats,
    totals: Floats,
    epochs: Ints,
    hashes: Ints,
    newest_ms: int,
    event_rows: Ints,
    ages_days: Floats,
    actions: Ints,
    link_weights: Floats,
    skipped_rows: Ints,
    action_worth: Floats,
    typical_age_days: float,
    rows: Ints,
    places: Ints,
    signals: Floats,
) -> None:
    links = LinkTable(neighbours, counts, totals, epochs, hashes)
    for user in range(len(rows)):
        events, candidates, own = event_rows[user], rows[user], signals[user]
        for place, row in enumerate(candidates):
            if row > 0:
                places[row] = place + 1
        for back, row in enumerate(events):
            if not row:
                break
            place = places[row] - 1 if row > 0 else _last_place(candidates, row)
            is_read = back < link_weights.shape[1]
            if place >= 0:
                had = own[place]
                if not had[HAD_ALL]:
                    had[HAD_PLACE], had[HAD_LATELY] = 1 / (1 + back), typical_age_days / ages_days[user, back]
                had[HAD_ALL] += 1
                had[HAD_MARS] += link_weights[user, back, 0] if is_read else 0
                had[HAD_IN_VISIT] += ages_days[user, 0] / ages_days[user, back]
                had[HAD_ACTION] = max(had[HAD_ACTION], action_worth[actions[user, back]])
            if row > 0 and is_read:
                _add_links(links, row, newest_ms, back, link_weights[user, back], places, own)
        for row in skipped_rows[user]:
            if row > 0 and places[row]:
                own[places[row] - 1, SKIPPED] += 1

        for place in range(len(candidates) - 1, -1, -1):
            row = candidates[place]
            last = places[row] - 1 if row > 0 else _last_place(candidates, row) if row and events[0] else place
            if last != place:  # it was sent twice, and its last place has the sums
                own[place] = own[last]
            elif own[place, LINKED]:
                # With the same divisor on the event's side, a link is a cosine.
                own[place, NEAR_ALL:FRESH_ALL] *= _norm(links, row, newest_ms, NEAR)[1]
                own[place, FRESH_ALL:LINKED] *= _norm(links, row, newest_ms, FRESH)[1]
        for row in candidates:
            places[max(row, 0)] = 0


@kernel
def _add_links(
    links: LinkTable, row: int, newest_ms: int, back: int, weights: Floats, places: Ints, signals: Floats
) -> None:
    slow_left, slow_norm = _norm(links, row, newest_ms, NEAR)
    fast_left, fast_norm = _norm(links, row, newest_ms, FRESH)
    of_near, of_fresh = slow_left * slow_norm, fast_left * fast_norm
    of_follows = slow_left / (links.totals[row, FOLLOWS] * slow_left + np.float32(2))
    mars, fast, by_place, is_last = weights[0], weights[1], np.float32(1 / (1 + back)), np.float32(back == 0)
    neighbours, counts = links.neighbours[row], links.counts[row]
    for slot in range(len(neighbours)):
        place = places[np.uint32(neighbours[slot])]
        if place:
            own = signals[place - 1]
            near, fresh = counts[slot, NEAR] * of_near, counts[slot, FRESH] * of_fresh
            follows = counts[slot, FOLLOWS] * of_follows
            own[NEAR_ALL] += near
            own[NEAR_MARS] += near * mars
            own[NEAR_FAST] += near * fast
            own[NEAR_PLACE] += near * by_place
            own[NEAR_LAST] += near * is_last
            own[NEAR_BEST] = max(own[NEAR_BEST], near)
            own[FRESH_ALL] += fresh
            own[FRESH_PLACE] += fresh * by_place
            own[LINKED] += 1
            own[FOLLOWS_LAST] += follows * is_last
            own[FOLLOWS_MARS] += follows * mars
            own[FOLLOWS_PLACE] += follows * by_place


@kernel
def _norm(links: LinkTable, row: int, newest_ms: int, kind: int) -> tuple[np.float32, np.float32]:
    """What is left of a row's counts by now, and one over the square root of their total."""
    left = np.float32(links_left(links, row, newest_ms, kind))
    return left, np.float32(1) / np.sqrt(max(links.totals[row, kind], np.float32(0)) * left + np.float32(1))


@kernel
def _last_place(rows: Ints, row: int) -> int:
    place = len(rows) - 1
    while place >= 0 and rows[place] != row:
        place -= 1
    return place


@kernel
def _compress(signals: Floats, width: int) -> None:
    """A float's bits, read as an integer, rise with its logarithm. That is many times quicker than the exact one."""
    flat = signals.reshape(-1, signals.shape[-1])
    bits = flat.view(np.int32)
    for place in range(len(flat)):
        for column in range(width):
            flat[place, column] = flat[place, column] * GAINS[column] + np.float32(1)
    for place in range(len(flat)):
        for column in range(width):
            flat[place, column] = np.float32(bits[place, column] - np.int32(_ONE_BITS)) * _BITS_A_UNIT
