"""The items whose vectors best match a user's interest: a matrix product, or a USearch index for large catalogues."""

from dataclasses import dataclass

import numba  # noqa: F401  # It starts the C++ runtime before USearch can upset it: see cpp_runtime.py.
import numpy as np
from usearch.index import Index as Index

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.kernels import kernel, summing_kernel
from marsrank.ranker.model.cpp_runtime import mend_after_usearch

mend_after_usearch()  # the program may have imported it first

EXACT_UP_TO = 20_000
SEARCH_BREADTH = 40


@dataclass(frozen=True)
class ItemIndex:
    index: Index
    rows: Ints  # the catalogue row of each of the index's keys

    def __post_init__(self) -> None:
        self.index.expansion_search = SEARCH_BREADTH  # type: ignore[misc]

    def search(self, interest: Floats, count: int) -> Ints:
        """int32 rows, best first."""
        rows: Ints = self.rows[self.index.search(interest, count, threads=1).keys].astype(np.int32)
        return rows


class CompactVectors:
    """A small catalogue's vectors in eight bits. Reading them is most of what a product costs."""

    def __init__(self, width: int) -> None:
        self._whole: Ints = np.zeros((0, width), np.int8)
        self._scales: Floats = np.zeros(0, np.float32)

    def update(self, vectors: Floats, rows: Ints) -> None:
        size = int(rows.max(initial=0)) + 1
        self._whole, self._scales = with_room(self._whole, size), with_room(self._scales, size)
        self._scales[rows] = np.abs(vectors[rows]).max(axis=1) / 127 + 1e-30
        self._whole[rows] = np.rint(vectors[rows] / self._scales[rows, None])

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
    largest, wanted = 1e-30, np.empty(len(interest), np.int16)
    for value in interest:
        largest = max(largest, abs(value))
    for axis, value in enumerate(interest):
        wanted[axis] = value / largest * 1023
    products = np.empty(size, np.float32)
    for row in range(size):
        product = np.int32(0)
        for axis in range(len(wanted)):
            product = np.int32(product + np.int32(whole[row, axis]) * np.int32(wanted[axis]))
        products[row] = np.float32(product) * scales[row]
    return products
