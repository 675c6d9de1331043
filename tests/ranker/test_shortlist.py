import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from marsrank.events import DAY_MS
from marsrank.ranker.catalog.trend import Trend
from marsrank.ranker.lists import filters, popular, shortlist
from marsrank.ranker.lists.popular import Popular
from marsrank.ranker.model import neighbours
from marsrank.ranker.model.neighbours import ItemIndex, build_index
from tests.ranker.shelf import Shelf


def big_shelf(size=5000, **model):
    """The first 1,500 items are popular, and all of one category."""
    records = {f"i{n}": {"category": f"c{n % 50}" if n >= 1500 else "hits", "number": n} for n in range(size)}
    shelf = Shelf(records, **model)
    shelf.buy(*[[f"i{n}"] for n in range(1500) for _ in range(4 if n < 10 else 3)])
    return shelf


def named(numbers):
    return {f"i{n}" for n in numbers}


def test_each_source_reaches_an_unpopular_item():
    shelf = big_shelf()
    shelf.buy(["i2000", "i3001"], ["i3001", "i4002"])
    assert not named([2000, 3001, 4002]) & set(shelf.candidates())
    found = shelf.candidates(past=["i2000"])
    assert named([3001, 4002, 0]) <= set(found)
    assert "i2000" not in found
    assert Counter(shelf.items.get(item)["category"] for item in found)["c0"] >= shortlist.OF_CATEGORY
    assert len(found) == len(set(found)) < 600
    assert "i2000" in shelf.candidates(past=["i2000", *named(range(100))], exclude_seen=False)


def test_a_filter_that_few_items_pass_fills_the_list():
    shelf = big_shelf()
    assert set(shelf.recommend(top_k=20, filter={"number": {"gte": 3000, "lt": 3020}})) == named(range(3000, 3020))


@pytest.mark.parametrize("kind", ["recommend", "similar"])
def test_a_list_is_filled_whatever_is_left_out(kind):
    shelf = big_shelf()
    ask = shelf.recommend if kind == "recommend" else lambda **fields: shelf.similar("i0", **fields)
    assert set(ask(exclude=list(named(range(5000)) - named(range(2500, 2510))))) == named(range(2500, 2510))
    assert len(set(ask(top_k=4000))) == 4000
    assert len(ask(top_k=10_000, max_per_category=2**63 - 1)) >= 4999
    varied = [shelf.items.get(item)["category"] for item in ask(top_k=51, max_per_category=1)]
    assert len(set(varied)) == 51
    assert len(ask(top_k=51, max_per_category=1, exclude=list(named(range(1, 4950))))) == 50 + (kind == "recommend")
    assert len(ask(max_per_category=2, filter={"category": "c7"})) == 2


def test_a_boost_reaches_items_that_no_source_offers():
    shelf = big_shelf()
    lifted = shelf.recommend(top_k=3, boost=[{"filter": {"number": [2001, 2002]}, "factor": 100}])
    assert set(lifted[:2]) == named([2001, 2002])
    buried = shelf.recommend(boost=[{"filter": {"number": {"not": 2003}}, "factor": 0.01}])
    assert buried[0] == "i2003"


def test_lists_follow_events_and_edits_with_no_scan(monkeypatch):
    shelf, cheap = big_shelf(), {"number": {"lt": 3000}}
    assert set(shelf.recommend()) == set(shelf.recommend(filter=cheap)) == named(range(10))
    monkeypatch.setattr(filters.Filter, "mask", None)
    monkeypatch.setattr(Popular, "_build", None)
    shelf.buy(*[["new"]] * 9, *[["i2500"]] * 8)
    assert shelf.recommend()[:2] == ["new", "i2500"]
    assert shelf.recommend(filter=cheap)[0] == "i2500"
    shelf.post({"new": {"number": 1}, "i2500": {"available": False}, "i0": {"number": 9000}})
    assert set(shelf.recommend(filter=cheap)) == {"new", *named(range(1, 10))}


def test_lists_follow_a_trend_that_the_store_replaced():
    shelf = big_shelf()
    shelf.recommend()
    shelf.catalog.trend = Trend()
    shelf.catalog.trend.add_items(5000)
    shelf.buy(["i2222"], later_ms=400 * DAY_MS)
    assert shelf.recommend()[0] == "i2222"
    shelf.buy(["i3333"], ["i3333"])
    assert shelf.recommend()[0] == "i3333"
    shelf.lists.close()
    assert not shelf.items.watchers + shelf.catalog.trend.watchers


def test_an_empty_store_falls_back_on_the_training_log():
    shares = np.zeros(3001)
    shares[2000:2010] = 0.1
    shelf = Shelf({f"i{n}": {} for n in range(1, 5000)}, trained_shares=shares)
    assert set(shelf.candidates()[:10]) == named(range(2000, 2010))


def test_a_filter_taken_from_the_deep_list_agrees_with_a_scan():
    shelf = big_shelf(34_000)
    for step, _ in enumerate(shelf.lists.warm_up()):
        shelf.buy(["i1400", f"new{step}"])
    assert shelf.recommend(filter={"number": {"gte": 5}})[:1] == ["i1400"]
    assert set(shelf.recommend(top_k=5, filter={"number": {"gte": 5, "not": 1400}})) == named(range(5, 10))


