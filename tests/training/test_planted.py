"""Generated logs with a known answer."""

import numpy as np
import pytest

from marsrank.ranker.routes import ROUTES
from marsrank.versions.bundle import read_bundle
from marsrank_train.config import TrainConfig
from marsrank_train.evaluation import correlation
from marsrank_train.evaluation.metrics import auc, calibration_error, gauc
from marsrank_train.evaluation.predictions import logits_of, run, scored_rows
from marsrank_train.evaluation.routes import by_route
from marsrank_train.evaluation.saved import SavedVersion
from marsrank_train.evaluation.users import decays_of
from marsrank_train.generated.shop import GROUPS, GeneratedLog, Shop
from marsrank_train.models.mars import Mars
from tests.shops import END, fit, generate, publish, timeline_of

BY_GROUP = {"features": {"user": {"group": "categorical"}}}


def warm_gauc(network, workshop):
    rows = logits_of(network, workshop.dataset, workshop.validation)
    return gauc(rows.where(rows.history_length > 0))


def effective_half_lives(network, workshop):
    """By group: the age at which the mixed weight is a half, for the median user."""
    ages, found = np.geomspace(0.01, 1000, 400), {group: [] for group in GROUPS}
    examples = workshop.dataset.examples
    for batch in workshop.validation:
        decay = run(network, batch).decay
        weights = (decay.mixing.numpy() @ np.exp(-decay.rates.numpy().swapaxes(1, 2) * ages))[:, 0]
        groups = examples.rows.features["group"][examples.row[batch.examples]]
        for group, weight, is_warm in zip(groups, weights, batch.history_mask[:, 0], strict=True):
            if is_warm:
                found[group].append(ages[np.abs(weight - 0.5).argmin()])
    return [float(np.median(found[group])) for group in GROUPS]


def test_mars_recovers_each_groups_half_life_and_beats_the_plain_model():
    log = generate(users=4000, items=60)
    network, workshop = fit(log, "dnn+mars", **BY_GROUP)
    for found, planted in zip(effective_half_lives(network, workshop), Shop().half_lives_days, strict=True):
        assert planted / 2 < found < planted * 2
    assert warm_gauc(network, workshop) > warm_gauc(*fit(log, "dnn", **BY_GROUP)) + 0.005


def test_the_diversity_term_keeps_the_rates_apart_and_its_opposite_does_not(monkeypatch):
    log = generate(users=800, items=60, half_lives_days=(7, 7, 7))

    def ratio_of_rates():
        network, workshop = fit(log, "dnn+mars", epochs=3, patience=3, mars={"diversity": 0.05})
        rates = decays_of(network, workshop.dataset, workshop.validation).rates
        assert (np.diff(rates) <= 0).all()
        return np.median(rates[:, 0] / rates[:, -1])

    assert ratio_of_rates() > 30
    rightful = Mars.diversity
    monkeypatch.setattr(Mars, "diversity", lambda mars, rates: -rightful(mars, rates))
    assert ratio_of_rates() < 5


def test_tin_learns_a_decline_by_position():
    log = generate(users=2000, items=60, half_lives_days=(1.5, 1.5, 1.5), fades_by_position=True, taste=0, appeal=0)
    network, workshop = fit(log, "tin", epochs=4)
    pairs = correlation.find_pairs(workshop.dataset, workshop.validation)
    in_data, learned = correlation.in_data(pairs), correlation.learned(network, pairs)
    for grid in (in_data, learned):
        assert np.unravel_index(grid.argmax(), grid.shape) == (0, 0)
        assert grid[0, 0] > grid[0, 2] > grid[0, 7]
    assert correlation.pearson(in_data, learned) > 0.7
    assert warm_gauc(network, workshop) > warm_gauc(*fit(log, "tin", epochs=4, tin={"encoding": "none"})) + 0.003


def test_an_item_that_a_user_had_before_ranks_high_where_users_repeat():
    random, plain = np.random.default_rng(0), generate(users=600, items=6000, signal=0, appeal=0, taste=0)
    usual = {row["user_id"]: row["item_id"] for row in plain.events}
    events = [row | {"item_id": usual[row["user_id"]]} if random.random() < 0.5 else row for row in plain.events]
    # Half of the choices are repeats, which can all be ranked first. The other half cannot be told from negatives.
    assert warm_gauc(*fit(GeneratedLog(events, plain.items), "dnn+mars", epochs=2, id_dropout=0.999)) > 0.7


def test_with_no_signal_nothing_is_learned():
    log = generate(users=1500, signal=0, appeal=0, taste=0)
    assert warm_gauc(*fit(log, "tin+mars", epochs=3, validation_share=0.3)) == pytest.approx(0.5, abs=0.015)


def test_scores_of_a_labelled_log_are_click_probabilities_on_every_route(tmp_path):
    log = generate(users=14_000, items=60, shown=16, visits=3, signal=0.8)
    past = GeneratedLog(log.events[: len(log.events) // 2], log.items)
    bundle = read_bundle(publish(past, tmp_path, epochs=3, final_epochs=1))
    saved = SavedVersion(bundle, timeline_of(log, TrainConfig()), TrainConfig())
    newer = np.flatnonzero(saved.dataset.examples.time_ms() > bundle.card.trained_until_ms)
    rows = scored_rows(saved.dataset, *zip(*saved.score(newer), strict=True))
    assert bundle.card.labelled
    for route, own in by_route(rows, ROUTES, bundle.card.dense_from).items():
        print(f"{route}: {len(own):,} rows, calibration error {calibration_error(own):.4f}")
        assert len(own) >= 50_000
        assert calibration_error(own) <= 0.01


def test_the_fallback_tells_an_item_that_is_liked_from_one_that_is_often_shown():
    # Both kinds get as many clicks: a liked item is shown a quarter as often, and clicked four times as readily.
    random, click_rates = np.random.default_rng(0), np.tile([0.6, 0.15], 30)
    shown = random.choice(60, 20_000, p=1 / click_rates / (1 / click_rates).sum())
    events = [
        {"user_id": f"u{n // 10}", "item_id": f"i{item}", "timestamp": END + 60 * n, "label": int(chance < rate)}
        for n, (item, rate, chance) in enumerate(zip(shown, click_rates[shown], random.random(20_000), strict=True))
    ]
    network, workshop = fit(GeneratedLog(events, [{"item_id": "i0"}]), "popularity", epochs=4)
    # The true rates give 0.70.
    assert auc(logits_of(network, workshop.dataset, workshop.validation)) > 0.66
