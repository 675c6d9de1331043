"""Signals of what the user did with the candidate itself: had it, or skipped it."""

from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import columns
from marsrank.ranker.model.signals.inputs import Offer, Past

HAD_ALL, HAD_MARS, HAD_PLACE, HAD_LATELY = columns("had_all", "had_mars", "had_place", "had_lately")
HAD_IN_VISIT, HAD_ACTION, SKIPPED = columns("had_in_visit", "had_action", "skipped")

BUCKETS = 2048


class RepeatSignals:
    def __init__(self, featuriser: Featuriser) -> None:
        self._action_worth = np.array(featuriser.action_worth, np.float32)
        self._typical_age_days = featuriser.typical_age_days

    def of_events(self, past: Past, offer: Offer, raw: Floats) -> None:
        _of_events(past[:4], self._action_worth, self._typical_age_days, offer.rows, raw)

    def of_skips(self, past: Past, offer: Offer, raw: Floats) -> None:
        _of_skips(past.skipped_rows, offer.rows, raw)


@kernel
def chains(rows: Ints) -> tuple[Ints, Ints]:
    """A hash table of the rows other than 0: each bucket's first place, and each place's next. -1 ends a chain."""
    first, following = np.empty(BUCKETS, np.int32), np.empty(len(rows), np.int32)
    first[:] = -1
    for place in range(len(rows) - 1, -1, -1):
        if rows[place]:
            following[place], first[rows[place] % BUCKETS] = first[rows[place] % BUCKETS], place
    return first, following


@kernel
def _of_events(past: tuple[Any, ...], action_worth: Floats, typical_age_days: float, rows: Ints, raw: Floats) -> None:
    event_rows, ages_days, actions, link_weights = past
    for user in range(len(rows)):
        first, following = chains(event_rows[user])
        for place in range(rows.shape[1]):
            back = first[rows[user, place] % BUCKETS]
            while back >= 0:
                if event_rows[user, back] == rows[user, place]:
                    had, age_days = raw[user, place], ages_days[user, back]
                    if not had[HAD_ALL]:
                        had[HAD_PLACE], had[HAD_LATELY] = 1 / (1 + back), typical_age_days / age_days
                    had[HAD_ALL] += 1
                    had[HAD_MARS] += link_weights[user, back, 0] if back < link_weights.shape[1] else 0
                    had[HAD_IN_VISIT] += ages_days[user, 0] / age_days
                    had[HAD_ACTION] = max(had[HAD_ACTION], action_worth[actions[user, back]])
                back = following[back]


@kernel
def _of_skips(skipped_rows: Ints, rows: Ints, raw: Floats) -> None:
    for user in range(len(rows)):
        first, following = chains(skipped_rows[user])
        for place in range(rows.shape[1]):
            back = first[rows[user, place] % BUCKETS]
            while back >= 0:
                raw[user, place, SKIPPED] += skipped_rows[user, back] == rows[user, place]
                back = following[back]
