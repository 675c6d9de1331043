"""Signals of a habit: the rhythm in which the user has had the candidate. A moment is a visit, such as a basket."""

from typing import Any

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import columns
from marsrank.ranker.model.signals.inputs import Offer, Past
from marsrank.ranker.model.signals.repeats import BUCKETS, chains

BY_MOMENT, INTERVAL, OVERDUE = columns("habit_by_moment", "habit_interval", "habit_overdue")
WANTED, WANTED_LATELY = columns("habit_wanted", "habit_wanted_lately")


class HabitSignals:
    def __init__(self, featuriser: Featuriser) -> None:
        self._is_wanted = np.array([False, *(action in featuriser.wanted_actions for action in featuriser.actions)])
        self._typical_age_days = featuriser.typical_age_days

    def fill(self, past: Past, offer: Offer, raw: Floats) -> None:
        _of_habits(past[:3], self._is_wanted, self._typical_age_days, offer.rows, raw)


@kernel
def _of_habits(past: tuple[Any, ...], is_wanted: Flags, typical_age_days: float, rows: Ints, raw: Floats) -> None:
    event_rows, ages_days, actions = past
    moments_back = np.zeros(event_rows.shape[1], np.int32)
    for user in range(len(rows)):
        first, following = chains(event_rows[user])
        for back in range(1, len(moments_back)):
            moments_back[back] = moments_back[back - 1] + (ages_days[user, back] != ages_days[user, back - 1])
        for place in range(rows.shape[1]):
            back, moments, newest_days, oldest_days = first[rows[user, place] % BUCKETS], 0, 0.0, 0.0
            while back >= 0:
                if event_rows[user, back] == rows[user, place]:
                    own, age_days = raw[user, place], ages_days[user, back]
                    if age_days != oldest_days:
                        own[BY_MOMENT] += 1 / (1 + moments_back[back] / 3) ** 2
                        moments, newest_days, oldest_days = moments + 1, newest_days or age_days, age_days
                    if is_wanted[actions[user, back]]:
                        own[WANTED] += 1
                        own[WANTED_LATELY] = max(own[WANTED_LATELY], typical_age_days / age_days)
                back = following[back]
            if moments > 1:
                interval_days = (oldest_days - newest_days) / (moments - 1)
                raw[user, place, INTERVAL], raw[user, place, OVERDUE] = interval_days, newest_days / interval_days
