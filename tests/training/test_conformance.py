"""Every model, from a log with actions and features to served scores. A new backbone joins by its registry line."""

import dataclasses

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from marsrank.evaluation.replay import Replay
from marsrank.evaluation.sample import Routing, query_at
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.export import made_up_inputs
from marsrank_train.generated.shop import GeneratedLog
from marsrank_train.models.backbones import BACKBONES, MODEL_NAMES
from marsrank_train.models.network import SequenceNetwork
from marsrank_train.models.spec import ModelSpec
from tests.shops import DAY, END, generate, timeline_of
from tests.training.fitting import fit, live_ranker, scores

FEATURES = {
    "item": {"price": "numeric", "brand": "categorical", "title": "text"},
    "user": {"group": "categorical"},
    "context": {"hour": "numeric"},
}
VARIANTS = {
    **{name: (name, {}) for name in MODEL_NAMES},
    **{f"{name} summary": (f"{name}+mars", {"mars": {"form": "summary"}}) for name in BACKBONES},
    **{f"tin {kind}": ("tin+mars", {"tin": {"encoding": kind}}) for kind in ("interval", "chronological", "none")},
    "tin without attention": ("tin", {"tin": {"attention": False}}),
    "tin without representation": ("tin", {"tin": {"representation": False}}),
    "one fixed rate": ("dnn+mars", {"mars": {"fixed_rate_per_day": 0.1}, "age_feature": True, "t_now": "last_event"}),
}
QUICK = {"epochs": 1, "final_epochs": 1, "max_steps": 8, "features": FEATURES}


def with_features(plain):
    events = [
        row | {"action": ("view", "buy")[number % 3 == 0], "hour": number % 24}
        for number, row in enumerate(plain.events)
    ]
    return GeneratedLog(
        events, [row | {"category": f"{row['category']}|c{n % 2}"} for n, row in enumerate(plain.items)]
    )


@pytest.fixture(scope="module")
def log():
    return with_features(generate(users=120, items=48, days=200, gap_days=1))


def assert_served_as_trained(run, folder):
    """The validation examples' logits in training, and the scores of a ranker to which the log is replayed."""
    timeline, card = run.dataset.timeline, read_card(folder)
    replay, routes = Replay(timeline, Catalog()), set()
    ranker, fit_of = load_ranker(folder, replay.catalog), run.heads[run.names["sparse"]]
    table = timeline.impressions.rows if card.labelled else timeline.events
    examples = fit_of.between(run.validation_ms, 2**62)[:60]
    with torch.no_grad():
        logits = fit_of.logits(examples).numpy()
    for example, own in zip(examples, logits, strict=True):
        query = query_at(timeline, table, fit_of.examples.places[example], Routing(card.dense_from, 200))
        replay.advance(query.t_now_ms)
        items = [timeline.item_ids[row - 1] for row in fit_of.examples.rows[example]]
        [result] = ranker.answer([replace(query, items=items, explain=True)])
        route = card.routes[result.route]
        served = np.log(result.scores / (1 - result.scores))
        assert served == pytest.approx(own * route.calibration_scale + route.calibration_shift, abs=0.01)
        assert (result.explanation["alpha"] is not None) == route.model.endswith("+mars")
        routes.add(result.route)
    assert routes == {"sparse", "dense"}
    return ranker


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_served_score_is_the_one_that_training_saw(variant, log, tmp_path):
    name, changes = VARIANTS[variant]
    ranker = assert_served_as_trained(fit(log, name, folder=tmp_path, **QUICK, **changes), tmp_path)
    ancient = [((END - 9000 * DAY - n) * 1000, f"never seen {n}", "") for n in range(3)]
    assert all(0 < score < 1 for score in scores(ranker, ["i1", "never seen"], ancient))


def test_a_served_click_score_is_the_one_that_training_saw(tmp_path):
    log = with_features(generate(users=150, items=48, days=200, gap_days=1, shown=3))
    assert_served_as_trained(fit(log, folder=tmp_path, **QUICK, dense_from=6), tmp_path)
    assert read_card(tmp_path).labelled


def test_declared_features_reach_the_model(log, tmp_path):
    ranker = live_ranker(log, tmp_path, **QUICK)

    def score(item=None, group="slow", hour=5, action="view"):
        given = {"item_features": [item or {}], "user_features": {"group": group}, "context": {"hour": hour}}
        return scores(ranker, ["i1"], [(END * 1000, "i2", action)], **given)[0]

    others = score({"price": 1e6}), score({"title": log.items[7]["title"]}), score(group="quick"), score(hour=20)
    assert len({score(), score(action="buy"), *others}) == 6


@pytest.fixture(scope="module")
def spec(log):
    config = TrainConfig().changed(**QUICK, model_events=200)
    dataset = Dataset(timeline_of(log, config), config)
    return ModelSpec(config, dataset.featuriser, 48, dataset.ages_days)


def shaken(variant, spec):
    """Gives the matches of a network whose weights are all disturbed: some start at zero, and would hide a fault."""
    torch.manual_seed(0)
    name, changes = VARIANTS[variant]
    network = SequenceNetwork(name, dataclasses.replace(spec, config=spec.config.changed(**changes))).eval()
    for weight in network.parameters():
        weight.data += torch.randn_like(weight) * 0.1
    return lambda inputs: network.match(network(inputs), inputs["candidates"]).values


@pytest.mark.parametrize("variant", VARIANTS)
def test_junk_in_the_padding_changes_nothing(variant, spec):
    match, inputs = shaken(variant, spec), made_up_inputs(spec, 3, 5, 4)
    for length in (50, 200):
        junk = made_up_inputs(spec, 3, length - 5, 4)
        junk["mask"].zero_()
        padded = {name: torch.cat([inputs[name], junk[name]], 1) for name in ("events", "ages_days", "mask", "actions")}
        torch.testing.assert_close(match(inputs | padded), match(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_event_counts(variant, spec):
    match, inputs = shaken(variant, spec), made_up_inputs(spec, 1, 5, 4)
    for position in range(5):
        events = inputs["events"].clone()
        events[:, position] *= -1
        assert (match(inputs | {"events": events}) - match(inputs)).abs().max() > 1e-5
