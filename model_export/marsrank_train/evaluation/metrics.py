"""GAUC, AUC, log loss and calibration of scored rows."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from marsrank.arrays import Flags, Floats, Ints

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Scored:
    """One entry for each candidate of each example."""

    group: Ints  # GAUC compares rows within a group: an example, or in a labelled log a user
    history_length: Ints
    label: Flags
    score: Floats

    def __len__(self) -> int:
        return len(self.label)

    def where(self, chosen: Flags) -> "Scored":
        return Scored(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def with_score(self, score: Floats) -> "Scored":
        return replace(self, score=score)


def gauc(rows: Scored) -> float | None:
    """The mean AUC of the groups that have both labels. Ties count half."""
    if not len(rows):
        return None
    order = np.lexsort((rows.score, rows.group))
    group, score, label = rows.group[order], rows.score[order], rows.label[order]
    new_group = np.append(True, group[1:] != group[:-1])
    new_score = new_group | np.append(True, score[1:] != score[:-1])
    position = np.arange(len(order))
    tie, group = np.cumsum(new_score) - 1, np.cumsum(new_group) - 1
    rank = (np.bincount(tie, position) / np.bincount(tie))[tie] - position[new_group][group]
    positives = np.bincount(group, label)
    pairs = positives * (np.bincount(group) - positives)
    wins = np.bincount(group, rank * label) - positives * (positives - 1) / 2
    return float(np.mean(wins[pairs > 0] / pairs[pairs > 0])) if pairs.any() else None


def auc(rows: Scored) -> float | None:
    return gauc(replace(rows, group=np.zeros_like(rows.group)))


def log_loss(rows: Scored) -> float | None:
    likelihood = np.where(rows.label, rows.score, 1 - rows.score)
    return float(-np.log(np.maximum(likelihood, 1e-12)).mean()) if len(rows) else None


def reliability(rows: Scored) -> list[dict[str, Any]]:
    """Mean score against observed rate, in bins of equal size."""
    bins = np.array_split(np.argsort(rows.score, kind="stable"), CALIBRATION_BINS)
    return [
        {"rows": len(part), "score": float(rows.score[part].mean()), "observed": float(rows.label[part].mean())}
        for part in bins
        if len(part)
    ]


def calibration_error(rows: Scored) -> float | None:
    gaps = sum(part["rows"] * abs(part["score"] - part["observed"]) for part in reliability(rows))
    return float(gaps / len(rows)) if len(rows) else None


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