def test_a_filter_that_comes_once_costs_no_pass_over_the_catalogue_and_gives_the_same_lists(monkeypatch):
    rng, shelf, passes = random.Random(0), big_shelf(70_000), []
    shelf.buy(*[[f"i{rng.randrange(70_000)}" for _ in range(30)] + [f"i{n % 20}"] for n in range(100)])
    shelf.items.delete([f"i{n}" for n in range(20, 70_000, 7)])
    whole_mask = filters.Filter.mask
    monkeypatch.setattr(filters.Filter, "mask", lambda *given: passes.append(1) or whole_mask(*given))

    def lists(offset):
        """The offset makes each filter a new one, and selects the same items."""
        fields = [{"filter": {"number": {"lt": most - offset}}, "past": ["i1", "i2"]} for most in (30_000, 50_000)]
        boost = [{"filter": {"number": {"gt": 1000 + offset}}, "factor": 2}]
        return [
            shelf.candidates(**fields[0]),
            shelf.similar("i3", "i60001", **fields[1]),
            shelf.candidates(boost=boost, filter={"number": {"lt": 40_000 - offset}}, past=["i4"]),
        ]

    once = lists(0.25)
    assert not passes
    monkeypatch.setattr(popular, "LONE_ROW_COST", 10**6)
    assert lists(0.5) == once
    assert passes


@pytest.mark.parametrize("with_index", [False, True])
def test_embedding_neighbours_old_and_new(monkeypatch, with_index):
    vectors = np.random.default_rng(0).normal(size=(2100, 8)).astype(np.float32)
    index = None
    if with_index:
        monkeypatch.setattr(neighbours, "EXACT_UP_TO", 100)
        monkeypatch.setattr(shortlist, "EXACT_UP_TO", 100)
        index = ItemIndex(build_index(vectors[1:2001], threads=1), np.arange(1, 2001))
    shelf = big_shelf(2000, item_vectors=vectors, item_index=index)
    interest = vectors[2001:2002] * 1
    shelf.candidates(interest=interest)
    shelf.post({f"new{n}": {} for n in range(99)})
    vectors[2001] *= 9
    nearest = shelf.ids(1 + np.argsort(-vectors[1:] @ interest[0])[:12])
    assert nearest[0] == "new0"
    assert set(nearest) <= set(shelf.candidates(interest=interest))


def test_an_index_gives_each_of_many_interests_what_it_gets_alone(monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 10)
    vectors = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    index = ItemIndex(build_index(vectors, threads=1), np.arange(1, 201))
    for count in 20, 300:  # fewer than it holds, and more
        alone = [index.search(vectors[user : user + 1], count)[0].tolist() for user in range(3)]
        assert [rows.tolist() for rows in index.search(vectors[:3], count)] == alone


def test_random_rules_hold_while_the_catalogue_changes():
    rng, shelf = random.Random(3), big_shelf(3000)
    for step in range(60):
        some = [f"i{rng.randrange(3000 + step * 5)}" for _ in range(40)]
        shelf.buy(some[:5], some[5:9], later_ms=rng.choice([1000, DAY_MS]))
        shelf.post({item: {"category": f"c{rng.randrange(60)}", "number": rng.randrange(3000)} for item in some[9:30]})
        shelf.items.delete(some[30:33])
        most, cap, top_k = rng.choice([8, 300, 2900]), rng.choice([None, 1, 3]), rng.choice([1, 10, 70])
        fields = {"filter": {"number": {"lte": most}}, "max_per_category": cap, "top_k": top_k, "past": some[33:]}
        rows = np.arange(len(shelf.items.ids))
        numbers, categories = (shelf.items.column(name, rows) for name in ("number", "category"))
        allowed = {
            item: category
            for item, number, category in zip(shelf.items.ids, numbers, categories, strict=True)
            if number is not None and number <= most and item not in some[33:]
        }
        possible = sum(min(count, cap or count) for count in Counter(allowed.values()).values())
        for found in (shelf.recommend(**fields), shelf.similar(*some[33:35], **fields)):
            assert len(found) == len(set(found)) == min(top_k, possible)
            assert max(Counter(allowed[item] for item in found).values(), default=0) <= (cap or top_k)


def test_no_request_compiles_a_kernel_after_the_warm_up():
    script = """
import os
from marsrank.ranker.usual_kernels import ALONE
os.environ[ALONE] = "1"
from tests.ranker import test_rules, test_shortlist, test_similar
from tests.ranker.shelf import Shelf
from marsrank.ranker.lists import candidates
from marsrank.ranker.lists import companions
from marsrank.ranker.lists import filters
from marsrank.ranker.lists import popular
from marsrank.ranker.lists import rules
from marsrank.ranker.lists import shortlist

def compiled():
    modules = candidates, companions, filters, popular, rules, shortlist
    return {name: len(one.signatures) for m in modules for name, one in vars(m).items() if hasattr(one, "signatures")}

list(Shelf({"a": {}}).lists.warm_up())
before = compiled()
test_shortlist.test_random_rules_hold_while_the_catalogue_changes()
test_shortlist.test_a_boost_reaches_items_that_no_source_offers()
test_rules.test_a_candidates_own_values_count_in_rules()
test_similar.test_an_item_with_no_events_goes_by_its_title_and_category()
assert compiled() == before, compiled().items() - before.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
