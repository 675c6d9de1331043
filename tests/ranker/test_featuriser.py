import numpy as np
import pytest

from marsrank.events import DAY_MS, parse_time_ms
from marsrank.ranker.catalog.trend import RATES, Trend
from marsrank.ranker.model.features import Feature, FeatureGroup
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import CLICK_SPANS, default_signals
from marsrank.ranker.model.user_signals import CLICK_HALF_LIVES_MS

NOW_MS = 1_798_761_600_000


def featuriser(resolution_ms=1000, **fields):
    fields |= {"item": FeatureGroup(), "user": FeatureGroup(), "context": FeatureGroup()}
    return Featuriser(model_events=50, resolution_ms=resolution_ms, traffic=[100.0] * RATES, actions=[], **fields)


def ages_days(resolution_ms, ages_ms):
    times_ms, rows = NOW_MS - np.array([ages_ms], np.int64), np.ones((1, len(ages_ms)), np.int32)
    return featuriser(resolution_ms).read_history(np.array([NOW_MS]), rows, times_ms, np.zeros((1, 1), np.int64))[0][0]


def test_events_a_second_apart_keep_their_ages():
    assert ages_days(1000, [1000, 2000, 3000]) * 86400 == pytest.approx([1, 2, 3])


def test_a_model_of_whole_days_sees_only_ages_that_it_could_have_seen():
    assert ages_days(DAY_MS, [-5000, 0, 60_000, DAY_MS * 1.9, DAY_MS * 3]).tolist() == [1, 1, 1, 1, 3]


def test_a_users_signals_are_their_plain_sums():
    rows, at_ms = np.array([[4, 5, 4, 6, 0]], np.int32), NOW_MS + DAY_MS // 12
    ages_ms, skip_ages_ms = np.array([60, 60, 7200, 400_000]) * 1000, np.array([10, 20, 900]) * 1000
    own = featuriser(signals=default_signals(True), repeats=True, typical_age_days=2.0)
    times_ms = np.append(at_ms - ages_ms, 0)[None]
    _, values = own.read_history(np.array([at_ms]), rows, times_ms, at_ms - skip_ages_ms[None])

    log_ages = np.log(ages_ms / DAY_MS / 2)
    expected = {"idle": log_ages[0], "mean_age": log_ages.mean(), "span": log_ages[-1], "repeat_share": 1 / 4}
    expected |= {"length": np.log1p(4), "moments": np.log1p(3), "hour_sine": 0.5, "hour_cosine": 0.75**0.5}
    expected |= {"skips_in_a_row": np.log1p(2 * 2), "skipped_lately": np.log1p(DAY_MS / skip_ages_ms[0])}
    for span, half_life_ms in zip(CLICK_SPANS, CLICK_HALF_LIVES_MS, strict=True):
        for name, ages in (("choices", ages_ms), ("skips", skip_ages_ms)):
            expected[f"{name}_{span}"] = np.log1p(2 * np.exp2(-ages / half_life_ms).sum())
    scaled = {name: value * own.signals[name] for name, value in expected.items()}
    assert dict(zip(own.user_signals.names, values[0], strict=True)) == pytest.approx(scaled, abs=1e-4)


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
