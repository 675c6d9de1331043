"""A strictly increasing map from a head's logits to those of probabilities."""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints

# A pull towards the prior, worth a few hundred rows. It decides when there are hardly any.
PRIOR_WEIGHT = 50.0
LEAST_SCALE = 0.05


class Calibrator(NamedTuple):
    scale: float = 1.0
    shift: float = 0.0


def fit_calibrator(logits: Floats, labels: Ints, prior: Calibrator | None = None) -> Calibrator:
    """Platt scaling, by Newton's method with a bounded step."""
    design = np.stack([logits, np.ones(len(logits))], axis=1)
    # With no prior, the shift starts where the mean logit meets the click rate: a head for choices is far from it.
    rate = (labels.sum() + 1) / (len(labels) + 2)
    start = np.array(prior or Calibrator(shift=np.log(rate / (1 - rate)) - logits.mean()))
    fitted = start.copy()
    for _ in range(100):
        predicted = (1 + np.tanh(design @ fitted / 2)) / 2
        gradient = design.T @ (predicted - labels) + PRIOR_WEIGHT * (fitted - start)
        curvature = (design.T * (predicted * (1 - predicted))) @ design + PRIOR_WEIGHT * np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        if fitted[0] - step[0] < LEAST_SCALE:
            step = np.array([fitted[0] - LEAST_SCALE, gradient[1] / curvature[1, 1]])
        fitted -= step / max(1.0, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-7:
            break
    return Calibrator(float(fitted[0]), float(fitted[1]))
