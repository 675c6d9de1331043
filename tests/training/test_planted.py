"""Generated logs with a known answer."""

import numpy as np
import pytest
import torch

from marsrank.evaluation import correlation
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.metrics import calibration_error
from marsrank.evaluation.sample import route_group
from marsrank.ranker.routes import ROUTES
from marsrank.versions.bundle import read_card
from marsrank_train.config import TrainConfig
from marsrank_train.generated.shop import GROUPS, GeneratedLog, Shop
from marsrank_train.models.mars import Mars
from marsrank_train.training import next_item
from tests.shops import END, generate, timeline_of
from tests.training.fitting import fit, live_ranker, scores


def ndcg(log, folder, model=None, **settings):
    """On the validation period, of users with a history."""
    folder.mkdir(exist_ok=True)
    run = fit(log, model, folder=folder, **settings)
    top = measure([folder], run.dataset.timeline, run.validation_ms).top
    return top.gains(0)[top.groups["with a history"]].mean()


def decay_of(run):
    """MARS's view of the users in the validation period, and their groups."""
    events, examples = run.dataset.timeline.events, run.dataset.targets_between(run.validation_ms, 2**62)
    histories = run.dataset.histories(events, examples)
    with torch.no_grad():
        [reading] = run.model.read(histories, *run.model.vectors(run.dataset, histories.rows[:, :50])).values()
    return reading.decay, events.features.get("group", events.user)[examples]


def test_mars_recovers_each_groups_half_life():
    run = fit(generate(users=4000, items=60), "dnn+mars", features={"user": {"group": "categorical"}})
    (decay, groups), ages = decay_of(run), np.geomspace(1, 1000, 400)
    weights = (decay.mixing.numpy() @ np.exp(-decay.rates.numpy().swapaxes(1, 2) * ages))[:, 0]
    # Only ratios of weights reach a backbone, so halving is measured from an event that is a day old.
    half_lives = ages[np.abs(weights / weights[:, :1] - 0.5).argmin(axis=1)] - 1
    found = [np.median(half_lives[groups == group]) for group in GROUPS]
    assert found[0] * 2 < found[1] < found[2] / 2
    for own, planted in zip(found, Shop().half_lives_days, strict=True):
        assert planted / 2 < own < planted * 2


def test_the_diversity_term_keeps_the_rates_apart_and_its_opposite_does_not(monkeypatch):
    log = generate(users=800, items=60, half_lives_days=(7, 7, 7))
    monkeypatch.setattr(next_item, "PULL_TO_START", 0)

    def ratio_of_rates():
        rates = decay_of(fit(log, "dnn+mars", epochs=3, patience=3, mars={"diversity": 0.05}))[0].rates[:, 0].numpy()
        assert (np.diff(rates) <= 0).all()
        return np.median(rates[:, 0] / rates[:, -1])

    apart, rightful = ratio_of_rates(), Mars.diversity
    monkeypatch.setattr(Mars, "diversity", lambda mars, rates: -rightful(mars, rates))
    assert apart > 100 and ratio_of_rates() < 10


def test_mars_does_not_collapse_to_one_flat_curve_under_the_defaults():
    decay, _ = decay_of(fit(generate(), epochs=3, features={"item": {"title": "text"}}))
    after_a_year = (decay.mixing * torch.exp(-365 * decay.rates)).sum(dim=-1)
    assert after_a_year.median() < 0.3 and decay.mixing.mean(dim=0).max() < 0.8


def test_tin_learns_a_decline_by_position():
    log = generate(users=2000, items=60, half_lives_days=(1.5, 1.5, 1.5), fades_by_position=True, taste=0, appeal=0)
    run = fit(log, "tin", epochs=4)
    in_data, learned = correlation.heat_maps(run.dataset.timeline, run.validation_ms, run.learned_correlations())
    for own in (in_data.grid[0], learned.grid[0]):
        assert own[0] > own[2] > own[7]
    assert learned.pearson > 0.7


@pytest.mark.parametrize("length", [3, 40])
def test_both_warm_routes_follow_the_last_click(length, tmp_path):
    log = generate(users=1000, items=60, half_lives_days=(1, 1, 1), fades_by_position=True, taste=0, appeal=0)
    ranker, older = live_ranker(log, tmp_path, epochs=3), [f"i{2 + n % 10}" for n in range(length - 2)]
    like_0, like_1 = ["i12", "i24", "i36"], ["i13", "i25", "i37"]

    def lead_of_0(*last):
        both = scores(ranker, like_0 + like_1, [*older, *last])
        return both[:3].mean() / both[3:].mean()

    assert lead_of_0("i1", "i0") > 1.5 * lead_of_0("i0", "i1")


def test_an_item_that_a_user_had_before_ranks_high_where_users_repeat(tmp_path):
    random, plain = np.random.default_rng(0), generate(users=600, items=3000, signal=0, appeal=0, taste=0)
    usual = {row["user_id"]: row["item_id"] for row in plain.events}
    events = [row | {"item_id": usual[row["user_id"]]} if random.random() < 0.5 else row for row in plain.events]
    # Half of the choices are of the usual item, which can be ranked first. The others cannot be foreseen.
    assert ndcg(GeneratedLog(events, plain.items), tmp_path, epochs=2) > 0.4


