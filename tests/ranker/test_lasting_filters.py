"""Filters whose attribute few items have, or none."""

import pytest

from tests.ranker.shelf import Shelf


def listed(shelf, given):
    answer = shelf.ask("recommend", filter=given)[1]
    assert sorted(shelf.recommend(filter=given)) == sorted(item for item, _ in shelf.rank(list("abc"), filter=given))
    return "".join(sorted(shelf.recommend(filter=given))), len(answer.warnings or ())


@pytest.mark.parametrize(
    "remove", [lambda one: one.items.delete(["c"]), lambda one: one.post({"c": {"recalled": None}})]
)
def test_a_filter_outlives_the_last_item_with_its_attribute(remove):
    shelf = Shelf({"a": {}, "b": {}, "c": {"recalled": True, "available": False}})
    remove(shelf)
    assert listed(shelf, {"recalled": {"not": True}}) == listed(shelf, {"Recalled": None}) == ("ab", 0)
    assert listed(shelf, {"recalled": True}) == listed(shelf, {"recalled": {"lt": "now"}}) == ("", 1)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ({"a": {}, "b": {}, "c": {}}, "abc"),
        ({"a": {}, "b": {}, "c": {"available": False}}, "ab"),
        ({"a": {"available": "yes"}, "b": {"available": 7}, "c": {"available": "0"}}, "ab"),
    ],
)
def test_an_item_is_available_unless_it_is_hidden(records, expected):
    shelf = Shelf(records)
    for wanted in True, "TRUE", 1, [True, False], {"not": False}:
        assert listed(shelf, {"available": wanted}) == (expected, 0)
    for wanted in False, {"not": True}:
        assert listed(shelf, {"available": wanted}) == ("", 1)
