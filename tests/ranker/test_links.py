from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from marsrank.events import DAY_MS
from marsrank.ranker.catalog import links as links_module
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import FOLLOWS, FRESH, KINDS, NEAR, Links, links_left
from marsrank.ranker.catalog.trend import FIRST_RATES, Trend
from marsrank.ranker.requests.history import History

START = 1_760_000_000_000


class Counter:
    """A trend and links over a fixed list of ids."""

    def __init__(self, ids):
        self.rows = {name: row for row, name in enumerate(ids, start=1)}
        self.trend, self.links, self.histories = Trend(), Links(), {}
        self.trend.add_items(len(ids))
        self.links.add_items(ids)

    def count(self, activity):
        rows = np.array([self.rows[name] for name in activity.item_ids], np.int32)
        self.trend.count(activity, rows)
        self.links.count(activity, rows)

    def post(self, user, events):
        history = self.histories.get(user, History.of([]))
        self.count(Activity.of_users([(history, events)]))
        self.histories[user] = History.of(history.events() + events)[-200:]

    def load(self, by_user):
        ids = list(self.rows)
        log = [(user, ids.index(item), ms) for user, events in enumerate(by_user) for ms, item, _ in sorted(events)]
        self.count(Activity.of_log(ids, *np.array(log).T))

    def dense(self):
        table, size = self.links.table, self.links.size
        dense = np.zeros((size, size, KINDS))
        for row in range(size):
            left = [links_left(table, row, self.trend.newest_ms, kind) for kind in range(KINDS)]
            dense[row, table.neighbours[row]] = table.counts[row] * left
        return dense

    def link(self, first, second):
        return self.dense()[self.rows[first], self.rows[second]]

    def counts(self):
        return self.trend.counts[: self.trend.size] * self.trend.left()

    def first_choices(self):
        return self.trend.first_choices[: self.trend.size] * self.trend.left().take(FIRST_RATES)


def random_log(seed, ids, users=12, events=40, days=200):
    random = np.random.default_rng(seed)
    return [
        list({(START + int(random.integers(days)) * DAY_MS, str(random.choice(ids)), "") for _ in range(events)})
        for _ in range(users)
    ]


def test_a_choice_links_to_the_events_before_it():
    counter = Counter(list("abcd"))
    counter.post("u", [(START + place, item, "") for place, item in enumerate("abc")])
    assert counter.link("a", "b") == pytest.approx([1, 1, 1], rel=1e-5)
    assert counter.link("a", "c") == pytest.approx([0.5**0.5, 0.5**0.5, 0.5], rel=1e-5)
    assert counter.link("c", "a") == pytest.approx([0.5**0.5, 0.5**0.5, 0], rel=1e-5)
    counter.post("v", [(START + 4 * DAY_MS, "d", "")])
    assert counter.link("a", "b")[[NEAR, FRESH]] == pytest.approx([0.5 ** (4 / 180), 0.5], rel=1e-5)


def test_a_basket_links_its_items_with_no_order():
    ids = [f"i{number:02}" for number in range(40)]
    counter = Counter(ids)
    counter.post("u", [(START, item, "") for item in ids])
    assert counter.link("i00", "i39")[NEAR] > 0
    assert not counter.dense()[..., FOLLOWS].any()


@pytest.mark.parametrize("seed", range(3))
def test_events_posted_in_any_order_count_as_the_whole_log_does(seed):
    ids = [f"i{number}" for number in range(30)]
    by_user, whole, posted = random_log(seed, ids), Counter(ids), Counter(ids)
    whole.load(by_user)
    singly = [(user, event) for user, events in enumerate(by_user) for event in events]
    for place in np.random.default_rng(seed).permutation(len(singly)):
        posted.post(singly[place][0], [singly[place][1]])
    np.testing.assert_allclose(posted.counts(), whole.counts(), atol=1e-5)
    np.testing.assert_allclose(posted.first_choices(), whole.first_choices(), atol=1e-5)
    np.testing.assert_allclose(posted.dense(), whole.dense(), atol=2e-3)


def test_first_choices_are_those_of_a_users_first_moment_though_it_arrives_late():
    counter = Counter(list("abcd"))
    counter.post("u", [(START, "a", ""), (START, "b", ""), (START + 1, "c", "")])
    assert counter.first_choices()[1:, 0] == pytest.approx([1, 1, 0, 0])
    counter.post("u", [(START - 14 * DAY_MS, "d", "")])
    assert counter.first_choices()[1:, 0] == pytest.approx([0, 0, 0, 0.5])


def test_one_user_cannot_flood_the_trend_or_the_links():
    counter = Counter(["worst", "best"])
    for place in range(1000):
        counter.post("u", [(START + place * 60_000, "best" if place % 10 == 0 else "worst", "")])
    assert counter.counts()[counter.rows["worst"], -1] < 1.1
    assert counter.link("best", "worst")[NEAR] < 1.1


