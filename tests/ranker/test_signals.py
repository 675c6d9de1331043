"""The compiled signals, against the same sums written plainly."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import FOLLOWS, FRESH, NEAR, links_left
from marsrank.ranker.catalog.trend import RATES
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import Encoded, Feature, FeatureGroup
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import SIGNALS, Family, default_signals
from marsrank.ranker.model.signals.inputs import Past
from marsrank.ranker.model.signals.life import UNKNOWN_AGE_DAYS
from marsrank.ranker.model.signals.links import HOP_EVENTS, HOP_ITEMS, LinkSignals
from marsrank.ranker.model.signals.live import Signals

ITEMS, READ, NOW_MS = 300, 12, 1_767_225_600_000
TRAFFIC = np.array([1, 2, 5, 30, 300, 3000])
WORDS = [f"w{number}" for number in range(30)]


@pytest.fixture(scope="module")
def shop():
    random, catalog, ids = np.random.default_rng(0), Catalog(), [f"i{number}" for number in range(ITEMS)]
    users = np.repeat(np.arange(400), 8)
    # Over several of the links' epochs. The last items have no events.
    times_ms = NOW_MS - random.integers(1, 600, 400)[users] * DAY_MS + np.arange(len(users)) % 8 * 1000
    catalog.count(Activity.of_log(ids, users, (random.random(len(users)) ** 2 * (ITEMS - 9)).astype(int), times_ms))
    catalog.skips.count_events(random.integers(1, ITEMS, 500), np.full(500, NOW_MS - DAY_MS), np.ones(500))
    values = {
        "category": [None, *("|".join(random.choice(list("abcde"), random.integers(3))) for _ in ids)],
        "title": [None, *(" ".join(random.choice(WORDS, random.integers(4))) for _ in ids)],
    }
    kinds = {"category": "categorical", "title": "text"}
    group = FeatureGroup(features=[Feature.fit(name, kind, values[name]) for name, kind in kinds.items()])
    return SimpleNamespace(catalog=catalog, group=group, values=values, tokens=group.encode(values, ITEMS + 1).tokens)


def of_families(*families):
    return {
        name: scale for name, scale in default_signals(True, repeats=True).items() if SIGNALS[name].family in families
    }


def signals_of(shop, listed, reads_skips=False, first_ms=None):
    featuriser = Featuriser(
        model_events=READ,
        resolution_ms=1000,
        traffic=TRAFFIC.tolist(),
        signals=listed,
        actions=["buy"],
        wanted_actions=["buy"],
        item=shop.group,
        user=FeatureGroup(),
        context=FeatureGroup(),
        reads_skips=reads_skips,
        action_worth=[0.1, 0.7],
    )
    blank = np.zeros((1, 2, RATES), np.float32), np.zeros(1, np.int32)
    return Signals(featuriser, shop.catalog, *blank, lambda: Encoded(shop.tokens, None), first_ms)


def filled(signals, past, rows, overrides=None):
    values = signals.of(past, rows, signals.width + 3, overrides)
    assert not values[..., signals.width :].any()
    return values[..., : signals.width]


def expanded(compressed, listed):
    """Undoes the compression."""
    bits = np.round(compressed.astype(np.float64) * 4 * 2**23).astype(np.int32) + 0x3F800000
    return (bits.view(np.float32) - 1) / np.array(list(listed.values()))


def any_past(random, lengths):
    rows = (random.random((len(lengths), 20)) ** 2 * ITEMS).astype(np.int32) + 1
    rows[:, 2] = -1
    rows *= np.arange(20) < np.array(lengths)[:, None]
    ages = np.sort(random.random(rows.shape, np.float32) + 0.1)
    weights = random.random((len(rows), READ, 2), np.float32)
    skipped = random.integers(40, size=(len(rows), 6), dtype=np.int32)
    return Past(
        rows, ages, random.integers(2, size=rows.shape, dtype=np.int32), weights, skipped, np.zeros(len(rows), np.int64)
    )


def plainly(shop, past, user, candidate):
    table, newest_ms, expected = shop.catalog.links.table, shop.catalog.trend.newest_ms, Counter()
    events = [row for row in past.rows[user].tolist() if row]

    def add(names, values):
        expected.update(dict(zip(names.split(), values, strict=True)))

    def links(row, kind):
        left = links_left(table, row, newest_ms, kind)
        return Counter(dict(zip(table.neighbours[row].tolist(), table.counts[row, :, kind] * left, strict=True)))

    def total(row, kind):
        return table.totals[max(row, 0), kind] * links_left(table, max(row, 0), newest_ms, kind)

    def cosine(row, kind):
        return links(row, kind)[candidate] / np.sqrt((total(row, kind) + 1) * (total(candidate, kind) + 1))

    def terms(row, number):
        feature = shop.group.features[number]
        return set(feature.tokens(shop.values[feature.name][max(row, 0)] or "")) - {0}

    strengths = Counter()
    for back, row in enumerate(events[:READ]):
        (mars, fast), place, last = past.link_weights[user, back], 1 / (1 + back), back == 0
        if categories := terms(candidate, 0):
            shared = len(categories & terms(row, 0)) / len(categories)
            add("category_all category_place", [shared / len(events[:READ]), shared * place])
        for token in terms(candidate, 1) & terms(row, 1):
            expected["words"] += place * np.log(1 + token) / 8 / len(terms(candidate, 1))
        if row < 0:
            continue
        near, follows = cosine(row, NEAR), links(row, FOLLOWS)[candidate] / (total(row, FOLLOWS) + 2)
        add("near_all near_mars near_fast near_place near_last", near * np.array([1, mars, fast, place, last]))
        expected["near_best"] = max(expected["near_best"], near)
        add("fresh_all fresh_place", cosine(row, FRESH) * np.array([1, place]))
        expected["linked"] += candidate in table.neighbours[row]
        add("follows_last follows_mars follows_place", follows * np.array([last, mars, place]))
        for neighbour, link in (links(row, NEAR) + links(row, FOLLOWS)).items() if back < HOP_EVENTS else ():
            strengths[neighbour] += link * place / np.sqrt(total(row, NEAR) + 1)
    hops = sorted(strengths, key=lambda row: (np.float32(strengths[row]), table.hashes[row]))[-HOP_ITEMS:]
    expected["near_hop"] = sum(cosine(row, NEAR) for row in hops)

    if backs := [back for back, row in enumerate(events) if row == candidate]:
        ages = past.ages_days[user]
        had = (
            len(backs),
            sum(past.link_weights[user, back, 0] for back in backs if back < READ),
            1 / (1 + backs[0]),
            1 / ages[backs[0]],
            (ages[0] / ages[backs]).sum(),
            0.7 if past.actions[user, backs].any() else 0.1,
        )
        add("had_all had_mars had_place had_lately had_in_visit had_action", had)
    expected["skipped"] = past.skipped_rows[user].tolist().count(candidate)
    return expected


@pytest.mark.parametrize("reads_skips", [False, True])
def test_signals_are_their_plain_sums(shop, reads_skips):
    listed = of_families(Family.LINKS, Family.REPEATS, Family.CONTENT, *[Family.SKIPPED] * reads_skips)
    random, signals = np.random.default_rng(1), signals_of(shop, listed, reads_skips)
    past = any_past(random, [20, 0, 1, 5, 20])
    past.skipped_rows[:] *= reads_skips
    others = random.integers(1, ITEMS, (5, 14))
    rows = np.hstack(
        [others, others[:, :2], past.rows[:, :4] + (past.rows[:, :4] == 0), [[-1, -2, 7]] * 5], dtype=np.int32
    )
    sums = [[plainly(shop, past, user, row) for row in own] for user, own in enumerate(rows.tolist())]
    expected = np.array([[[one[name] for name in listed] for one in own] for own in sums])
    assert expected.any(axis=(0, 1)).all()
    for _ in range(2):  # the first call must leave nothing behind
        np.testing.assert_allclose(expanded(filled(signals, past, rows), listed), expected, 1e-4, 1e-6)


@pytest.mark.parametrize("reads_skips", [False, True])
def test_the_trend_is_the_decayed_counts_at_the_training_logs_traffic(shop, reads_skips):
    listed, trend, skips = of_families(Family.TREND, Family.SKIP_TREND), shop.catalog.trend, shop.catalog.skips
    rows, newest_ms = np.arange(ITEMS + 1, dtype=np.int32), max(trend.newest_ms, skips.newest_ms)
    gains = TRAFFIC / np.maximum(trend.totals * trend.left(newest_ms), TRAFFIC / 2)
    events, skipped = (one.counts[rows] * one.left(newest_ms) * gains for one in (trend, skips))
    has_events = events[:, -1] > 0
    assert not has_events.all() and skipped.any()
    if not reads_skips:
        events[~has_events] = TRAFFIC / TRAFFIC[-1]
    values = filled(signals_of(shop, listed, reads_skips), any_past(np.random.default_rng(0), [3]), rows[None])
    np.testing.assert_allclose(expanded(values[0], listed), np.column_stack([events, has_events, skipped]), 1e-4, 1e-6)


def test_an_items_first_choices_are_set_against_those_that_its_events_would_give(shop):
    catalog, past = Catalog(), one_past([0], [0])
    # Long ago, so that the counts are brought forward. Then ten users start with a, and go on to b.
    users, items = np.array([0, *np.repeat(np.arange(1, 11), 2)]), np.array([2, *[0, 1] * 10])
    times_ms = np.array([NOW_MS - 3000 * DAY_MS, *[NOW_MS - 1, NOW_MS] * 10])
    own_shop = SimpleNamespace(**vars(shop) | {"catalog": catalog})
    assert by_name(own_shop, [Family.NEWCOMERS], past, [1])["first_lift_14d"] == pytest.approx([1], rel=1e-3)
    catalog.count(Activity.of_log(list("abc"), users, items, times_ms))
    found = by_name(own_shop, [Family.NEWCOMERS], past, [1, 2, 3, -1])
    # At the training log's traffic, those ten events are 15 and 20. Half of all events are first choices.
    assert found["first_lift_14d"] == pytest.approx([15.5 / 8, 0.5 / 8, 1, 1], rel=1e-3)
    assert found["first_lift_120d"] == pytest.approx([20.5 / 10.5, 0.5 / 10.5, 1, 1], rel=1e-3)


def test_a_card_gets_the_signals_that_it_lists_in_its_own_order_and_no_other_family_runs(shop, monkeypatch):
    every, past = default_signals(True), any_past(np.random.default_rng(4), [20, 3])
    whole = filled(signals_of(shop, every), past, past.rows)
    names = ["words", "own_trend_ever", "had_all", "had_mars", "trend_14d"]
    monkeypatch.setattr(LinkSignals, "fill", lambda *_: pytest.fail("no listed signal needs the links"))
    values = filled(signals_of(shop, {name: every[name] for name in names}), past, past.rows)
    assert values.any(axis=(0, 1)).all()
    np.testing.assert_array_equal(values, whole[..., [list(every).index(name) for name in names]])


def test_the_users_own_trend_is_a_mean_of_their_items(shop):
    listed = of_families(Family.TREND, Family.OWN_TREND)
    signals, past = signals_of(shop, listed), any_past(np.random.default_rng(2), [20, 0, 4])
    past.rows[0, 0] = ITEMS
    values = filled(signals, past, past.rows)
    weights = (past.rows[:, :READ] != 0) / np.arange(1, READ + 1)
    trends = values[:, :READ, [list(listed).index(name.removeprefix("own_")) for name in of_families(Family.OWN_TREND)]]
    expected = (weights[..., None] * trends).sum(axis=1) / weights.sum(axis=1, keepdims=True).clip(1e-9)
    assert expected[0].all()
    for place in range(values.shape[1]):
        np.testing.assert_allclose(values[:, place, -trends.shape[-1] :], expected, rtol=1e-5)


def test_a_candidates_own_values_replace_its_tokens(shop):
    signals, past = signals_of(shop, of_families(Family.CONTENT)), any_past(np.random.default_rng(3), [20, 20])
    rows, like = (
        np.array([[5, 5, 6], [5, -1, 6]], np.int32),
        next(row for row in past.rows[1] if shop.values["category"][row]),
    )
    own = shop.group.encode({name: [column[like]] * 2 for name, column in shop.values.items()}, 2)
    values = filled(signals, past, rows, Overrides(np.array([0, 1]), np.array([1, 1]), own))
    rows[:, 1] = like
    assert values[1, 1].any()
    np.testing.assert_array_equal(values, filled(signals, past, rows))


def one_past(rows, ages_days, actions=None):
    columns = (np.array([rows], np.int32), np.array([ages_days], np.float32), np.array([actions or [0] * len(rows)]))
    weights = np.ones((1, len(rows), 2), np.float32)
    return Past(*columns[:2], columns[2].astype(np.int32), weights, np.zeros((1, 1), np.int32), np.array([NOW_MS]))


def by_name(shop, family, past, candidates, **options):
    listed = of_families(*family)
    values = expanded(filled(signals_of(shop, listed, **options), past, np.array([candidates], np.int32)), listed)
    return dict(zip(listed, values[0].T.tolist(), strict=True))


def test_a_habit_counts_visits_and_not_the_lines_of_a_basket(shop):
    past = one_past([6, 5, 5, 7, 5, 5], [1, 21, 21, 30, 31, 41], [0, 0, 0, 1, 1, 1])
    found = by_name(shop, [Family.HABITS], past, [5, 6, 8])
    assert found["habit_interval"] == pytest.approx([10, 0, 0], rel=1e-3)
    assert found["habit_overdue"] == pytest.approx([2.1, 0, 0], rel=1e-3)
    assert found["habit_by_moment"] == pytest.approx([9 / 16 + 1 / 4 + 9 / 49, 1, 0], rel=1e-3)
    assert found["habit_wanted"] == pytest.approx([2, 0, 0], rel=1e-3)
    assert found["habit_wanted_lately"] == pytest.approx([1 / 31, 0, 0], rel=1e-3)


def test_an_item_is_as_old_as_its_first_event_in_the_store_or_in_training(shop):
    ages = (NOW_MS - shop.catalog.trend.first_ms[[1, 2]]) / DAY_MS
    past, families = one_past([2], [ages[1] - 7]), [Family.LIFE, Family.OWN_LIFE]
    found = by_name(shop, families, past, [1, 2, ITEMS, -1])
    assert found["item_age"] == pytest.approx([*ages, UNKNOWN_AGE_DAYS, UNKNOWN_AGE_DAYS], rel=1e-3)
    assert (found["own_item_age"][0], found["own_item_youth"][0]) == pytest.approx((7, 0.5), rel=1e-3)
    first_ms = np.zeros(ITEMS + 1, np.int64)
    first_ms[[1, 2, ITEMS]] = NOW_MS - np.array([900, 1, 30]) * DAY_MS
    found = by_name(shop, families, past, [1, 2, ITEMS], first_ms=first_ms)
    assert found["item_age"] == pytest.approx([900, ages[1], 30], rel=1e-3)
