"""Sorts scored candidates."""

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import kernel
from marsrank.ranker.key_sets import new_set, slot_in


def best_places(rows: Ints, scores: Floats, count: int) -> Ints:
    """Those of the best `count` distinct rows, by float32 scores. Row 0 is left out, and ties keep their order."""
    order = _sort_keys(scores)
    order.sort()
    return _first_of_each(order, rows, count)


@kernel
def _sort_keys(scores: Floats) -> Ints:
    """Integers that sort as the scores do from high to low, with the place in their low half."""
    bits, keys = scores.view(np.int32), np.empty(len(scores), np.int64)
    for place in range(len(scores)):
        rising = np.int64(bits[place] ^ ((bits[place] >> 31) & 0x7FFFFFFF))
        keys[place] = (~rising << 32) | place
    return keys


@kernel
def _first_of_each(order: Ints, rows: Ints, count: int) -> Ints:
    places, listed, found = np.empty(count, np.int64), new_set(count), 0
    for key in order:
        if found == count:
            break
        place = key & 0xFFFFFFFF
        row = int(rows[place])
        slot = slot_in(listed, row)
        if row != 0 and listed[slot] == 0:
            listed[slot], places[found] = row, place
            found += 1
    return places[:found]
