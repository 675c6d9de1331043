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
from marsrank.ranker.model import signals as s
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import Feature, FeatureGroup
from marsrank.ranker.model.featuriser import Featuriser

ITEMS, READ, NOW_MS = 300, 12, 1_767_225_600_000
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


def signals_of(shop, reads_skips):
    featuriser = Featuriser(
        model_events=READ,
        resolution_ms=1000,
        traffic=[1, 2, 5, 30, 300, 3000],
        actions=["buy"],
        item=shop.group,
        user=FeatureGroup(),
        context=FeatureGroup(),
        reads_skips=reads_skips,
        action_worth=[0.1, 0.7],
    )
    blank = np.zeros((1, 2, RATES), np.float32), np.zeros(1, np.int32)
    return s.Signals(featuriser, shop.catalog, *blank, lambda: shop.tokens)


def filled(signals, past, rows, overrides=None):
    values = np.zeros((*rows.shape, signals.width + 3), np.float32)
    signals.fill(past, rows, values, overrides)
    assert not values[..., signals.width :].any()
    return values[..., : signals.width]


def expanded(compressed):
    """Undoes the compression."""
    bits = np.round(compressed.astype(np.float64) * 4 * 2**23).astype(np.int32) + 0x3F800000
    return (bits.view(np.float32) - 1) / s.GAINS[: compressed.shape[-1]]


def any_past(random, lengths):
    rows = (random.random((len(lengths), 20)) ** 2 * ITEMS).astype(np.int32) + 1
    rows[:, 2] = -1
    rows *= np.arange(20) < np.array(lengths)[:, None]
    ages = np.sort(random.random(rows.shape, np.float32) + 0.1)
    weights = random.random((len(rows), READ, 2), np.float32)
    skipped = random.integers(40, size=(len(rows), 6), dtype=np.int32)
    return s.Past(rows, ages, random.integers(2, size=rows.shape, dtype=np.int32), weights, skipped)


def plainly(shop, past, user, candidate):
    table, newest_ms, expected = shop.catalog.links.table, shop.catalog.trend.newest_ms, np.zeros(s.CLICK_SIGNALS)
    events = [row for row in past.rows[user].tolist() if row]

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
            expected[[s.CATEGORY_ALL, s.CATEGORY_PLACE]] += shared * np.array([1 / len(events[:READ]), place])
        for token in terms(candidate, 1) & terms(row, 1):
            expected[s.WORDS] += place * np.log(1 + token) / 8 / len(terms(candidate, 1))
        if row < 0:
            continue
        near, follows = cosine(row, NEAR), links(row, FOLLOWS)[candidate] / (total(row, FOLLOWS) + 2)
        expected[s.NEAR_ALL : s.NEAR_BEST] += near * np.array([1, mars, fast, place, last])
        expected[s.NEAR_BEST] = max(expected[s.NEAR_BEST], near)
        expected[[s.FRESH_ALL, s.FRESH_PLACE]] += cosine(row, FRESH) * np.array([1, place])
        expected[s.LINKED] += candidate in table.neighbours[row]
        expected[s.FOLLOWS_LAST : s.HAD_ALL] += follows * np.array([last, mars, place])
        for neighbour, link in (links(row, NEAR) + links(row, FOLLOWS)).items() if back < s.HOP_EVENTS else ():
            strengths[neighbour] += link * place / np.sqrt(total(row, NEAR) + 1)
    hops = sorted(strengths, key=lambda row: (np.float32(strengths[row]), table.hashes[row]))[-s.HOP_ITEMS :]
    expected[s.HOP] = sum(cosine(row, NEAR) for row in hops)

    if backs := [back for back, row in enumerate(events) if row == candidate]:
        ages = past.ages_days[user]
        expected[s.HAD_ALL : s.CATEGORY_ALL] = (
            len(backs),
            sum(past.link_weights[user, back, 0] for back in backs if back < READ),
            1 / (1 + backs[0]),
            1 / ages[backs[0]],
            (ages[0] / ages[backs]).sum(),
            0.7 if past.actions[user, backs].any() else 0.1,
        )
    expected[s.SKIPPED] = past.skipped_rows[user].tolist().count(candidate)
    return expected


@pytest.mark.parametrize("reads_skips", [False, True])
def test_signals_are_their_plain_sums(shop, reads_skips):
    random, signals = np.random.default_rng(1), signals_of(shop, reads_skips)
    past = any_past(random, [20, 0, 1, 5, 20])
    past.skipped_rows[:] *= reads_skips
    others = random.integers(1, ITEMS, (5, 14))
    rows = np.hstack(
        [others, others[:, :2], past.rows[:, :4] + (past.rows[:, :4] == 0), [[-1, -2, 7]] * 5], dtype=np.int32
    )
    columns = [*range(s.NEAR_ALL, s.OWN_TREND), *[s.SKIPPED] * reads_skips]
    expected = np.array([[plainly(shop, past, user, row) for row in own] for user, own in enumerate(rows.tolist())])
    assert expected[..., columns].any(axis=(0, 1)).all()
    for _ in range(2):  # the first call must leave nothing behind
        np.testing.assert_allclose(
            expanded(filled(signals, past, rows))[..., columns], expected[..., columns], 1e-4, 1e-6
        )


def test_the_users_own_trend_is_a_mean_of_their_items(shop):
    signals, past = signals_of(shop, False), any_past(np.random.default_rng(2), [20, 0, 4])
    past.rows[0, 0] = ITEMS
    values = filled(signals, past, past.rows)
    weights = (past.rows[:, :READ] != 0) / np.arange(1, READ + 1)
    trends = values[:, :READ, [s.TREND + rate for rate in s.OWN_TREND_RATES]]
    expected = (weights[..., None] * trends).sum(axis=1) / weights.sum(axis=1, keepdims=True).clip(1e-9)
    assert expected[0].all()
    for place in range(values.shape[1]):
        np.testing.assert_allclose(values[:, place, s.OWN_TREND :], expected, rtol=1e-5)


def test_a_candidates_own_values_replace_its_tokens(shop):
    signals, past = signals_of(shop, False), any_past(np.random.default_rng(3), [20, 20])
    rows, like = (
        np.array([[5, 5, 6], [5, -1, 6]], np.int32),
        next(row for row in past.rows[1] if shop.values["category"][row]),
    )
    own = shop.group.encode({name: [column[like]] * 2 for name, column in shop.values.items()}, 2)
    shared = slice(s.CATEGORY_ALL, s.OWN_TREND)
    values = filled(signals, past, rows, Overrides(np.array([0, 1]), np.array([1, 1]), own))[..., shared]
    rows[:, 1] = like
    assert values[1, 1].any()
    np.testing.assert_array_equal(values, filled(signals, past, rows)[..., shared])
