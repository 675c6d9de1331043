import numpy as np
import pytest

from marsrank.events import DAY_MS, parse_time_ms
from marsrank.ranker.catalog.trend import RATES, Trend
from marsrank.ranker.model.features import Feature, FeatureGroup
from marsrank.ranker.model.featuriser import Featuriser

NOW_MS = 1_798_761_600_000


def featuriser(resolution_ms=1000):
    groups = {"item": FeatureGroup(), "user": FeatureGroup(), "context": FeatureGroup()}
    return Featuriser(model_events=50, resolution_ms=resolution_ms, traffic=[100.0] * RATES, actions=[], **groups)


def ages_days(resolution_ms, ages_ms):
    times_ms, rows = NOW_MS - np.array([ages_ms], np.int64), np.ones((1, len(ages_ms)), np.int32)
    return featuriser(resolution_ms).read_history(np.array([NOW_MS]), rows, times_ms, np.zeros((1, 1), np.int64))[0][0]


def test_events_a_second_apart_keep_their_ages():
    assert ages_days(1000, [1000, 2000, 3000]) * 86400 == pytest.approx([1, 2, 3])


def test_a_model_of_whole_days_sees_only_ages_that_it_could_have_seen():
    assert ages_days(DAY_MS, [-5000, 0, 60_000, DAY_MS * 1.9, DAY_MS * 3]).tolist() == [1, 1, 1, 1, 3]


@pytest.mark.parametrize("value", [1798761600, 1798761600000, "1798761600", "2027-01-01", "2027-01-01T01:00:00+01:00"])
def test_spellings_of_one_time(value):
    assert parse_time_ms(value) == NOW_MS


def test_counts_halve_at_each_half_life():
    trend = Trend()
    trend.add_items(2)
    trend.count_events(np.array([1, 2]), np.array([NOW_MS - 14 * DAY_MS, NOW_MS]), np.ones(2))
    assert (trend.counts[1] * trend.left())[2:] == pytest.approx([2**-7, 0.5, 2 ** (-14 / 120), 1])


def test_declared_features_become_tokens_and_ranks():
    category = Feature(name="category", kind="categorical", values=["a", "b"], slots=2)
    scope = FeatureGroup(features=[category, Feature(name="Price", kind="numeric", quantiles=[1, 2, 100])])
    records = [{"category": "b| a", "price": "2"}, {"category": "never seen", "price": "n/a"}, {"Price": "1e9"}]
    encoded = scope.with_attributes(scope.encode({}, 3), records, np.arange(3))
    assert encoded.tokens.tolist() == [[2, 3], [1, 0], [1, 0]]
    assert encoded.numbers.tolist() == [[0, 1], [0, 0], [1, 1]]
