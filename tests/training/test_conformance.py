"""Every model, from a log with actions and features to scores over HTTP. A new backbone joins by its registry line."""

import dataclasses

import numpy as np
import pytest
import torch

from marsrank.versions.bundle import read_bundle
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.evaluation.predictions import run
from marsrank_train.evaluation.saved import SavedVersion
from marsrank_train.generated.shop import GeneratedLog
from marsrank_train.models.backbones import BACKBONES, MODEL_NAMES
from marsrank_train.models.network import build_network
from marsrank_train.training.blueprints import draw_blueprint
from tests.running import RunningService, marsrank
from tests.shops import DAY, END, generate, publish, timeline_of

FEATURES = {
    "item": {"price": "numeric", "brand": "categorical"},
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
LAST_USERS = ("u0", "u1", "u2", "newcomer")


def config_of(variant):
    name, changes = VARIANTS[variant]
    quick = {"epochs": 1, "final_epochs": 1, "batch_size": 128, "features": FEATURES}
    return TrainConfig().changed(sparse_model=name, dense_model=name, **quick, **changes)


@pytest.fixture(scope="module")
def log():
    plain = generate(users=120, items=48, days=200, gap_days=1)
    last = [{"user_id": user, "item_id": "i1", "timestamp": END, "group": "slow"} for user in LAST_USERS]
    events = [
        row | {"action": ("view", "buy")[number % 3 == 0], "hour": number % 24, "price": number % 7 or ""}
        for number, row in enumerate(plain.events + last)
    ]
    items = [
        row | {"category": f"{row['category']}|c{n % 2}", "brand": f"b{n % 5}"} for n, row in enumerate(plain.items)
    ]
    return GeneratedLog(events, items)


@pytest.fixture(scope="module")
def timeline(log):
    return timeline_of(log, config_of("dnn"))


@pytest.fixture(scope="module")
def live(log, tmp_path_factory):
    """A service that has every event before the log's last moment."""
    folder = tmp_path_factory.mktemp("conformance")
    events, items = GeneratedLog(log.events[: -len(LAST_USERS)], log.items).write(folder)
    store = f"sqlite:///{folder}/store.db"
    marsrank("import", events, "--items", items, store=store)
    publish(log, folder / "models", **config_of("dnn").model_dump())
    with RunningService(models=folder / "models", store=store) as service:
        yield service, folder / "models"


@pytest.mark.parametrize("variant", VARIANTS)
def test_offline_scores_equal_http_scores(variant, log, timeline, live):
    (service, models), config = live, config_of(variant)
    folder = publish(log, models, **config.model_dump())
    with Versions(models).editing() as pointer:
        pointer.promote(folder.name)
    saved = SavedVersion(read_bundle(folder), timeline, config)
    examples = np.flatnonzero(saved.dataset.examples.time_ms() == END * 1000)
    [(batch, offline)] = saved.score(examples)
    rows = saved.dataset.candidates(batch.examples, 20, 2**60, np.random.default_rng(0)).rows
    users, values = sorted({row["user_id"] for row in log.events}), timeline.events.features
    service.wait_for(model_version=folder.name)

    routes = set()
    for scores, candidates in zip(offline, rows, strict=True):
        prices = [None if np.isnan(price) else price for price in values["price"][candidates]]
        items = [timeline.item_ids[item] for item in timeline.events.item[candidates]]
        answer = service.score(
            users[timeline.events.user[candidates[0]]],
            [{"item_id": item, "features": {"price": price}} for item, price in zip(items, prices, strict=True)],
            at=END,
            user_features={"group": "slow"},
            context={"hour": values["hour"][candidates[0]]},
            explain=True,
        )
        assert answer["scores"] == pytest.approx(scores, abs=1e-5)
        has_mars = "+mars" in config.sparse_model and answer["route"] != "cold"
        assert (answer["explanation"]["alpha"] is not None) == has_mars
        routes.add(answer["route"])
    assert routes == {"cold", "sparse", "dense"}

    ancient = [{"item_id": f"never seen {n}", "timestamp": END - 9000 * DAY - n} for n in range(3)]
    assert all(0 < score < 1 for score in service.score(None, ["i1", "never seen"], history=ancient)["scores"])


def test_declared_features_reach_the_model_and_missing_ones_are_named(live):
    service, _ = live

    def answer(price=3, group="slow", hour=5, action="view"):
        return service.score(
            None,
            [{"item_id": "i1", "features": {"price": price}}],
            history=[{"item_id": "i2", "timestamp": END - 60, "action": action}],
            at=END,
            user_features={"group": group},
            context={"hour": hour},
        )

    changed = [answer(), answer(price=6), answer(group="quick"), answer(hour=20), answer(action="buy")]
    assert len({one["scores"][0] for one in changed}) == len(changed)
    assert answer()["missing_features"] == []
    assert sorted(answer(price=None, group=None, hour=None)["missing_features"]) == ["group", "hour", "price"]
    body = {"user_id": "u1", "items": ["i1", {"item_id": "i2", "features": {"price": "cheap"}}]}
    assert service.request("POST", "/v1/score", body, status=422)["field"] == "items[1].features.price"


@pytest.fixture(scope="module")
def five_events(timeline):
    config = config_of("dnn").changed(model_events=200)
    dataset = Dataset(timeline, config)
    examples = np.flatnonzero(dataset.examples.history_length == 5)[:8]
    [batch] = dataset.evaluation_batches(examples, dataset.horizon().item_index)
    return batch, draw_blueprint(dataset, np.arange(len(dataset.examples)), config)


def shaken(variant, blueprint):
    """Some weights start at zero, and would hide a fault."""
    torch.manual_seed(0)
    network = build_network(VARIANTS[variant][0], dataclasses.replace(blueprint, config=config_of(variant)))
    for weight in network.parameters():
        weight.data += torch.randn_like(weight) * 0.1
    return network


@pytest.mark.parametrize("variant", VARIANTS)
def test_junk_in_the_padding_changes_nothing(variant, five_events):
    batch, blueprint = five_events
    network, random = shaken(variant, blueprint), np.random.default_rng(0)
    for length in (50, 200):
        inputs = dict(batch.inputs)
        for name, array in inputs.items():
            if array.shape[1] >= 5:
                junk = array[:, random.integers(array.shape[1], size=length - 5)] * (7 if name == "ages_days" else 1)
                inputs[name] = np.concatenate([array[:, :5], junk, array[:, 5:]], axis=1)
        mask = np.tile(np.arange(length) < 5, (len(batch.examples), 1))
        padded = dataclasses.replace(batch, inputs=inputs, history_mask=mask)
        torch.testing.assert_close(run(network, padded).logits, run(network, batch).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_event_counts(variant, five_events):
    batch, blueprint = five_events
    network = shaken(variant, blueprint)
    for position in range(5):
        ids = batch.inputs["item_ids"].copy()
        ids[:, position] = ids[:, position] % 40 + 1
        other = dataclasses.replace(batch, inputs=batch.inputs | {"item_ids": ids})
        assert (run(network, other).logits - run(network, batch).logits).abs().max() > 1e-5
