"""Small sets of integers, for use inside kernels."""

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.kernels import inner_kernel, kernel


@kernel
def new_set(entries: int) -> Ints:
    size = 16
    while size < 2 * entries:
        size *= 2
    return np.zeros(size, np.int64)


@inner_kernel
def slot_in(keys: Ints, key: int) -> int:
    """Where a key other than 0 is, or belongs, in an open-addressed set."""
    slot = ((key * 0x1E3779B97F4A7C15) >> 32) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot
