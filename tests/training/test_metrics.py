import numpy as np
import pytest

from marsrank_train.evaluation.calibration import fit_calibrator
from marsrank_train.evaluation.metrics import Scored, auc, calibration_error, gauc, log_loss, sigmoid
from marsrank_train.experiment.intervals import paired_difference


def scored(group, label, score):
    return Scored(np.array(group), np.ones(len(group), int), np.array(label, bool), np.array(score, float))


def test_gauc_averages_groups_and_counts_ties_half():
    rows = scored([0, 0, 0, 1, 1, 2], [1, 0, 0, 1, 0, 1], [0.5, 0.5, 0.1, 0.2, 0.9, 0.3])
    assert gauc(rows) == pytest.approx((0.75 + 0) / 2)
    assert auc(rows) == pytest.approx(3.5 / 9)
    assert log_loss(scored([0, 0], [1, 0], [0.5, 0.75])) == pytest.approx(1.5 * np.log(2))


def test_the_calibrator_finds_a_known_map_and_never_reverses_the_order():
    random = np.random.default_rng(0)
    logits = random.normal(size=100_000)
    rows = scored(np.zeros(len(logits), int), random.random(len(logits)) < sigmoid(2 * logits - 3), logits)
    calibrator = fit_calibrator(rows)
    assert calibrator == pytest.approx((2, -3), abs=0.06)
    assert (
        calibration_error(rows.with_score(calibrator(logits)))
        < 0.005
        < calibration_error(rows.with_score(sigmoid(logits)))
    )
    assert fit_calibrator(rows.with_score(-logits)).scale > 0


def test_a_paired_interval_ignores_what_the_seeds_share():
    assert paired_difference([0.71, 0.82, 0.93], [0.7, 0.8, 0.9]) == pytest.approx((0.02, 4.303 * 0.01 / 3**0.5))
    assert paired_difference([0.7], [0.6])[1] is None
