"""How far an item sinks for a user who has passed it over, learned from the shop's own reports.

Each pass adds a dose that fades with time, and a score is multiplied by exp(-dose). A dose is linear in a few features
of the pass. Their weights are those of a Poisson regression of clicks, which is updated with each list that teaches
something. Items are compared within their list, since users who have seen much also click less on what is new to them.
"""

import math

import numpy as np
from msgspec import Struct

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.showings import LOOKS
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.key_sets import new_set, slot_in

USUAL_HALF_LIFE_MS, SHORT_HALF_LIFE_MS, LONG_HALF_LIFE_MS = 21.0 * DAY_MS, 1.0 * DAY_MS, 180.0 * DAY_MS
# Each weight's prior, and its standard deviation. The last two are no part of a dose, and only keep others from bias.
_WEIGHTS = {
    "a pass, by how often its place is looked at": (1.1, 0.5),
    "more for the first two places": (0.0, 0.3),
    "more from the sixth place on": (0.0, 0.3),
    "more if the item was passed over before": (0.0, 0.3),
    "more for about a day": (0.3, 0.4),
    "more for about half a year": (0.0, 0.3),
    "the click rate of an item that is new to its user": (0.0, 0.5),
    "how much faster clicks fall down a list than looks do": (0.5, 1.0),
}
DOSE_FEATURES = 6
_PRIOR = np.array([mean for mean, _ in _WEIGHTS.values()])
_PRIOR_PRECISION = np.diag([deviation**-2 for _, deviation in _WEIGHTS.values()])
# Lists that fatigue did not order are compared with each other too, as if each had this many clicks of the usual rate.
_POOLED_CLICKS = 2.0
_KEPT_A_CLICK = 1 - 1 / 5000  # of what has been learned, so that the weights can follow a shop that changes


class Lesson(Struct, array_like=True, gc=False):
    """One reported list, with the user's earlier passes of its items. It is part of the store's format."""

    was_rested: bool  # fatigue had ordered it
    is_new: bool  # or else only its clicks are
    places: bytes  # of its items
    clicked: list[int]  # items, by their index
    passed: list[int]  # for each earlier pass, oldest first
    pass_places: bytes
    pass_ages_ms: list[int]


class Fatigue:
    def __init__(self) -> None:
        self.weights: Floats = _PRIOR.copy()
        self.precision: Floats = _PRIOR_PRECISION.copy()

    def factors(self, rows: Ints, passes: tuple[Ints, Ints, Ints], events: tuple[Ints, Ints], at_ms: int) -> Floats:
        """For some rows. `passes` are rows, times and places, oldest first. `events` are rows and times, and each
        wipes out the passes of its item before it."""
        return _factors(_features(rows, *passes, *events, at_ms), self.weights)

    def learn(self, lesson: Lesson, click_rate: float) -> None:
        """One step of Newton's method, on the list's likelihood with its user's own click rate integrated out."""
        looks = LOOKS.take(np.frombuffer(lesson.places, np.uint8))
        passed, times_ms = np.array(lesson.passed, np.int32) + 1, -np.array(lesson.pass_ages_ms, np.int64)
        passes = passed, times_ms, np.frombuffer(bytearray(lesson.pass_places), np.uint8)
        doses = _features(np.arange(1, len(looks) + 1, dtype=np.int32), *passes, passed[:0], times_ms[:0], 0)
        clicks = np.bincount(np.array(lesson.clicked, np.int64), minlength=len(looks))
        room = np.zeros((len(looks) + len(_PRIOR) + 1, len(_PRIOR) + 1))
        _learn(self.weights, self.precision, doses, looks, clicks, lesson.was_rested, lesson.is_new, click_rate, room)


