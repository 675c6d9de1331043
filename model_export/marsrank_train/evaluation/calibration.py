"""A strictly increasing map from a network's logits to probabilities."""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats
from marsrank_train.evaluation.metrics import Scored, sigmoid

# A pull towards leaving the logits alone, worth a few dozen rows. It decides when there are hardly any.
PRIOR_WEIGHT = 10.0
LEAST_SCALE = 0.05


class Calibrator(NamedTuple):
    scale: float = 1.0
    shift: float = 0.0

    def __call__(self, logits: Floats) -> Floats:
        return sigmoid(logits * self.scale + self.shift)


def fit_calibrator(rows: Scored) -> Calibrator:
    """Platt scaling, by Newton's method with a bounded step."""
    design = np.stack([rows.score, np.ones(len(rows))], axis=1)
    prior = np.array(Calibrator())
    fitted = prior.copy()
    for _ in range(100):
        predicted = sigmoid(design @ fitted)
        gradient = design.T @ (predicted - rows.label) + PRIOR_WEIGHT * (fitted - prior)
        curvature = (design.T * (predicted * (1 - predicted))) @ design + PRIOR_WEIGHT * np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        if fitted[0] - step[0] < LEAST_SCALE:
            step = np.array([fitted[0] - LEAST_SCALE, gradient[1] / curvature[1, 1]])
        fitted -= step / max(1.0, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-7:
            break
    return Calibrator(float(fitted[0]), float(fitted[1]))
