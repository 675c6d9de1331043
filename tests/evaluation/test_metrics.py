import numpy as np
import pytest

from marsrank.evaluation.metrics import auc, calibration_error, list_gains, log_losses, paired, slate_ndcg


def test_a_list_earns_by_the_place_of_the_chosen_item():
    lists = np.array([[7, 8, 9], [7, 8, 9], [7, 8, 9]])
    assert list_gains(lists, np.array([7, 9, 1])) == pytest.approx([1, 0.5, 0])


def test_click_measures_have_their_textbook_values():
    labels, scores = np.array([1, 0, 0, 1, 0, 1], bool), np.array([0.5, 0.5, 0.1, 0.2, 0.9, 0.3])
    assert auc(scores, labels) == pytest.approx(3.5 / 9)
    assert auc(scores, np.ones(6, bool)) is None
    assert log_losses(np.array([0.5, 0.75]), labels[:2]) == pytest.approx([np.log(2), np.log(4)])


def test_a_slate_counts_only_with_both_labels_and_ties_gain_nothing_from_their_order():
    slates, labels = np.array([0, 0, 0, 1, 1, 2, 3, 3]), np.array([0, 0, 1, 1, 0, 1, 0, 0], bool)
    scores = np.array([0.3, 0.2, 0.1, 0.5, 0.5, 0.9, 0.1, 0.2])
    assert slate_ndcg(scores, labels, slates) == pytest.approx((0.5 + (1 + 1 / np.log2(3)) / 2) / 2)
    assert slate_ndcg(scores[5:], labels[5:], slates[5:]) is None


def test_calibration_error_tells_true_probabilities_from_false_ones():
    random = np.random.default_rng(0)
    truth = random.random(100_000)
    labels = random.random(len(truth)) < truth
    assert calibration_error(truth, labels) < 0.005
    assert calibration_error(truth / 2, labels) == pytest.approx(0.25, abs=0.01)
    assert calibration_error(np.full(len(truth), labels.mean()), np.sort(labels)) == pytest.approx(0, abs=1e-9)


def test_a_paired_interval_is_students():
    difference = paired(np.array([0.01, 0.02, 0.03]), np.arange(3))
    assert (difference.mean, difference.margin) == pytest.approx((0.02, 4.303 * 0.01 / 3**0.5))
    assert paired(np.array([0.1, 0.3]), np.zeros(2, int)).margin is None


def test_an_interval_holds_the_truth_95_times_in_100_although_a_users_rows_agree():
    random, missed = np.random.default_rng(0), 0
    for _ in range(600):
        users = np.repeat(np.arange(150), random.integers(1, 30, 150))
        difference = paired(random.normal(size=150)[users] + random.normal(0, 0.3, len(users)), users)
        missed += difference.clearly_above or difference.clearly_below
    assert 15 <= missed <= 45
