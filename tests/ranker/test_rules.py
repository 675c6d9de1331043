import numpy as np
import pytest

from marsrank.ranker.lists.filters import Filter
from marsrank.ranker.requests.messages import BadRequestError
from tests.ranker.shelf import Shelf

RECORDS = {
    "a": {"category": "books", "price": 10, "brand": "x", "sku": "007", "new": True},
    "b": {"category": ["books", "kids"], "price": "12.50", "brand": "y", "sku": "7", "new": "FALSE"},
    "c": {"category": "kids|toys", "price": 20.0, "brand": "x' OR 1=1 --", "tags": ["red", "tall"]},
    "d": {"category": "toys", "price": "ask us", "brand": None},
    "e": {},
}
ALL = [*RECORDS, "?"]


def ranked(shelf, items=ALL, **fields):
    return "".join(item for item, _ in shelf.rank(list(items), **fields))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"category": "books"}, "ab"),
        ({"Category ": ["toys", "nothing"]}, "cd"),
        ({"category": {"not": "kids"}}, "ade?"),
        ({"category": "books", "brand": {"not": ["x", "z"]}}, "b"),
        ({"category": []}, ""),
        ({"price": {"lte": 20}}, "abc"),
        ({"price": {"lt": 20, "gt": 10}}, "b"),
        ({"price": {"gte": 10, "not": 20}}, "ab"),
        ({"price": 12.5}, "b"),
        ({"price": [10.0, "20"]}, "ac"),
        ({"sku": "007"}, "a"),
        ({"sku": 7}, "b"),
        ({"new": False}, "b"),
        ({"new": "true"}, "a"),
        ({"tags": "red"}, "c"),
        ({"brand": None}, "de?"),
        ({"brand": {"not": None}}, "abc"),
        ({"brand": "x' OR 1=1 --"}, "c"),
        ({"brand": [".*", "%", "X"]}, ""),
        ({}, "abcde?"),
    ],
)
def test_filters(given, expected):
    shelf = Shelf(RECORDS)
    assert ranked(shelf, filter=given) == expected
    assert set(shelf.recommend(filter=given)) == set(shelf.similar("?", filter=given)) == set(expected) - {"?"}


def test_a_mask_is_the_filter_on_every_row():
    items = Shelf(RECORDS).items
    wanted = Filter.parse("", {"price": {"not": 10}}).without(Filter.parse("", {"category": "toys"}))
    assert wanted.mask(items)[1:6].tolist() == wanted.matches(items, np.arange(1, 6)).tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("rules", "field", "cause"),
    [
        ({"filter": {"colour": "red"}}, "filter.colour", "items have brand, category, new, price"),
        ({"filter": {"price": {"below": 3}}}, "filter.price.below", "no operator"),
        ({"filter": {"price": {"lt": "3"}}}, "filter.price.lt", "must be a number"),
        ({"filter": {"price": {"lt": None}}}, "filter.price.lt", "must be a number"),
        ({"filter": {"price": {"gt": [1]}}}, "filter.price.gt", "must be a number"),
        ({"filter": {"price": {}}}, "filter.price", "is empty"),
        ({"filter": {"brand": [["x"]]}}, "filter.brand", "must be a text"),
        ({"filter": {"brand": {"not": {"lt": 1}}}}, "filter.brand.not", "must be a text"),
        ({"filter": {"brand": ["x"] * 1001}}, "filter.brand", "limit is 1,000"),
        (
            {"boost": [{"filter": {}, "factor": 2}, {"filter": {"x": 1}, "factor": 2}]},
            "boost[1].filter.x",
            "no item has",
        ),
    ],
)
def test_a_bad_rule_names_its_field(rules, field, cause):
    with pytest.raises(BadRequestError, match=cause) as caught:
        Shelf(RECORDS).ask("recommend", **rules)
    assert caught.value.field == field


def test_no_list_holds_an_item_twice_or_one_that_is_hidden():
    shelf = Shelf(RECORDS)
    shelf.post({"b": {"available": False}})
    shelf.items.delete(["c"])
    assert ranked(shelf, "aba?c?!da") == "a?!d"
    assert sorted(shelf.recommend()) == sorted(shelf.similar("?")) == ["a", "d", "e"]


def test_exclusions():
    shelf, past = Shelf(RECORDS), [("a", "view"), ("b", "buy"), ("?", "buy")]
    assert ranked(shelf, exclude=["c", "?", "never"]) == "abde"
    assert ranked(shelf, past=past) == "abcde?"
    assert ranked(shelf, past=past, exclude_seen=True) == "cde"
    assert ranked(shelf, past=past, exclude_seen=["buy"]) == "acde"
    assert sorted(shelf.recommend(past=past, exclude=["e"])) == sorted(shelf.similar("e", past=past)) == ["c", "d"]
    assert len(shelf.recommend(past=past, exclude_seen=False)) == 5
    assert len(Shelf(RECORDS, repeats=True).recommend(past=past)) == 5


def test_boosts_multiply():
    boost = [{"filter": {"category": "kids"}, "factor": 3}, {"filter": {"price": {"gt": 15}}, "factor": 2}]
    answer = Shelf(RECORDS).rank(ALL, boost=boost, top_k=3)
    assert answer == [("c", pytest.approx(2)), ("b", 1.5), ("a", 1)]


def test_huge_boosts_leave_scores_finite():
    answer = Shelf(RECORDS).rank(ALL, boost=[{"filter": {"brand": "y"}, "factor": 1e12}] * 20)
    assert answer[0][0] == "b"
    assert np.isfinite(answer[0][1])


def test_an_item_counts_in_each_of_its_categories():
    assert ranked(Shelf(RECORDS), max_per_category=1) == "ace?"
    assert ranked(Shelf(RECORDS), "bacd", max_per_category=1, top_k=2) == "bd"
    assert ranked(Shelf(RECORDS), max_per_category=10**15) == "abcde?"


def test_a_candidates_own_values_count_in_rules():
    shelf = Shelf(RECORDS)
    features = [{"price": 99}, {}, {"available": False}, {"price": 1, "offer": 1}, {"category": "books"}, {"price": 2}]
    assert ranked(shelf, features=features, filter={"price": {"lte": 20}}) == "bd?"
    assert ranked(shelf, features=features, filter={"offer": 1}) == "d"
    assert ranked(shelf, features=features, max_per_category=1) == "ad?"
