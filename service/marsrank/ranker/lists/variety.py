"""`variety`: fills a list from the top, and sinks each candidate for being like the items above it."""

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.lists.caps import CappedValues, Caps, capped_values, count_in, fits, new_tally
from marsrank.ranker.lists.titles import TitleWords, compare_titles
from marsrank.ranker.spelling import CATEGORY

# Variety fills this many places, from this many of the best candidates.
MOST_PLACES, MOST_CANDIDATES = 100, 1000
# Two items are alike from 0 to 1. That is their titles' cosine, but at least SAME_PHRASE if both have the same two
# words in a row. It is also at least the square of their vectors' cosine, which leaves little of a chance likeness.
# A shared category closes SAME_CATEGORY of the gap to 1.
SAME_PHRASE, SAME_CATEGORY = 0.5, 0.35
# A score is multiplied by (1 + crowding²) ** -(STRENGTH * variety), where crowding sums the item's likeness to those
# above it. So a second lunch bag sinks a little, and a fifth a lot.
STRENGTH = 2.5


def varied(
    items: ItemTable,
    rows: Ints,
    words: TitleWords,
    vectors: Floats,
    scores: Floats,
    is_explored: Flags,
    caps: Caps,
    variety: float,
    top_k: int,
) -> tuple[Ints, Floats]:
    """A new order of candidates that come best first, and its scores. `rows` describe the first MOST_CANDIDATES.

    An explored item never sinks, so it keeps its place in the list. One that breaks a cap crowds no other.
    """
    capped, categories = capped_values(items, rows, caps), capped_values(items, rows, ((CATEGORY, 1),))
    count = min(top_k, MOST_PLACES)
    chosen, sunk = _choose(words, vectors, categories, capped, scores, is_explored, STRENGTH * variety, count)
    if len(chosen) == top_k:
        return chosen, sunk
    rest = np.delete(np.arange(len(scores)), chosen)
    return np.concatenate((chosen, rest)), np.minimum.accumulate(np.concatenate((sunk, scores[rest])))


@kernel
def _choose(
    words: TitleWords,
    vectors: Floats,
    categories: CappedValues,
    capped: CappedValues,
    scores: Floats,
    is_explored: Flags,
    power: float,
    count: int,
) -> tuple[Ints, Floats]:
    """Scores only sink, so a candidate is compared with the chosen ones only once it could be the next."""
    size = len(is_explored)
    chosen, sunk, found = np.empty(count, np.int64), np.empty(count, np.float32), 0
    current, crowding, compared = scores[:size].copy(), np.zeros(size), np.zeros(size, np.int64)
    tally, gone = new_tally(capped, count), np.float32(-np.inf)
    while found < count:
        best, best_score = -1, gone
        for place in range(size):
            if scores[place] <= best_score:
                break
            if current[place] > best_score and not fits(capped, tally, size, place):
                current[place] = gone
            if current[place] > best_score and compared[place] < found and not is_explored[place]:
                for above in range(compared[place], found):
                    crowding[place] += _likeness(words, vectors, categories, place, chosen[above])
                compared[place] = found
                current[place] = scores[place] * (1 + crowding[place] ** 2) ** -power
            if current[place] > best_score:
                best, best_score = place, current[place]
        if best < 0:
            break
        count_in(capped, tally, size, best)
        current[best], chosen[found], sunk[found] = gone, best, best_score
        found += 1
    return chosen[:found], sunk[:found]


@inner_kernel
def _likeness(words: TitleWords, vectors: Floats, categories: CappedValues, one: int, other: int) -> float:
    cosine, _, share_phrase = compare_titles(words, one, other)
    of_vectors = 0.0
    for axis in range(vectors.shape[1]):
        of_vectors += vectors[one, axis] * vectors[other, axis]
    likeness, (_, starts, keys) = max(cosine, SAME_PHRASE * share_phrase, max(of_vectors, 0.0) ** 2), categories
    for key in range(starts[one], starts[one + 1]):
        for theirs in range(starts[other], starts[other + 1]):
            if keys[key] == keys[theirs]:
                return likeness + SAME_CATEGORY * (1 - likeness)
    return likeness
