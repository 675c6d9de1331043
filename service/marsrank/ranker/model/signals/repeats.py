"""Signals of what the user did with the candidate itself: had it, had it in a rhythm, or skipped it.

A moment is a visit, such as a basket.
"""

from typing import Any

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import Family, columns
from marsrank.ranker.model.signals.inputs import Offer, Past

HAD_ALL, HAD_MARS, HAD_PLACE, HAD_LATELY = columns("had_all", "had_mars", "had_place", "had_lately")
HAD_IN_VISIT, HAD_ACTION, SKIPPED = columns("had_in_visit", "had_action", "skipped")
BY_MOMENT, INTERVAL, OVERDUE = columns("habit_by_moment", "habit_interval", "habit_overdue")
WANTED, WANTED_LATELY = columns("habit_wanted", "habit_wanted_lately")

BUCKETS = 2048


class RepeatSignals:
    def __init__(self, featuriser: Featuriser) -> None:
        is_wanted = np.array([False, *(action in featuriser.wanted_actions for action in featuriser.actions)])
        with_habits = Family.HABITS in featuriser.candidate_signals.families
        self._log = np.array(featuriser.action_worth, np.float32), is_wanted, featuriser.typical_age_days, with_habits

    def of_events(self, past: Past, offer: Offer, raw: Floats) -> None:
        _of_events(past[:4], self._log, offer.rows, raw)

    def of_skips(self, past: Past, offer: Offer, raw: Floats) -> None:
        _of_skips(past.skipped_rows, offer.rows, raw)


@kernel
def _chains(rows: Ints) -> tuple[Ints, Ints]:
    """A hash table of the rows other than 0: each bucket's first place, and each place's next. -1 ends a chain."""
    first, following = np.empty(BUCKETS, np.int32), np.empty(len(rows), np.int32)
    first[:] = -1
    for place in range(len(rows) - 1, -1, -1):
        if rows[place]:
            following[place], first[rows[place] % BUCKETS] = first[rows[place] % BUCKETS], place
    return first, following


@kernel
def _of_events(past: tuple[Any, ...], log: tuple[Floats, Flags, float, bool], rows: Ints, raw: Floats) -> None:
    (event_rows, ages_days, actions, link_weights), (action_worth, is_wanted, typical_age_days, with_habits) = past, log
    moments_back = np.zeros(event_rows.shape[1], np.int32)
    for user in range(len(rows)):
        first, following = _chains(event_rows[user])
        for back in range(1, len(moments_back) if with_habits else 0):
            moments_back[back] = moments_back[back - 1] + (ages_days[user, back] != ages_days[user, back - 1])
        for place in range(rows.shape[1]):
            back, moments, newest_days, oldest_days = first[rows[user, place] % BUCKETS], 0, 0.0, 0.0
            while back >= 0:
                if event_rows[user, back] == rows[user, place]:
                    had, age_days = raw[user, place], ages_days[user, back]
                    if not had[HAD_ALL]:
                        had[HAD_PLACE], had[HAD_LATELY] = 1 / (1 + back), typical_age_days / age_days
                    had[HAD_ALL] += 1
                    had[HAD_MARS] += link_weights[user, back, 0] if back < link_weights.shape[1] else 0
                    had[HAD_IN_VISIT] += ages_days[user, 0] / age_days
                    had[HAD_ACTION] = max(had[HAD_ACTION], action_worth[actions[user, back]])
                    if with_habits and age_days != oldest_days:
                        had[BY_MOMENT] += 1 / (1 + moments_back[back] / 3) ** 2
                        moments, newest_days, oldest_days = moments + 1, newest_days or age_days, age_days
                    if with_habits and is_wanted[actions[user, back]]:
                        had[WANTED] += 1
                        had[WANTED_LATELY] = max(had[WANTED_LATELY], typical_age_days / age_days)
                back = following[back]
            if moments > 1:
                interval_days = (oldest_days - newest_days) / (moments - 1)
                raw[user, place, INTERVAL], raw[user, place, OVERDUE] = interval_days, newest_days / interval_days


@kernel
def _of_skips(skipped_rows: Ints, rows: Ints, raw: Floats) -> None:
    for user in range(len(rows)):
        first, following = _chains(skipped_rows[user])
        for place in range(rows.shape[1]):
            back = first[rows[user, place] % BUCKETS]
            while back >= 0:
                raw[user, place, SKIPPED] += skipped_rows[user, back] == rows[user, place]
                back = following[back]
