"""Means and paired intervals over seeds."""

from collections.abc import Sequence

import numpy as np

# Student's t at 97.5%, by degrees of freedom. Between rows, the larger value is used.
T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 9: 2.262, 14: 2.145, 29: 2.045}


def paired_difference(values: Sequence[float], baseline: Sequence[float]) -> tuple[float, float | None]:
    """The mean difference between runs with the same seed, and the half-width of its 95% interval."""
    differences = np.subtract(values, baseline)
    if len(differences) < 2:
        return float(differences.mean()), None
    quantile = T_QUANTILES[max(degrees for degrees in T_QUANTILES if degrees < len(differences))]
    return float(differences.mean()), float(quantile * differences.std(ddof=1) / np.sqrt(len(differences)))
