"""Signals of declared vectors: how like the history's items a candidate is. A likeness below 0 counts as 0."""

from collections.abc import Callable

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import kernel, summing_kernel
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.model.signal_table import columns
from marsrank.ranker.model.signals.inputs import Offer, Past

VECTOR_ALL, VECTOR_PLACE, VECTOR_BEST = columns("vector_all", "vector_place", "vector_best")
# Each sum costs one product a candidate. The best costs one for each event, so it reads only the newest.
BEST_OF = 16
_ALL, _PLACE, _EVENTS = range(3)


class VectorSignals:
    def __init__(self, group: FeatureGroup, features: Callable[[], Encoded]) -> None:
        self._weights, self._features = group.vector_weights, features
        self._no_overrides = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0), np.float32)

    def fill(self, past: Past, offer: Offer, raw: Floats) -> None:
        given = offer.overrides
        overrides = (given.users, given.places, given.features.numbers) if given else self._no_overrides
        _of_vectors(self._weights, self._features().numbers, past.rows, past.read_events, offer.rows, overrides, raw)


@kernel
def _of_vectors(
    weights: Floats,
    numbers: Floats,
    event_rows: Ints,
    read_events: int,
    rows: Ints,
    overrides: tuple[Ints, Ints, Floats],
    raw: Floats,
) -> None:
    (own_users, own_places, own_numbers), override = overrides, 0
    for user in range(len(rows)):
        history = _history(weights, numbers, event_rows[user, :read_events])
        for place in range(rows.shape[1]):
            _of_candidate(history, numbers, max(rows[user, place], 0), raw[user, place])
        while override < len(own_users) and own_users[override] == user:
            _of_candidate(history, own_numbers, override, raw[user, own_places[override]])
            override += 1


@kernel
def _history(weights: Floats, numbers: Floats, event_rows: Ints) -> Floats:
    """The mean of the events' vectors, their sum by position, and then those of the newest events."""
    events = 0
    while events < len(event_rows) and event_rows[events]:
        events += 1
    history = np.zeros((_EVENTS + min(events, BEST_OF), len(weights)), np.float32)
    for back in range(events):
        row, evenly, by_place = max(event_rows[back], 0), np.float32(1 / events), np.float32(1 / (1 + back))
        for axis in range(len(weights)):
            value = numbers[row, axis] * weights[axis]
            history[_ALL, axis] += value * evenly
            history[_PLACE, axis] += value * by_place
            if back < BEST_OF:
                history[_EVENTS + back, axis] = value
    return history


@summing_kernel
def _of_candidate(history: Floats, numbers: Floats, row: int, raw: Floats) -> None:
    raw[VECTOR_ALL] = raw[VECTOR_PLACE] = raw[VECTOR_BEST] = 0
    for part in range(len(history)):
        product = np.float32(0)
        for axis in range(history.shape[1]):
            product += history[part, axis] * numbers[row, axis]
        column = VECTOR_ALL if part == _ALL else VECTOR_PLACE if part == _PLACE else VECTOR_BEST
        raw[column] = max(raw[column], product)
