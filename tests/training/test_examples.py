import numpy as np
import pytest

from marsrank.errors import MarsrankError
from marsrank.ranker.trend import RATES, decay
from marsrank_train.config import TrainConfig
from marsrank_train.data import past_trend
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.split import split_examples
from marsrank_train.generated.shop import GeneratedLog
from tests.shops import DAY, END, generate, timeline_of

ITEMS = [{"item_id": "a", "category": "x"}]


def dataset_of(log, **settings):
    config = TrainConfig(**settings)
    return Dataset(timeline_of(log, config), config)


def rows(*events, names=("user_id", "item_id", "timestamp")):
    return GeneratedLog([dict(zip(names, event, strict=True)) for event in events], ITEMS)


@pytest.fixture(scope="module")
def dataset():
    return dataset_of(generate(users=200))


def test_the_past_trend_is_a_plain_sum_over_earlier_events(dataset, monkeypatch):
    monkeypatch.setattr(past_trend, "CHUNK", 64)
    events, items = dataset.timeline.events, np.arange(len(dataset.timeline.item_ids))
    trend = past_trend.PastTrend(events, len(items))
    for at_ms in np.random.default_rng(0).choice(events.time_ms, 30):
        before, rank = events.time_ms < at_ms, trend.rank(np.array([at_ms]))
        expected = np.zeros((len(items), RATES))
        np.add.at(expected, events.item[before], decay(trend.newest_ms(rank) - events.time_ms[before]))
        assert trend.states(items[None], rank)[0, :, :RATES] == pytest.approx(expected, rel=1e-5, abs=1e-9)
        assert trend.totals(rank)[0] == pytest.approx(expected.sum(axis=0), rel=1e-5)


def test_a_history_holds_only_events_strictly_before_and_no_more_than_the_store_would():
    log = rows(*[("u", item, END + day * DAY) for item, day in zip("abcdef", (0, 1, 1, 2, 3, 4), strict=True)])
    assert dataset_of(log, stored_events=4).examples.history_length.tolist() == [0, 1, 1, 3, 4, 4]


def test_negatives_exist_by_then_or_are_chosen_next_and_never_come_from_past_the_split(dataset):
    split, events = split_examples(dataset, TrainConfig()), dataset.timeline.events
    examples = split.train[dataset.examples.history_length[split.train] > 0]
    drawn = dataset.candidates(examples, 8, split.at_ms, np.random.default_rng(0))
    times, at_ms = events.time_ms[drawn.rows], dataset.examples.time_ms(examples)[:, None]
    assert (times[:, 1:5] < at_ms).all()
    assert (times[:, 5:] >= at_ms).all()
    assert times.max() < split.at_ms <= dataset.examples.time_ms(split.validation).min()
    assert not (drawn.real & (events.item[drawn.rows] == events.item[drawn.rows[:, :1]]))[:, 1:].any()


def test_no_fit_sees_the_calibration_rows(dataset):
    split = split_examples(dataset, TrainConfig())
    assert len(split.calibration) and len(split.newest)
    assert not set(split.calibration) & {*split.train, *split.newest}


def test_impressions_train_and_stay_out_of_histories():
    names = ("user_id", "item_id", "timestamp", "label", "request_id")
    log = rows(("u", "a", END, 0, "r1"), ("u", "b", END + 9, 1, "r1"), ("u", "c", END + 20, 0, "r2"), names=names)
    examples = dataset_of(log).examples
    assert examples.shown.tolist() == [2, 1]
    assert examples.history_length.tolist() == [0, 1]
    assert examples.time_ms().tolist() == [END * 1000, (END + 20) * 1000]


def test_other_actions_enter_histories_and_are_not_predicted():
    names = ("user_id", "item_id", "timestamp", "action")
    log = rows(("u", "a", END, "view"), ("u", "a", END + 5, "buy"), names=names)
    assert dataset_of(log, positive_actions=["buy"]).examples.history_length.tolist() == [1]
    with pytest.raises(MarsrankError, match="'purchase', but the log's actions are: 'buy', 'view'"):
        dataset_of(log, positive_actions=["purchase"])


@pytest.mark.parametrize(("offsets", "seconds"), [((0, 7, 90), 1), ((0, DAY, 3 * DAY), DAY), ((0, DAY - 3600), DAY)])
def test_the_resolution_is_the_logs_own(offsets, seconds):
    log = rows(*[("u", "a", END + offset) for offset in offsets])
    assert dataset_of(log).featuriser.resolution_ms == seconds * 1000


def test_a_log_with_no_returning_user_is_refused():
    with pytest.raises(MarsrankError, match="users who return"):
        split_examples(dataset_of(rows(*[(f"u{n}", "a", END + n) for n in range(30)])), TrainConfig())
