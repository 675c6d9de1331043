"""Brings a candidate's raw signals into the range that a model reads."""

import numpy as np

from marsrank.arrays import Floats
from marsrank.ranker.kernels import inner_kernel

AS_IT_IS = 0  # in place of a scale, for a signal that its family has scaled
_ONE_BITS, _BITS_A_UNIT = 0x3F800000, np.float32(1 / (4 * 2**23))


@inner_kernel
def compressed(signal: np.float32, scale: np.float32) -> np.float32:
    """A float's bits, read as an integer, rise with its logarithm. That is many times quicker than the exact one."""
    bits = np.float32(signal * scale + np.float32(1)).view(np.int32)
    return np.float32(np.int32(bits - np.int32(_ONE_BITS))) * _BITS_A_UNIT


@inner_kernel
def compress(values: Floats, scales: Floats) -> None:
    """In place, and by scales that repeat. Both are flat, since only a long loop is vectorised well."""
    for start in range(0, len(values), len(scales)):
        part = values[start : start + len(scales)]
        for place in range(len(part)):
            value, scale = part[place], scales[place]
            part[place] = value if scale == AS_IT_IS else compressed(value, scale)
