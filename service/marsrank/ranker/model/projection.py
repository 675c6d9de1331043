"""Shortens a feature's vectors to the few directions in which items differ most."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel

from marsrank.arrays import Floats, Ints
from marsrank.ranker.vectors import from_base64, to_base64, vector_or_none

WIDTH = 64
FITTED_VECTORS, VECTORS_AT_ONCE = 20_000, 4096
# Arrays that were kept in a Projection would break its comparison with another.
_decoded = lru_cache(maxsize=32)(from_base64)


class Projection(BaseModel):
    """It takes the mean off first. All embeddings of one shop share much, and would otherwise all look alike."""

    length: int  # of the vectors that it reads
    width: int
    mean: str  # base64 of float32 [length]
    axes: str  # base64 of float32 [width, length]

    @classmethod
    def fit(cls, values: Iterable[Any]) -> "Projection | None":
        """To the vectors of the most common length. None if there is no vector."""
        given = [value for value in values if value is not None]
        sample = given[:: len(given) // FITTED_VECTORS + 1]
        vectors = [vector for vector in map(vector_or_none, sample) if vector is not None]
        if not vectors:
            return None
        [(length, _)] = Counter(map(len, vectors)).most_common(1)
        units = _unit(np.stack([vector for vector in vectors if len(vector) == length]))
        mean = units.sum(axis=0) / (len(units) + 1)  # a little short, so that even a lone vector keeps a direction
        units -= mean
        axes = np.linalg.eigh((units.T @ units).astype(np.float64)).eigenvectors.T[::-1][:WIDTH]
        return cls(length=length, width=len(axes), mean=to_base64(mean), axes=to_base64(axes))

    def write(self, values: Sequence[Any], target: Floats) -> Ints:
        """Writes each value that is a vector of the right length to its row, at length 1. Returns those rows."""
        mean, axes, written = _decoded(self.mean), _decoded(self.axes).reshape(self.width, -1), list[int]()
        for start in range(0, len(values), VECTORS_AT_ONCE):
            vectors = {
                row: vector
                for row, value in enumerate(values[start : start + VECTORS_AT_ONCE], start)
                if value is not None and (vector := vector_or_none(value)) is not None and len(vector) == self.length
            }
            if vectors:
                # Not `@`: BLAS would start a spinning thread for each of the host's cores.
                target[list(vectors)] = _unit(np.einsum("nl,wl->nw", _unit(np.stack([*vectors.values()])) - mean, axes))
                written += vectors
        return np.array(written, np.int64)


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-18))
    return units
