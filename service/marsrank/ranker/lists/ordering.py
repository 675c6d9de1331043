"""Finds the best of many scores, and sorts them, with few branches: a heap's could not be predicted."""

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.key_sets import new_set, slot_in

LARGEST_SCORE = float(np.finfo(np.float32).max)
LOWEST, BEYOND_HIGHEST = -(1 << 31), 1 << 31  # of levels
_MOST_COMPARED = 128  # up to so many keys, comparing all pairs is the quickest way to sort


@kernel
def best_places(rows: Ints, scores: Floats, count: int) -> Ints:
    """Those of the best `count` distinct rows, by float32 scores. Row 0 is left out, and ties keep their order."""
    levels, places, listed, found = levels_of(scores), np.empty(count, np.int64), new_set(count), 0
    for place in range(len(rows)):
        levels[place] = levels[place] if rows[place] else LOWEST
    ceiling, passed = BEYOND_HIGHEST, 0
    while found < count and ceiling > LOWEST + 1:
        floor = max(floor_for(levels, 2 * passed + count - found, count // 2), LOWEST + 1)
        band = places_between(levels, floor, ceiling)
        keys = np.empty(len(band), np.int64)
        for at, place in enumerate(band):
            keys[at] = np.int64(levels[place]) << 32
        for at in falling_order(keys):
            row = int(rows[band[at]])
            slot = slot_in(listed, row)
            if found < count and not listed[slot]:
                listed[slot], places[found] = row, band[at]
                found += 1
        ceiling, passed = floor, passed + len(band)
    return places[:found]


@kernel
def nth_highest(scores: Floats, number: int) -> np.float32:
    """Of one or more float32 scores, counted from 1. The lowest, if there are fewer."""
    levels = levels_of(scores)
    floor, lowest = floor_for(levels, number, 0), np.float32(np.inf)
    for place in range(len(scores)):
        lowest = min(lowest, scores[place] if levels[place] >= floor else lowest)
    return lowest


@kernel
def levels_of(scores: Floats) -> Ints:
    """int32 that sort as the float32 scores do."""
    levels = np.empty(len(scores), np.int32)
    for place in range(len(scores)):
        bits = np.float32(scores[place]).view(np.int32)  # a view of the whole array is slow to compile
        levels[place] = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return levels


@inner_kernel
def floor_for(levels: Ints, count: int, spare: int) -> int:
    """A level that `count` of them reach, or all. At most `spare` more do, unless they are tied."""
    low, high, reached = LOWEST, BEYOND_HIGHEST, len(levels)
    while reached > count + spare and high - low > 1:
        middle, above = np.int32((low + high) >> 1), np.int32(0)
        for place in range(len(levels)):
            above = np.int32(above + (levels[place] >= middle))
        if above >= count:
            low, reached = int(middle), int(above)
        else:
            high = int(middle)
    return low


@kernel
def places_between(levels: Ints, floor: int, ceiling: int) -> Ints:
    places, found = np.empty(len(levels) + 1, np.uint32), np.uint64(0)
    for place in range(len(levels)):
        places[found] = place
        found += np.uint64(np.uint64(levels[place] - floor) < np.uint64(ceiling - floor))
    return places[:found]


@kernel
def falling_order(keys: Ints) -> Ints:
    """The places of int64 keys from the highest to the lowest. Ties keep their order."""
    order = np.empty(len(keys), np.uint32)
    if len(keys) <= _MOST_COMPARED:
        for place, key in enumerate(keys):
            above = 0
            for other in range(len(keys)):
                above += (keys[other] > key) | ((keys[other] == key) & (other < place))
            order[above] = place
        return order
    # A radix sort, a byte at a time. Flipping all but the sign makes high keys come first.
    moved, starts = np.empty(len(keys), np.uint32), np.empty(257, np.uint32)
    differing = 0
    for place, key in enumerate(keys):
        order[place], differing = place, differing | (key ^ keys[0])
    for shift in range(0, 64, 8):
        if not differing >> shift & 255:
            continue
        starts[:] = 0
        for key in keys:
            starts[((key ^ 0x7FFFFFFFFFFFFFFF) >> shift & 255) + 1] += 1
        for byte in range(256):
            starts[byte + 1] += starts[byte]
        for at in order:
            byte = (keys[at] ^ 0x7FFFFFFFFFFFFFFF) >> shift & 255
            moved[starts[byte]] = at
            starts[byte] += 1
        order, moved = moved, order
    return order
