import numpy as np
import pytest

from marsrank.events import DAY_MS, parse_time_ms
from marsrank.ranker.features import Feature, FeatureGroup
from marsrank.ranker.featuriser import Featuriser
from marsrank.ranker.trend import RATES, Counts

NOW_MS = 1_798_761_600_000


def featuriser(resolution_ms):
    scopes = {"item": FeatureGroup(), "user": FeatureGroup(), "context": FeatureGroup()}
    return Featuriser(model_events=50, resolution_ms=resolution_ms, traffic=[100.0] * RATES, actions=[], **scopes)


def test_events_a_second_apart_keep_their_ages():
    ages = featuriser(1000).ages_days(NOW_MS, NOW_MS - np.array([1000, 2000, 3000]))
    assert ages * 86400 == pytest.approx([1, 2, 3])


def test_a_model_of_whole_days_sees_only_ages_that_it_could_have_seen():
    ages_ms = np.array([-5000, 0, 60_000, DAY_MS * 1.9, DAY_MS * 3]).astype(np.int64)
    assert featuriser(DAY_MS).ages_days(NOW_MS, NOW_MS - ages_ms).tolist() == [1, 1, 1, 1, 3]


@pytest.mark.parametrize("value", [1798761600, 1798761600000, "1798761600", "2027-01-01", "2027-01-01T01:00:00+01:00"])
def test_spellings_of_one_time(value):
    assert parse_time_ms(value) == NOW_MS


def test_counts_halve_at_each_half_life():
    counts = Counts.of(["a", "b"], np.array([0, 1]), np.array([NOW_MS - 14 * DAY_MS, NOW_MS]))
    assert counts.decayed[0, 2:] == pytest.approx([2**-7, 0.5, 2 ** (-14 / 120), 1])


def test_trend_inputs_stay_put_when_traffic_grows():
    def inputs(scale):
        state = np.array([*[1000.0 * scale] * RATES, NOW_MS - 3 * DAY_MS, 1])
        return state @ featuriser(1000).mixing(np.full(RATES, 10_000.0 * scale), NOW_MS)

    assert inputs(1) == pytest.approx([*[10] * RATES, 3])
    assert inputs(1000) == pytest.approx(inputs(1))


def test_declared_features_become_tokens_and_ranks():
    category = Feature(name="category", kind="categorical", values=["a", "b"], slots=2)
    scope = FeatureGroup(features=[category, Feature(name="Price", kind="numeric", quantiles=[1, 2, 100])])
    records = [{"category": "b| a", "price": "2"}, {"category": "never seen", "price": "n/a"}, {"Price": "1e9"}]
    encoded = scope.with_attributes(scope.encode({}, 3), records, np.arange(3))
    assert encoded.tokens.tolist() == [[2, 3], [1, 0], [1, 0]]
    assert encoded.numbers.tolist() == [[0, 1], [0, 0], [1, 1]]
