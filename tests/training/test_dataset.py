import numpy as np
import pytest

from marsrank.evaluation.metrics import calibration_error
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.timeline import load_timeline
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.model.signals.inputs import Past
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.negatives import Negatives
from marsrank_train.generated.shop import GeneratedLog
from marsrank_train.training.calibration import fit_calibrator
from tests.shops import DAY, END, generate, timeline_of


@pytest.fixture
def dataset_of(tmp_path):
    def read(*events, names=("user_id", "item_id", "timestamp"), **settings):
        config = TrainConfig().changed(**settings)
        path, _ = GeneratedLog([dict(zip(names, row, strict=True)) for row in events], [{"item_id": "a"}]).write(
            tmp_path
        )
        with open_log(path, None, ReadOptions(), config.features.kinds) as log:
            return Dataset(load_timeline(log.db, config.features.kinds, (), config.positive_actions), config)

    return read


def lengths(dataset, table):
    return np.count_nonzero(dataset.histories(table, np.arange(len(table))).rows, axis=1).tolist()


def test_a_history_holds_only_events_strictly_before_and_no_more_than_the_store_would(dataset_of):
    events = [("u", item, END + day * DAY) for item, day in zip("abcdef", (0, 1, 1, 2, 3, 4), strict=True)]
    dataset = dataset_of(*events, stored_events=4)
    assert lengths(dataset, dataset.timeline.events) == [0, 1, 1, 3, 4, 4]


def test_impressions_stay_out_of_histories(dataset_of):
    names = ("user_id", "item_id", "timestamp", "label", "request_id")
    dataset = dataset_of(
        ("u", "a", END, 0, "r1"), ("u", "b", END + 9, 1, "r1"), ("u", "c", END + 20, 0, "r2"), names=names
    )
    assert lengths(dataset, dataset.timeline.impressions.rows) == [0, 0, 1]


def test_other_actions_enter_histories_and_are_not_predicted(dataset_of):
    events = [("u", "a", END, "view"), ("u", "b", END + 2, "view"), ("u", "a", END + 5, "buy")]
    dataset = dataset_of(*events, names=("user_id", "item_id", "timestamp", "action"), positive_actions=["buy"])
    assert dataset.history_lengths(dataset.timeline.events, dataset.targets).tolist() == [2]


@pytest.mark.parametrize(("offsets", "seconds"), [((0, 7, 90), 1), ((0, DAY, 3 * DAY), DAY), ((0, DAY - 3600), DAY)])
def test_the_resolution_is_the_logs_own(dataset_of, offsets, seconds):
    assert dataset_of(*[("u", "a", END + offset) for offset in offsets]).featuriser.resolution_ms == seconds * 1000


def test_negatives_exist_by_then_and_are_drawn_at_the_rates_that_correct_them():
    config, catalog = TrainConfig(), Catalog()
    dataset = Dataset(timeline_of(generate(users=200, items=400), config), config)
    timeline, example = dataset.timeline, dataset.targets[len(dataset.targets) // 2]
    at_ms, users = int(timeline.events.time_ms[example]), 3000
    catalog.add(timeline.item_ids)
    Replay(timeline, catalog).advance(at_ms)
    histories = dataset.histories(timeline.events, np.full(users, example))
    weights = np.ones((*histories.rows[:, :50].shape, 2), np.float32)
    past = Past(*histories[:3], weights, histories.skipped_rows, np.full(users, at_ms))
    existing = np.flatnonzero(dataset.first_ms < at_ms).astype(np.int32)
    rows, log_rates = Negatives(timeline, dataset.first_ms, catalog, 0).draw(
        at_ms, np.full(users, existing[0]), past, np.tile(existing[:20], (users, 1))
    )
    assert set(rows.ravel()) == set(existing) and len(existing) < 400
    rates = np.zeros(len(dataset.first_ms))
    rates[rows] = np.exp(log_rates)
    drawn = np.bincount(rows[:, 1:].ravel(), minlength=len(rates))
    assert (np.abs(drawn - rates * users) <= 5 * np.sqrt(rates * users)).all()


def test_the_calibrator_finds_a_known_map_and_never_reverses_the_order():
    random = np.random.default_rng(0)
    logits = random.normal(size=200_000)
    labels = random.random(len(logits)) < 1 / (1 + np.exp(3 - 2 * logits))
    scale, shift = fit_calibrator(logits, labels)
    assert (scale, shift) == pytest.approx((2, -3), abs=0.08)
    assert calibration_error(1 / (1 + np.exp(-scale * logits - shift)), labels) < 0.005
    assert fit_calibrator(-logits, labels).scale > 0