@inner_kernel
def _learn(
    weights: Floats,
    precision: Floats,
    doses: Floats,
    looks: Floats,
    clicks: Ints,
    was_rested: bool,
    is_new: bool,
    click_rate: float,
    room: Floats,
) -> None:
    """Every worker does this for every lesson, and numpy's calls would cost more than storing the report."""
    items, size = len(looks), len(weights)
    rate = gradient = size  # the column after the features
    features, mean, system = room[:items], room[items], room[items + 1 :]
    pooled = total_rate = 0.0 if was_rested else _POOLED_CLICKS
    total_looks = clicked = 0.0
    for item in range(items):
        total_looks, clicked = total_looks + looks[item], clicked + clicks[item]
    for item in range(items):
        for one in range(DOSE_FEATURES):
            features[item, one] = -doses[item, one]
        features[item, DOSE_FEATURES], features[item, size - 1] = 1.0, math.log(looks[item] * items / total_looks)
        lift = 0.0
        # In a list that fatigue has ordered, an item's place already accounts for its dose.
        for one in range(DOSE_FEATURES if was_rested else 0, size):
            lift += features[item, one] * weights[one]
        features[item, rate] = click_rate * looks[item] * math.exp(min(max(lift, -20.0), 5.0))
        total_rate += features[item, rate]
    for item in range(items):
        for one in range(size):
            mean[one] += features[item, rate] / total_rate * features[item, one]
            system[one, gradient] += clicks[item] * features[item, one]
    evidence, kept = clicked + pooled * is_new, _KEPT_A_CLICK**clicked
    for one in range(size):
        system[one, gradient] -= evidence * mean[one]
        for other in range(size):
            covariance = -mean[one] * mean[other]
            for item in range(items):
                covariance += features[item, rate] / total_rate * features[item, one] * features[item, other]
            remembered = kept * precision[one, other] + (1 - kept) * _PRIOR_PRECISION[one, other]
            system[one, other] = precision[one, other] = remembered + evidence * covariance
    for pivot in range(size):  # Gauss-Jordan: a precision is positive definite, so no rows need swapping
        for one in range(size):
            factor = 0.0 if one == pivot else system[one, pivot] / system[pivot, pivot]
            for other in range(size + 1):
                system[one, other] -= factor * system[pivot, other]
    for one in range(size):
        weights[one] += system[one, gradient] / system[one, one]


@kernel
def _factors(features: Floats, weights: Floats) -> Floats:
    factors = np.empty(len(features))
    for at in range(len(features)):
        dose = 0.0
        for feature in range(DOSE_FEATURES):
            dose += features[at, feature] * weights[feature]
        factors[at] = np.exp(-dose) if dose > 0 else 1
    return factors


@kernel
def _features(
    rows: Ints, passed: Ints, times_ms: Ints, places: Ints, event_rows: Ints, event_times_ms: Ints, at_ms: int
) -> Floats:
    keys = new_set(len(passed))
    sums, wiped_until_ms = np.zeros((len(keys), DOSE_FEATURES)), np.full(len(keys), -(1 << 62), np.int64)
    for row in passed:
        keys[slot_in(keys, row)] = row
    for row, time_ms in zip(event_rows, event_times_ms):  # noqa: B905
        slot = slot_in(keys, row)
        wiped_until_ms[slot] = max(wiped_until_ms[slot], time_ms)
    for row, time_ms, place in zip(passed, times_ms, places):  # noqa: B905
        slot, age_ms = slot_in(keys, row), max(at_ms - time_ms, 0)
        if row > 0 and time_ms > wiped_until_ms[slot]:
            own, usual = sums[slot], LOOKS[place] * np.exp2(-age_ms / USUAL_HALF_LIFE_MS)
            own[1] += usual * (place < 2)
            own[2] += usual * (5 <= place < len(LOOKS) - 1)
            own[3] += usual * (own[0] > 0)
            own[0] += usual
            own[4] += LOOKS[place] * np.exp2(-age_ms / SHORT_HALF_LIFE_MS)
            own[5] += LOOKS[place] * np.exp2(-age_ms / LONG_HALF_LIFE_MS)
    features = np.empty((len(rows), DOSE_FEATURES))
    for at, row in enumerate(rows):
        slot = slot_in(keys, row)
        for feature in range(DOSE_FEATURES):  # assigning a whole row would take two seconds longer to compile
            features[at, feature] = sums[slot, feature]
    return features