def test_with_no_signal_nothing_is_learned(tmp_path):
    by_chance = (1 / np.log2(np.arange(2, 12))).sum() / 240
    log = generate(users=1500, signal=0, appeal=0, taste=0)
    assert ndcg(log, tmp_path, epochs=3, validation_share=0.3) == pytest.approx(by_chance, abs=0.006)


def test_scores_of_a_labelled_log_are_click_probabilities_on_every_route(tmp_path):
    log = generate(users=5000, items=60, shown=16, visits=3, signal=0.8)
    fit(GeneratedLog(log.events[: len(log.events) * 2 // 3], log.items), final=True, folder=tmp_path, dense_from=8)
    clicks = measure([tmp_path], timeline_of(log, TrainConfig()), read_card(tmp_path).trained_until_ms + 1, 2).clicks
    for route in ROUTES:
        own = clicks.groups[route_group(route)]
        assert own.sum() >= 15_000
        assert calibration_error(clicks.versions[0][own], clicks.labels[own]) <= 0.01


def impressions(items, rates, random, **columns):
    chances = random.random(len(items))
    return [
        {"user_id": f"u{n % 1500}", "item_id": f"i{item}", "timestamp": END - 60 * (len(items) - n)}
        | {"label": int(chances[n] < rates[n])}
        | {name: column[n] for name, column in columns.items()}
        for n, item in enumerate(items)
    ]


def test_an_item_that_is_liked_beats_one_that_is_often_shown(tmp_path):
    # Both kinds get as many clicks: a liked item is shown a quarter as often, and clicked four times as readily.
    random, rates = np.random.default_rng(0), np.tile([0.6, 0.15], 30)
    shown = random.choice(60, 20_000, p=1 / rates / (1 / rates).sum())
    ranker = live_ranker(GeneratedLog(impressions(shown, rates[shown], random), [{"item_id": "i0"}]), tmp_path)
    for past in ([], ["i58", "i59"]):
        served = scores(ranker, [f"i{n}" for n in range(58)], past)
        assert served[0::2].min() > served[1::2].max()
        assert (served[0::2].mean(), served[1::2].mean()) == pytest.approx((0.6, 0.15), abs=0.08)


def test_an_item_gains_nothing_from_the_position_that_it_was_shown_in(tmp_path):
    # Even items are mostly shown first, where anything is clicked five times as often. Odd ones are the better.
    random = np.random.default_rng(0)
    shown = random.integers(40, size=20_000)
    is_first = (shown % 2 == 0) == (random.random(len(shown)) < 0.85)
    rates = np.where(is_first, 0.5, 0.1) * np.where(shown % 2, 1.4, 1.0)
    events = impressions(shown, rates, random, position=np.where(is_first, 1, 5))
    served = scores(live_ranker(GeneratedLog(events, [{"item_id": "i0"}]), tmp_path), [f"i{n}" for n in range(40)])
    assert served[1::2].mean() > served[0::2].mean()


@pytest.mark.parametrize(("rows", "is_calibrated"), [(300, False), (1500, True)])
def test_a_few_labelled_rows_do_not_spoil_what_the_others_teach(rows, is_calibrated, tmp_path):
    plain = generate(users=1500, items=60)
    shown = generate(users=1500, items=60, shown=4, seed=0).events[-rows:]
    mixed = GeneratedLog(plain.events + [row | {"user_id": f"new {row['user_id']}"} for row in shown], plain.items)
    lists = []
    for name, log in (("plain", plain), ("mixed", mixed)):
        (tmp_path / name).mkdir()
        ranker = live_ranker(log, tmp_path / name, epochs=3)
        lists.append([np.log(scores(ranker, [f"i{n}" for n in range(60)], [f"i{n}"])) for n in range(12)])
    assert read_card(tmp_path / "mixed").labelled == is_calibrated
    assert np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(*lists, strict=True)]) > 0.8


def test_reported_showings_leave_the_order_to_the_choices_and_only_calibrate_it(tmp_path):
    plain, random = generate(users=1500), np.random.default_rng(0)
    # A shelf has shown the same few items to a few users, who liked the last of them best.
    shown = random.integers(8, size=3000)
    reported = [row | {"user_id": f"u{n % 100}"} for n, row in enumerate(impressions(shown, shown / 40, random))]
    found = {}
    for name, events in (("plain", plain.events), ("mixed", plain.events + reported)):
        (tmp_path / name).mkdir()
        ranker = live_ranker(GeneratedLog(events, plain.items), tmp_path / name, epochs=3)
        found[name] = np.array([scores(ranker, [f"i{n}" for n in range(240)], [f"i{n}"]) for n in range(8, 68)])
    card = read_card(tmp_path / "mixed")
    assert card.labelled and not card.featuriser.reads_skips
    listed = {name: len(np.unique(np.argsort(-own)[:, :10])) for name, own in found.items()}
    assert listed["mixed"] > 0.7 * listed["plain"]
    assert np.mean([np.corrcoef(*np.log(pair))[0, 1] for pair in zip(*found.values(), strict=True)]) > 0.8
