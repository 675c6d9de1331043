from collections import Counter
from datetime import UTC, datetime
from functools import partial

import msgspec
import numpy as np
import pytest

from marsrank.ranker.lists.filters import Filter
from marsrank.ranker.lists.rules import check_rules
from marsrank.ranker.requests.messages import BadRequestError, ListRequest
from marsrank.ranker.requests.query import Query
from tests.ranker.shelf import NOW_MS, Shelf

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
        ({"category": {"all": ["books", ["kids", "toys"]]}}, "b"),
        ({"price": {"all": [{"gt": 5}, {"gt": 10}, {"not": 20}]}}, "b"),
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


def test_max_per_counts_each_attribute_apart():
    values = [("rose", "red"), ("elm", "rose"), ("rose", "blue"), ("oak", ["red", "green"]), ("", None), ("", "green")]
    shelf = Shelf({item: {"brand": one, "colour": other} for item, (one, other) in zip("abcdef", values, strict=True)})
    assert ranked(shelf, "abcdef", max_per={"Brand": 1}) == "abdef"
    assert ranked(shelf, "abcdef", max_per={"brand": 1, "colour": 1}) == "abef"
    assert ranked(shelf, "ac", features=[{}, {"brand": "fir"}], max_per={"brand": 1}) == "ac"
    assert ranked(Shelf(RECORDS), max_per={"category": 2}, max_per_category=1) == "ace?"


