"""Signals of content: how much of the history shares a candidate's categories, and its other tokens."""

from collections.abc import Callable

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import AHEAD, inner_kernel, prefetch
from marsrank.ranker.model.features import FeatureGroup
from marsrank.ranker.model.signal_table import columns
from marsrank.ranker.model.signals.inputs import Offer, Past
from marsrank.ranker.spelling import CATEGORY

CATEGORY_ALL, CATEGORY_PLACE, WORDS = columns("category_all", "category_place", "words")


# Each token's weight: a rarer word says more, and padding and missing values say nothing. Then scratch [tokens, 2] for
# that weight times how often one history has the token, evenly and by position. Then the span of the categories' slots.
_Vocabulary = tuple[Floats, Floats, int, int]


class ContentSignals:
    def __init__(self, group: FeatureGroup, tokens: Callable[[], Ints]) -> None:
        weights, category_slots = np.zeros(group.token_count, np.float32), (0, 0)
        for feature, slots, missing in group.places:
            if not feature.number_slots:
                own = weights[missing + 1 : missing + 1 + len(feature.values)]
                own[:] = 1 if feature.key == CATEGORY else np.log(2 + np.arange(len(own))) / 8
                category_slots = (slots.start, slots.stop) if feature.key == CATEGORY else category_slots
        self._vocabulary = weights, np.zeros((len(weights), 2), np.float32), *category_slots
        self._tokens = tokens
        self._no_overrides = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0), np.int32)

    def fill(self, past: Past, offer: Offer, raw: Floats) -> None:
        given = offer.overrides
        overrides = (given.users, given.places, given.features.tokens) if given else self._no_overrides
        _of_tokens(self._vocabulary, self._tokens(), past.rows, past.read_events, offer.rows, overrides, raw)


@inner_kernel
def _of_tokens(
    vocabulary: _Vocabulary,
    tokens: Ints,
    event_rows: Ints,
    read_events: int,
    rows: Ints,
    overrides: tuple[Ints, Ints, Ints],
    raw: Floats,
) -> None:
    """Indices are unsigned, which spares each one a test for counting from the end."""
    (weights, sums, _, _), (own_users, own_places, own_tokens), override = vocabulary, overrides, 0
    for user in range(len(rows)):
        events = 0
        while events < min(read_events, event_rows.shape[1]) and event_rows[user, events]:
            events += 1
        for back in range(events):
            evenly, by_place = np.float32(1 / events), np.float32(1 / (1 + back))
            for token in tokens[max(event_rows[user, back], 0)]:
                sums[np.uint32(token), 0] += weights[np.uint32(token)] * evenly
                sums[np.uint32(token), 1] += weights[np.uint32(token)] * by_place
        for place in range(rows.shape[1] if events else 0):
            if place + AHEAD < rows.shape[1]:
                prefetch(tokens, max(rows[user, place + AHEAD], 0) * tokens.shape[1])
            _of_candidate(vocabulary, tokens[max(rows[user, place], 0)], raw[user, place])
        while override < len(own_users) and own_users[override] == user:
            _of_candidate(vocabulary, own_tokens[override], raw[user, own_places[override]])
            override += 1
        for back in range(events):
            for token in tokens[max(event_rows[user, back], 0)]:
                sums[np.uint32(token), 0] = sums[np.uint32(token), 1] = 0


@inner_kernel
def _of_candidate(vocabulary: _Vocabulary, tokens: Ints, raw: Floats) -> None:
    weights, sums, categories_from, categories_to = vocabulary
    evenly = by_place = categories = of_words = words = np.float32(0)
    for slot in range(len(tokens)):
        token = np.uint32(tokens[slot])
        if categories_from <= slot < categories_to:
            evenly += sums[token, 0]
            by_place += sums[token, 1]
            categories += weights[token]
        else:
            of_words += sums[token, 1]
            words += np.float32(weights[token] > 0)
    categories, words = max(categories, np.float32(1)), max(words, np.float32(1))
    raw[CATEGORY_ALL], raw[CATEGORY_PLACE], raw[WORDS] = evenly / categories, by_place / categories, of_words / words
