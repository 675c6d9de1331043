import numpy as np
import pytest

from marsrank.evaluation.lists import BUY_AGAIN, NEIGHBOURS, TRENDING, PlainLists
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.sample import LEAST_A_ROUTE, Routing, Sample, later_events
from marsrank.ranker.catalog.catalog import Catalog
from tests.evaluation.logs import ms, random_log, row, timeline_of

DAY = 86_400


def test_a_history_holds_the_newest_events_and_skips_strictly_before_its_time():
    chosen = [row("u", item, second, label=1) for item, second in (("a", 0), ("b", 10), ("c", 20), ("d", 7200))]
    shown = [row("u", item, second, label=0) for item, second in (("x", 5), ("b", 5), ("d", 5), ("y", 20))]
    timeline = timeline_of([*chosen, *shown, row("v", "a", 1, label=0)])
    history = timeline.history(0, ms(20))
    assert (history.items, history.skipped.items) == (["a", "b"], ["d", "x"])
    assert timeline.history(0, stored_events=2).items == ["c", "d"]
    assert (timeline.history(1).items, timeline.history(1).skipped.items) == ([], ["a"])


def test_a_skip_stands_until_the_click_that_takes_it_back_has_happened():
    timeline = timeline_of([row("u", "a", 0, label=0), row("u", "a", 60, label=1)])
    replay = Replay(timeline, Catalog())
    for second, skips in ((0, 0), (60, 1), (61, 0)):
        replay.advance(ms(second))
        assert replay.catalog.skips.totals[-1] == len(timeline.history(0, ms(second)).skipped or ()) == skips
    assert timeline.history(0).skipped is None


def test_a_log_in_which_nothing_was_chosen_replays():
    timeline = timeline_of([row("u", "a", 0, label=0)])
    (replay := Replay(timeline, Catalog())).advance()
    assert (timeline.repeats, timeline.history(0).items, replay.catalog.skips.totals[-1]) == (False, [], 1)


def test_only_positive_actions_are_targets_and_clicks():
    rows = [
        row("u", "a", 0, action="view", label=1),
        row("u", "b", 1, action="buy", label=1),
        row("u", "c", 2, label=0),
    ]
    timeline = timeline_of(rows, positive_actions=["buy"])
    assert timeline.targets.tolist() == [False, True]
    assert timeline.impressions.label.tolist() == [0, 1, 0]


def test_a_replay_knows_no_event_and_no_item_of_the_future():
    events = [row("u", "a", 0), row("v", "a", 10), row("v", "b", 10)]
    replay = Replay(
        timeline_of(events, [{"item_id": "a", "category": "x"}, {"item_id": "c", "category": "y"}]), Catalog()
    )
    catalog = replay.catalog
    replay.advance(ms(10))
    assert catalog.items.ids[1:] == ["a", "c"] and catalog.items.get("c") == {"category": "y"}
    assert catalog.trend.totals[-1] == 1 and not catalog.links.table.totals.any()
    replay.advance()
    assert catalog.trend.counts[catalog.items.find(["a", "b", "c"]), -1].tolist() == [2, 1, 0]
    assert catalog.items.rows["b"] in catalog.links.table.neighbours[catalog.items.rows["a"]]


@pytest.mark.parametrize("leave_seen_out", [True, False])
def test_the_trending_lists_are_the_top_of_the_whole_trend_at_every_moment(leave_seen_out):
    timeline = timeline_of(random_log(3000, users=300, items=200, seconds=20 * DAY))
    replay = Replay(timeline, Catalog())
    plain = PlainLists(replay.catalog, leave_seen_out, stored_events=5)
    for step, second in enumerate(range(DAY, 20 * DAY, DAY // 4)):
        replay.advance(ms(second))
        past = replay.catalog.items.find(timeline.history(step, ms(second), 5).items)
        counts = replay.catalog.trend.counts.copy()
        counts[past] *= not leave_seen_out
        for rate, listed in enumerate(plain.answer(past)[TRENDING]):
            assert counts[listed, rate].tolist() == sorted(counts[:, rate], reverse=True)[:10]


def test_the_personal_lists_lead_with_neighbours_and_with_what_the_user_had():
    events = [row(f"p{user}", item, user) for user in range(3) for item in ("tea", "cup")]
    events += [row(f"q{user}", "hit", user) for user in range(9)]
    replay = Replay(timeline_of(events), Catalog())
    items, plain = replay.catalog.items, PlainLists(replay.catalog, False, 200)
    replay.advance()

    def first_two(name, *had):
        return [[items.ids[row] for row in form[:2]] for form in plain.answer(items.find(had))[name]]

    assert first_two(NEIGHBOURS, "tea")[0] == ["cup", "hit"]
    assert first_two(BUY_AGAIN, "tea", "cup", "cup") == [["cup", "tea"], ["tea", "cup"]]


def test_a_rare_route_gets_rows_of_its_own_without_tilting_the_others():
    events = random_log(9000, users=20, items=500, seconds=DAY) + [row(f"new{n}", "i1", n) for n in range(1000)]
    timeline = timeline_of(events)
    sample = Sample.draw(timeline, timeline.events, later_events(timeline, 0), 1000, Routing(20, 200))
    groups = sample.groups()
    assert groups["cold route"].sum() == LEAST_A_ROUTE and groups["all"].sum() == 1000
    assert np.mean(sample.history_lengths[groups["all"]] == 0) == pytest.approx(0.1, abs=0.03)