def test_a_list_under_several_caps_is_filled_from_deep_in_the_catalogue():
    shelf = Shelf({f"i{n}": {"brand": max(0, n - 2960) // 2, "colour": n % 13} for n in range(3000)})
    shelf.buy(*([f"i{n}"] for n in range(2000)))
    for listed in (ask(max_per={"brand": 1, "colour": 2}) for ask in (shelf.recommend, partial(shelf.similar, "?"))):
        records = [shelf.items.get(item) for item in listed]
        assert len({one["brand"] for one in records}) == 10
        assert max(Counter(one["colour"] for one in records).values()) <= 2


def test_only_seen_reads_the_whole_history():
    shelf, had = Shelf(RECORDS), {"earlier": [("a", "Buy")], "past": [("b", "view"), ("c", "BUY"), ("c", "view")]}
    for ask in shelf.recommend, partial(shelf.similar, "e"), partial(ranked, shelf), partial(shelf.plain, "trending"):
        assert sorted(ask(only_seen=True, **had)) == ["a", "b", "c"]
        assert sorted(ask(only_seen=["buy"], **had)) == ["a", "c"]
        assert list(ask(only_seen=["view"], exclude_seen=["buy"], **had)) == ["b"]
        assert list(ask(only_seen=True, filter={"price": {"gt": 15}}, **had)) == ["c"]
        assert not ask(only_seen=True)


def test_fields_are_stored_or_sent_values():
    shelf = Shelf(RECORDS)
    _, rules = shelf.ask("rank", "ab?", features=[{"price": 9}, {}, {}], fields=["Price", "category"])
    assert rules.attributes(shelf.items.find("ab?"), np.array([1, 0, 2])) == [
        {"Price": "12.50", "category": ["books", "kids"]},
        {"Price": 9, "category": "books"},
        {},
    ]


def test_a_boost_by_an_attribute_takes_the_median_for_a_gap():
    shelf = Shelf(RECORDS)

    def factors(power, **fields):
        scores = dict(shelf.rank(ALL, boost=[{"by": "Price", "power": power}], **fields))
        return [scores[item] * (1 + place) for place, item in enumerate(ALL)]

    assert factors(0.5) == pytest.approx(np.sqrt([10, 12.5, 20, 12.5, 12.5, 12.5]))
    shelf.post({"a": {"price": 0}, "b": {"price": 16}, "c": {"price": 1e308}})
    assert factors(4) == pytest.approx([0, 16**4, 1e12, 16**4, 16**4, 16**4])
    assert factors(-1, features=[{}, {}, {"price": 2}, {}, {}, {}]) == pytest.approx(
        1 / np.array([16, 16, 2, 16, 16, 16])
    )


def test_the_shortlist_follows_a_boost_by_an_attribute():
    shelf = Shelf({f"i{n}": {"price": 1000 if n == 1500 else 1} for n in range(3000)})
    shelf.buy(*([f"i{n}"] for n in [*range(1000), *range(2000)]))
    assert "i1500" not in shelf.candidates()
    assert shelf.recommend(boost=[{"by": "price"}])[0] == "i1500"


def date(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat()


@pytest.mark.parametrize("held", [date, lambda ms: ms, lambda ms: ms // 1000, lambda ms: str(ms // 1000)])
def test_filters_compare_times_in_any_spelling(held):
    shelf = Shelf({item: {"ends": held(NOW_MS + step * 1000)} for step, item in enumerate("abc", -1)} | {"d": {}})
    for bound in "now", date(NOW_MS), "1 Jan 2027", *([NOW_MS, NOW_MS // 1000] if held is date else []):
        for operator, expected in {"lt": "a", "lte": "ab", "gt": "c", "gte": "bc"}.items():
            given = {"ends": {operator: bound}}
            assert ranked(shelf, "abcd", filter=given) == "".join(sorted(shelf.recommend(filter=given))) == expected


def test_now_is_never_stale_and_takes_one_place_in_the_cache():
    random, shelf, ends_ms = np.random.default_rng(0), Shelf(), {}
    for step in range(300):
        if step % 7 == 0:
            ends_ms[item := f"i{random.integers(20)}"] = NOW_MS + (step + int(random.integers(-5, 60))) * 1000
            shelf.post({item: {"ends": date(ends_ms[item])}})
        at_ms = NOW_MS + (step + int(random.integers(-2, 3))) * 1000
        listed = shelf.recommend(top_k=50, at_ms=at_ms, filter={"ends": {"gt": "now"}})
        assert set(listed) == {item for item, end_ms in ends_ms.items() if end_ms > at_ms}
    assert len(shelf.lists._popular._selections) == 1
    one, other = (shelf.ask("recommend", at_ms=2 * NOW_MS + n, filter={"ends": {"gt": "now"}})[1] for n in (0, 1))
    assert one.filter == other.filter


@pytest.mark.parametrize(
    ("rules", "field"),
    [
        ({"boost": [{}]}, "boost[0].filter"),
        ({"boost": [{"filter": {}}]}, "boost[0].factor"),
        ({"boost": [{"power": 1}]}, "boost[0].by"),
        ({"boost": [{"by": "price", "factor": 2}]}, "boost[0].factor"),
        ({"boost": [{"filter": {}, "factor": 2, "power": 2}]}, "boost[0].power"),
        ({"filter": {"ends": {"gt": "tomorrow"}}}, "filter.ends.gt"),
        ({"filter": {"ends": {"gt": "2024-13-45"}}}, "filter.ends.gt"),
        ({"only_seen": True, "exclude_seen": True}, "only_seen"),
    ],
)
def test_some_rules_are_wrong_whatever_the_catalogue(rules, field):
    with pytest.raises(BadRequestError) as caught:
        check_rules(Query(None, [], 0, rules=msgspec.convert(rules, ListRequest)))
    assert caught.value.field == field


@pytest.mark.parametrize(
    "rule",
    [
        {"max_per_category": 50},
        {"max_per": {"sku": 1}},
        {"fields": ["sku"]},
        {"variety": 0.3},
        {"boost": [{"by": "price"}]},
        {"filter": {"price": {"lt": 15}}},
        {"only_seen": ["buy"]},
    ],
)
def test_a_rule_that_can_do_nothing_gets_a_warning(rule):
    [warning] = Shelf({"a": {"price": "ask us"}}).ask("recommend", **rule)[1].warnings
    assert warning.startswith(*rule)
    assert not Shelf(RECORDS).ask("recommend", past=[("a", "Buy")], **rule)[1].warnings


def test_a_posted_word_for_off_sale_hides_an_item():
    words = {"a": "out_of_stock", "b": "https://schema.org/SoldOut", "c": -1, "d": "In stock", "e": 3}
    assert ranked(Shelf({item: {"available": word} for item, word in words.items()}), words) == "de"


@pytest.mark.parametrize("parts", [[], "books", ["books"] * 9, [{"all": ["books"]}]])
def test_all_takes_a_short_flat_list(parts):
    with pytest.raises(BadRequestError, match=r"filter\.category\.all"):
        Filter.parse("filter", {"category": {"all": parts}})


def test_the_same_rules_are_checked_again_once_an_item_has_changed():
    shelf, rule = Shelf({"a": {"colour": "red"}}), {"filter": {"colour": "blue"}}
    assert shelf.ask("recommend", **rule)[1].warnings == shelf.ask("recommend", **rule)[1].warnings != []
    assert not shelf.ask("rank", ["b"], features=[{"colour": "blue"}], **rule)[1].warnings
    assert shelf.ask("rank", ["b"], **rule)[1].warnings
    shelf.post({"b": {"colour": "blue"}})
    assert not shelf.ask("recommend", **rule)[1].warnings
