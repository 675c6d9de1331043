from types import SimpleNamespace

import numpy as np

from marsrank.ranker.lists.rules import Rules
from tests.ranker.shelf import Shelf

BAGS = {f"bag{n}": {"title": f"Lunch bag {name}"} for n, name in enumerate(["red", "suki", "cars", "skull", "owl"])}
OTHERS = {name: {"title": name} for name in ("clock", "lantern", "teapot", "bunting")}
ALL = [*BAGS, *OTHERS]


def listed(shelf, items=ALL, **fields):
    return [item for item, _ in shelf.rank(items, **fields)]


def test_more_variety_leaves_fewer_like_titles():
    shelf = Shelf(BAGS | OTHERS)
    lists = [listed(shelf, top_k=5, variety=variety) for variety in (0, 0.3, 1)]
    assert [len(BAGS.keys() & one) for one in lists] == [5, 3, 2]
    assert all(one[0] == "bag0" for one in lists)
    assert listed(shelf, list(OTHERS), variety=1) == list(OTHERS)


def test_it_reads_what_was_just_posted_or_sent():
    shelf, items = Shelf(BAGS | OTHERS), ["clock", "new", "teapot"]
    assert listed(shelf, items, variety=1) == items
    assert listed(shelf, items, variety=1, features=[{"title": "Odd vase"}, {"title": "odd vase"}, {}])[-1] == "new"
    shelf.post({"new": {"title": "Clock"}})
    assert listed(shelf, items, variety=1)[-1] == "new"
    shelf.post({"new": {"title": None}})
    assert listed(shelf, items, variety=1) == items


def test_categories_count_without_titles():
    shelf = Shelf({item: {"category": "bags" if item in BAGS else item} for item in ALL})
    assert len(BAGS.keys() & listed(shelf, top_k=5, variety=1)) == 2


def test_an_item_that_a_cap_removes_crowds_no_other():
    shelf = Shelf(BAGS | OTHERS)
    shelf.post({item: {"brand": "elm"} for item in ["clock", "bag0"]})
    assert shelf.rank(["clock", "bag0", "bag1"], variety=1, max_per={"brand": 1})[1] == ("bag1", np.float32(1 / 3))


def test_a_long_list_loses_no_item_and_its_scores_fall():
    random = np.random.default_rng(0)
    shelf = Shelf({f"i{n}": {"title": " ".join(map(str, random.integers(30, size=15)))} for n in range(1200)})
    items, scores = zip(*shelf.rank(shelf.items.ids[1:], variety=1), strict=True)
    assert sorted(items) == sorted(shelf.items.ids[1:])
    assert list(scores) == sorted(scores, reverse=True) and scores[-1] > 0


def test_an_explored_item_keeps_its_place_and_its_flag():
    shelf = Shelf(BAGS | OTHERS)
    query, _ = shelf.ask("rank", ALL, top_k=4, variety=1, explore=0.25)
    explorer = SimpleNamespace(places=lambda *_: 1, lift=lambda _, __, scores, *___: (scores, np.array([3])))
    rules = Rules(query, shelf.catalog, False, explorer, shelf.lists.titles)
    places, _, explored = rules.pick(shelf.items.find(ALL).astype(np.int32), np.linspace(1, 0.9, len(ALL)))
    assert (places.tolist(), explored) == ([0, 3, 5, 6], [1])
