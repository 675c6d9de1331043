"""Measures of lists and of click probabilities, and paired intervals."""

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.versions.quality import TOP, Difference

CALIBRATION_BINS = 10
# Student's t at 97.5%, by degrees of freedom. Between rows, the larger value is used.
T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 7: 2.365, 9: 2.262, 14: 2.145, 29: 2.045, 120: 1.98}


def list_gains(lists: Ints, chosen: Ints) -> Floats:
    """The NDCG of lists with one right answer each: [..., requests, length], [requests] -> [..., requests]."""
    gains: Floats = (lists == chosen[:, None]) @ (1 / np.log2(np.arange(lists.shape[-1]) + 2))
    return gains


def paired(differences: Floats, units: Ints) -> Difference:
    """The mean and its 95% interval. Rows of one unit, such as a user, are not independent, and count as one."""
    _, unit, counts = np.unique(units, return_inverse=True, return_counts=True)
    return paired_totals(np.bincount(unit, differences).astype(np.float64), counts)


def paired_totals(totals: Floats, counts: Ints) -> Difference:
    """The same, from each unit's sum of differences and its number of rows."""
    mean, units = float(totals.sum() / counts.sum()), len(totals)
    if units < 2:
        return Difference(mean=mean, margin=None)
    error = np.sqrt(((totals - mean * counts) ** 2).sum() * units / (units - 1)) / counts.sum()
    return Difference(mean=mean, margin=T_QUANTILES[max(row for row in T_QUANTILES if row < units)] * error)


def log_losses(scores: Floats, labels: Flags) -> Floats:
    losses: Floats = -np.log(np.maximum(np.where(labels, scores, 1 - scores), 1e-9))
    return losses


def auc(scores: Floats, labels: Flags) -> float | None:
    """Ties count half."""
    if labels.all() or not labels.any():
        return None
    negatives, positives = np.sort(scores[~labels]), scores[labels]
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def reliability(scores: Floats, labels: Flags) -> tuple[list[float], list[float]]:
    """The mean score and the observed rate, in bins of equal size. Equal scores share their mean label."""
    _, tie, counts = np.unique(scores, return_inverse=True, return_counts=True)
    observed = (np.bincount(tie, labels) / counts)[tie]
    bins = np.array_split(np.argsort(scores), min(CALIBRATION_BINS, len(scores)))
    return [float(scores[part].mean()) for part in bins], [float(observed[part].mean()) for part in bins]


def calibration_error(scores: Floats, labels: Flags) -> float:
    return float(np.abs(np.subtract(*reliability(scores, labels))).mean())


def slate_ndcg(scores: Floats, labels: Flags, slates: Ints) -> float | None:
    """The mean NDCG of the slates that have both labels. Equal scores share their places."""

    def gains(by: Floats) -> Floats:
        order = np.lexsort((-by, slate))
        own, value = slate[order], by[order]
        place = np.arange(len(own)) - own.searchsorted(own)
        tie = np.cumsum(np.append(True, (own[1:] != own[:-1]) | (value[1:] != value[:-1]))) - 1
        discount = np.bincount(tie, (place < TOP) / np.log2(place + 2)) / np.bincount(tie)
        return np.bincount(own, labels[order] * discount[tie]).astype(np.float64)

    _, slate, sizes = np.unique(slates, return_inverse=True, return_counts=True)
    clicks = np.bincount(slate, labels)
    mixed = (clicks > 0) & (clicks < sizes)
    return float((gains(scores)[mixed] / gains(labels * 1.0)[mixed]).mean()) if mixed.any() else None
