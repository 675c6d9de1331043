import numpy as np
import pytest

from marsrank.evaluation.lists import BUY_AGAIN, NEIGHBOURS, TRENDING, PlainLists
from marsrank.journal.records import scored_record
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.lists.plain import USUAL_TREND
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import ListRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.result import to_answer
from marsrank.versions.loading import load_ranker
from tests.ranker.shelf import NOW_MS, Shelf


@pytest.fixture
def shelf():
    shelf = Shelf({item: {"brand": item[0]} for item in ("hit", "hat", "tea", "cup", "old", "unsold")})
    shelf.buy(*[["old"]] * 20)
    shelf.buy(*[["hit"]] * 9, *[["hat"]] * 7, *[["tea", "cup"]] * 3, ["tea"], later_ms=100 * 86_400_000)
    return shelf


def test_each_list_has_its_order(shelf):
    assert shelf.plain("trending") == ["hit", "hat", "tea", "cup", "old", "unsold"]
    assert shelf.plain("neighbours", top_k=2, past=["tea"]) == ["cup", "hit"]
    assert shelf.plain("neighbours", "similar", top_k=2, items=["cup"]) == ["tea", "hit"]
    assert shelf.plain("buy_again", top_k=4, past=["old", "old", "cup", "tea"]) == ["old", "tea", "cup", "hit"]


def test_they_obey_the_rules(shelf):
    shelf.post({"tea": {"available": False}})
    assert shelf.plain("trending", top_k=2, max_per={"brand": 1}) == ["hit", "cup"]
    assert shelf.plain("trending", top_k=1, boost=[{"filter": {"brand": "o"}, "factor": 1000}]) == ["old"]
    assert shelf.plain("neighbours", past=["cup"], exclude=["hit"], filter={"brand": {"not": "o"}}) == ["hat", "unsold"]
    assert [shelf.ask("recommend", plain="trending", fatigue=on)[1].rests for on in (None, True)] == [False, True]


def test_they_order_the_candidates_that_were_sent(shelf):
    query, _ = shelf.ask("rank", items := ["?", "old", "hit", "cup"], past=["tea"], plain="neighbours")
    scores = shelf.lists.plain_lists.scores(query, np.array([-1, *shelf.items.find(items[1:])], np.int32))
    assert np.argsort(-scores).tolist() == [3, 2, 1, 0]


def test_an_arm_shows_what_evaluation_measures():
    random, shelf = np.random.default_rng(0), Shelf(repeats=True)
    measured = PlainLists(shelf.catalog, False, 200)
    for _ in range(30):
        baskets = [[f"i{n}" for n in random.zipf(1.3, 4) % 2000] for _ in range(100)]
        shelf.buy(*baskets, later_ms=86_400_000)
        past = baskets[0] + baskets[1]
        forms = measured.answer(shelf.items.find(past[::-1]))
        assert shelf.ids(forms[TRENDING][USUAL_TREND]) == shelf.plain("trending", past=past)
        assert shelf.ids(forms[NEIGHBOURS][0]) == shelf.plain("neighbours", past=past)
        assert shelf.ids(forms[BUY_AGAIN][0]) == shelf.plain("buy_again", past=past)


@pytest.mark.parametrize("kind", ["recommend", "rank", "similar"])
def test_no_graph_runs_and_the_journal_takes_the_result(shop, kind):
    ranker, history = load_ranker(shop.models / "v1", Catalog(), None), History.of([(1, "i2", "")])
    items, rules = [] if kind == "recommend" else ["i1", "i2"][: 1 + (kind == "rank")], ListRequest(because=True)
    asked = {"history": history, "kind": kind, "top_k": 2, "rules": rules, "explain": True}
    runs = ranker.runs
    own, callers = ranker.answer([Query("u", items, NOW_MS, plain=plain, **asked) for plain in ("buy_again", "caller")])
    assert ranker.runs == runs
    first = to_answer(own, "r", "v1").ranked[0]
    assert (first.item_id, first.because, to_answer(callers, "r", "v1").ranked) == ("i2", "i2", [])
    assert "no model ran" in own.explanation["reason"]
    assert not any(scored_record(result, "v1", False, "r", None, NOW_MS).inputs for result in (own, callers))
