"""The items whose vectors best match a user's interest: a matrix product, or a USearch index for large catalogues."""

from dataclasses import dataclass

import numpy as np
from usearch.index import Index

from marsrank.arrays import Floats, Ints
from marsrank.ranker.kernels import summing_kernel

EXACT_UP_TO = 20_000


@dataclass(frozen=True)
class ItemIndex:
    index: Index
    rows: Ints  # the catalogue row of each of the index's keys

    def search(self, interest: Floats, count: int) -> Ints:
        """int32 rows, best first."""
        rows: Ints = self.rows[self.index.search(interest, count, threads=1).keys].astype(np.int32)
        return rows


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
