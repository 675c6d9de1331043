"""Fatigue's prior, and what it learns from generated reports."""

import numpy as np
import pytest

from marsrank.events import DAY_MS, UNKNOWN_PLACE
from marsrank.ranker.catalog.fatigue import Fatigue, Lesson
from marsrank.ranker.catalog.showings import LOOKS
from marsrank.ranker.requests.request_ids import list_id
from marsrank.store.users.reports import lesson_of


def left(fatigue, *passes, chosen_days_ago=None):
    """What is left of an item's score after passes, each a place and an age in days."""
    places, days = np.array(passes, float).reshape(-1, 2).T
    passed = np.ones(len(places), np.int32), (-days * DAY_MS).astype(np.int64), places.astype(np.uint8)
    chosen = [] if chosen_days_ago is None else [-chosen_days_ago * DAY_MS]
    events = np.ones(len(chosen), np.int32), np.array(chosen, np.int64)
    own, other = fatigue.factors(np.array([1, 2], np.int32), passed, events, 0)
    assert other == 1
    return own


def test_an_item_sinks_further_for_a_higher_place_and_more_passes_and_comes_back_with_time():
    fatigue = Fatigue()
    assert left(fatigue, (0, 1), (0, 1)) < left(fatigue, (0, 1)) < left(fatigue, (9, 1)) < left(fatigue) == 1
    assert left(fatigue, (0, 1)) < left(fatigue, (UNKNOWN_PLACE, 1)) < 0.8
    assert left(fatigue, (0, 1)) < left(fatigue, (0, 14)) < 0.9 < left(fatigue, (0, 121), (0, 120))


def test_a_choice_wipes_out_the_passes_before_it():
    fatigue = Fatigue()
    assert left(fatigue, (0, 5), (3, 1), chosen_days_ago=2) == left(fatigue, (3, 1))


def taught(truth, is_rested, lists=6000):
    """Users differ tenfold in how much they click, and those who click least have passed the most items over."""
    random, fatigue = np.random.default_rng(0), Fatigue()
    for _ in range(lists):
        is_tired = is_rested and random.random() < 0.5
        passes = [
            [
                (int(random.integers(10)), 3)
                for _ in range(random.choice(3, p=[0.3, 0.4, 0.3] if is_tired else [0.7, 0.2, 0.1]))
            ]
            for _ in range(10)
        ]
        # Where fatigue ordered the list, an item is in its place because its score made up for its dose.
        rates = [truth(own) / (left(fatigue, *own) if is_rested else 1) for own in passes] * LOOKS[:10]
        clicked = np.flatnonzero(random.random(10) < rates * (0.012 if is_tired else 0.12)).tolist()
        flat = [(item, place) for item, own in enumerate(passes) for place, _ in own]
        earlier = [item for item, _ in flat], bytes(place for _, place in flat), [3 * DAY_MS] * len(flat)
        if clicked or not is_rested:
            fatigue.learn(Lesson(is_rested, True, bytes(range(10)), clicked, *earlier), 0.08)
    return fatigue


@pytest.mark.parametrize("is_rested", [False, True])
@pytest.mark.parametrize(
    "truth",
    [lambda passes: 1, lambda passes: 0.35 ** len(passes), lambda passes: 0.2 ** sum(one[0] < 2 for one in passes)],
    ids=["staples", "every pass", "only the top"],
)
def test_it_learns_how_much_a_pass_means_in_this_shop(truth, is_rested):
    fatigue = taught(truth, is_rested)
    for passes in [(0, 3)], [(7, 3)], [(1, 3), (8, 3)]:
        assert left(fatigue, *passes) == pytest.approx(truth(passes), abs=0.2), passes


def test_an_item_that_the_user_has_just_had_or_that_was_explored_teaches_nothing():
    now, clicked = 1000 * DAY_MS, (1000 * DAY_MS, "clicked", "3")
    shown = [
        (now - 9, "passed", "7"),
        *((now, item, str(place)) for place, item in enumerate(["had", "new", "passed"])),
    ]
    lesson = lesson_of(now, False, list_id("0" * 24, True, ["new"]), [clicked], shown, [(now - DAY_MS, "had", "")])
    assert lesson == Lesson(True, False, bytes([2, 3]), [1], [0], bytes([7]), [9])
