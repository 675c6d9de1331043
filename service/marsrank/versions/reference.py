"""What traffic looked like in training: the distributions that drift is measured against."""

import numpy as np
from pydantic import BaseModel

from marsrank.arrays import Floats

BINS = 10
# Torch and ONNX Runtime differ in the last digits, which must not move a common value across an edge.
EDGE_MARGIN = 1e-4


class Distribution(BaseModel):
    signal: str  # lambda, alpha, score, idle_days, route or unknown_items
    route: str = ""
    tier: str = ""
    k: str = ""
    edges: list[float]  # a value belongs to the first bin whose edge it does not exceed
    shares: list[float]
    samples: int

    @classmethod
    def of(
        cls, signal: str, values: Floats, edges: list[float] | None = None, route: str = "", tier: str = "", k: str = ""
    ) -> "Distribution":
        if edges is None:
            deciles = np.unique(np.quantile(values, np.arange(1, BINS) / BINS, method="lower")).astype(np.float64)
            edges = (deciles * (1 + EDGE_MARGIN)).tolist()
        counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
        shares = (counts / len(values)).tolist()
        return cls(signal=signal, route=route, tier=tier, k=k, edges=edges, shares=shares, samples=len(values))


class Reference(BaseModel):
    distributions: list[Distribution]
    longest_silence_ms: int  # the longest gap between two events near the end of the log