def test_a_full_row_keeps_its_strong_links_and_takes_new_ones():
    ids = ["hub", "friend", *map(str, range(2000))]
    counter = Counter(ids)
    others = ["friend"] * 3 + ids[2:]
    counter.load([[(START + 2 * n, "hub", ""), (START + 2 * n + 1, other, "")] for n, other in enumerate(others)])
    row = counter.links.table.neighbours[counter.rows["hub"]]
    assert np.count_nonzero(row) == links_module.WIDEST
    assert counter.rows["friend"] in row and counter.rows["1999"] in row


def test_links_survive_an_export_and_a_growing_catalogue():
    ids = [f"i{number}" for number in range(30)]
    source, copy = Counter(ids), Counter(ids[::-1])
    source.load(random_log(0, ids))
    rows, mapped = np.arange(31), np.array([0, *(copy.rows[name] for name in ids)])
    copy.links.merge(mapped, source.links.export(rows), mapped)
    copy.trend.newest_ms = source.trend.newest_ms
    np.testing.assert_array_equal(copy.dense()[mapped][:, mapped], source.dense())

    before = source.links.export(rows)
    source.links.add_items([f"new{number}" for number in range(70_000)])
    after = source.links.export(rows)
    assert source.links.table.neighbours.shape[1] == links_module.WIDEST // 2
    assert sorted(after.counts[:, NEAR]) == sorted(before.counts[:, NEAR])


def test_links_that_are_merged_into_rows_that_have_some_are_added_to_them():
    ids = [f"i{number}" for number in range(30)]
    source, copy, rows = Counter(ids), Counter(ids), np.arange(31)
    source.load(random_log(0, ids))
    copy.trend.newest_ms = source.trend.newest_ms
    for _ in range(2):
        copy.links.merge(rows, source.links.export(rows), rows)
    np.testing.assert_allclose(copy.dense(), 2 * source.dense(), rtol=1e-6)


def test_years_of_silence_do_not_erase_links():
    counter = Counter(list("abc"))
    counter.post("u", [(START, "a", ""), (START + 1, "b", "")])
    counter.post("u", [(START + 5000 * DAY_MS, "c", "")])
    assert counter.link("a", "b")[NEAR] > 0.1


def test_the_trend_recovers_from_a_clock_that_was_ahead():
    counter = Counter(list("ab"))
    counter.post("u", [(START + 30 * DAY_MS, "a", "")])
    counter.trend.rewind(START)
    for user in range(5):
        counter.post(user, [(START + 1000, "b", "")])
    assert counter.counts()[1:, 0] == pytest.approx([1, 5], rel=1e-3)


def test_threads_that_share_the_rows_count_what_one_does():
    random, ids = np.random.default_rng(0), [f"i{number}" for number in range(600)]
    users, times_ms = np.repeat(np.arange(100), 80), START + np.sort(random.integers(300, size=(100, 80))) * DAY_MS
    activity = Activity.of_log(ids, users, (random.random(8000) ** 2 * 600).astype(int), times_ms.ravel())
    alone, shared, rows = Counter(ids).links, Counter(ids).links, np.arange(1, 601)
    alone.count(activity, rows)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda share: shared.count(activity, rows, share, 4), range(4)))
    assert alone.table.neighbours.all(axis=1).any()  # so links were pushed out
    for own, other in zip(alone.table, shared.table, strict=True):
        np.testing.assert_array_equal(own, other)


@pytest.mark.parametrize("span_ms", [50, 2**62])
def test_a_long_log_is_counted_in_order_of_time_and_ties_keep_their_order(span_ms):
    times_ms = np.random.default_rng(0).integers(span_ms, size=5000)
    activity = Activity.of_log(["a"], np.arange(5000), np.zeros(5000), times_ms)
    assert activity.counted.tolist() == sorted(range(5000), key=times_ms.__getitem__)


def test_a_dropped_item_has_no_links_and_none_leads_to_it():
    catalog = Catalog()
    rows = catalog.add(list("abcdefgh"))
    users, items = np.repeat([0, 1], 8), np.tile(np.arange(8), 2)
    catalog.count(Activity.of_log(list("abcdefgh"), users, items, 1_700_000_000_000 + np.arange(16)))
    is_dropped = np.isin(np.arange(9), rows[:3])
    catalog.links.drop(rows[:3], is_dropped)
    table = catalog.links.table
    linked = [set(table.neighbours[row].tolist()) - {0} for row in rows]
    assert linked == [set()] * 3 + [set(rows[3:].tolist()) - {row} for row in rows[3:].tolist()]
    assert not table.counts[table.neighbours == 0].any()
