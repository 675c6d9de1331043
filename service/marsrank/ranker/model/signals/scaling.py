"""Brings a candidate's raw signals into the range that a model reads."""

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import inner_kernel

AS_IT_IS = 0  # in place of a scale, for a signal that its family has scaled
_ONE_BITS, _BITS_A_UNIT = 0x3F800000, np.float32(1 / (4 * 2**23))


@inner_kernel
def compressed(signal: np.float32, scale: np.float32) -> np.float32:
    """A float's bits, read as an integer, rise with its logarithm. That is many times quicker than the exact one."""
    bits = np.float32(signal * scale + np.float32(1)).view(np.int32)
    return np.float32(np.int32(bits - np.int32(_ONE_BITS))) * _BITS_A_UNIT


@inner_kernel
def write_listed(raw: Floats, raw_columns: Ints, scales: Floats, signals: Floats) -> None:
    """Takes runs of columns that are adjacent in `raw` too, since a loop over those is vectorised."""
    stop = 0
    while stop < len(scales):
        start, stop = stop, stop + 1
        while stop < len(scales) and raw_columns[stop] == raw_columns[stop - 1] + 1:
            stop += 1
        first, own_scales = raw_columns[start], scales[start:stop]
        for user in range(len(raw)):
            for place in range(raw.shape[1]):
                values, written = raw[user, place, first:], signals[user, place, start:]
                for column in range(stop - start):
                    value, scale = values[column], own_scales[column]
                    written[column] = value if scale == AS_IT_IS else compressed(value, scale)
