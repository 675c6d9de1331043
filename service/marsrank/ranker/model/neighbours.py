"""The items whose vectors best match a user's interest: a matrix product, or a USearch index for large catalogues."""

from dataclasses import dataclass

import numba  # noqa: F401  # It starts the C++ runtime before USearch can upset it: see cpp_runtime.py.
import numpy as np
from usearch.index import Index as Index
from usearch.index import Matches

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.kernels import kernel, summing_kernel
from marsrank.ranker.model.cpp_runtime import mend_after_usearch

mend_after_usearch()  # the program may have imported it first

EXACT_UP_TO = 20_000
SEARCH_BREADTH = 40
_LENGTH, _LARGEST_SUM, _ROWS_AT_ONCE = 127, 32_767, 4096  # of compact vectors


@dataclass(frozen=True)
class ItemIndex:
    index: Index
    rows: Ints  # the catalogue row of each of the index's keys

    def __post_init__(self) -> None:
        self.index.expansion_search = SEARCH_BREADTH  # type: ignore[misc]

    def search(self, interests: Floats, count: int) -> list[Ints]:
        """For each of [B, D], int32 rows, best first. Searches that follow each other find the index in the cache."""
        found = self.index.search(interests, count, threads=1)
        keys, counts = ([found.keys], [len(found)]) if isinstance(found, Matches) else (found.keys, found.counts)
        return [self.rows[own[:size]].astype(np.int32) for own, size in zip(keys, counts, strict=True)]


class CompactVectors:
    """Vectors in eight bits, axis by axis. So products are summed in 16 bits, many at once, and err by about 2%."""

    def __init__(self, width: int) -> None:
        self._whole: Ints = np.zeros((width + -width % 4, 0), np.int8)
        self._scales: Floats = np.zeros(0, np.float32)

    def update(self, vectors: Floats, rows: Ints) -> None:
        self._scales = with_room(self._scales, int(rows.max(initial=0)) + 1)
        if more := len(self._scales) - self._whole.shape[1]:
            self._whole = np.pad(self._whole, ((0, 0), (0, more)))
        self._scales[rows] = np.linalg.norm(vectors[rows].astype(np.float64), axis=1) / _LENGTH + 1e-30
        self._whole[: vectors.shape[1], rows] = np.rint(vectors[rows] / self._scales[rows, None]).T

    def matches(self, interest: Floats, size: int) -> Floats:
        """With each of the first rows, times a factor that depends on the interest alone."""
        return _compact_matches(self._whole, self._scales, interest, size)


def build_index(vectors: Floats, threads: int = 0) -> Index | None:
    """An index whose keys are places in `vectors`, or None if a matrix product is as quick. It is slow to build."""
    if len(vectors) <= EXACT_UP_TO:
        return None
    index = Index(ndim=vectors.shape[1], metric="ip", dtype="bf16", connectivity=16, expansion_add=64)
    index.add(np.arange(len(vectors)), np.ascontiguousarray(vectors, np.float32), threads=threads)
    return index


@summing_kernel
def matches(vectors: Floats, rows: Ints, interest: Floats) -> Floats:
    """`vectors[rows] @ interest`, in float32. BLAS would start a spinning thread for each of the host's cores."""
    products = np.empty(len(rows), np.float32)
    for place, row in enumerate(rows):
        product = np.float32(0)
        for axis in range(len(interest)):
            product += vectors[row, axis] * interest[axis]
        products[place] = product
    return products


@kernel
def _compact_matches(whole: Ints, scales: Floats, interest: Floats, size: int) -> Floats:
    # A product is at most that of the two lengths, each of which rounding may have raised.
    rounding, squares = np.sqrt(len(interest)) / 2, 1e-60
    for value in interest:
        squares += np.float64(value) ** 2
    gain = (_LARGEST_SUM / (_LENGTH + rounding) - rounding) / np.sqrt(squares)
    products, sums = np.empty(size, np.float32), np.empty(_ROWS_AT_ONCE, np.int16)
    wanted = np.zeros(len(whole), np.int16)
    for axis, value in enumerate(interest):
        wanted[axis] = np.rint(value * gain)
    for start in range(0, size, _ROWS_AT_ONCE):
        own, own_scales = products[start : start + _ROWS_AT_ONCE], scales[start:]
        sums[:] = 0
        for axis in range(0, len(whole), 4):  # with one axis a pass, loading and storing the sums takes most of it
            a, b, c, d = whole[axis, start:], whole[axis + 1, start:], whole[axis + 2, start:], whole[axis + 3, start:]
            of_a, of_b, of_c, of_d = wanted[axis], wanted[axis + 1], wanted[axis + 2], wanted[axis + 3]
            for row in range(len(own)):
                sums[row] += a[row] * of_a + b[row] * of_b + c[row] * of_c + d[row] * of_d
        for row in range(len(own)):
            own[row] = np.float32(sums[row]) * own_scales[row]
    return products
