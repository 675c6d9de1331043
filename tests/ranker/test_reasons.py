import pytest

from marsrank.ranker.lists.reasons import reasons
from marsrank.ranker.requests.history import History
from tests.ranker.shelf import NOW_MS, Shelf

TITLES = {"red": "Alarm clock red", "green": "Alarm clock green", "mug": "Red mug", "bell": "Bicycle bell"}


@pytest.fixture
def shelf():
    """Tea goes with cups. Everybody buys bags, with tea too. One user bought a bell with a chain."""
    shelf = Shelf({item: {"title": title} for item, title in TITLES.items()})
    shelf.buy(*[["tea", "cup"]] * 8, *[["tea", "bag"]] * 8, *[["bag"]] * 150, ["bell", "chain"])
    return shelf


def because(shelf, listed, kind="recommend", explored=(), rejected=(), **fields):
    query, rules = shelf.ask(kind, **fields)
    query.history.rejected = History.of((2 * NOW_MS, item, "") for item in rejected)
    found = reasons(query, rules, listed, shelf.items.find(listed), list(explored), shelf.catalog, shelf.lists.titles)
    return [found.get(place) for place in range(len(listed))]


def test_a_link_is_a_reason_unless_popularity_or_chance_explains_it(shelf):
    assert because(shelf, ["cup", "bag", "chain", "?"], past=["tea", "bell", "!"]) == ["tea", None, None, None]
    assert because(shelf, ["tea"], past=["bag"]) == [None]


def test_a_title_is_a_reason_if_it_is_clearly_alike(shelf):
    assert because(shelf, ["green", "mug"], past=["red", "bell"]) == ["red", None]


def test_a_repeat_names_itself_and_a_basket_its_items(shelf):
    assert because(shelf, ["cup"], past=["cup", "tea"]) == ["cup"]
    assert because(shelf, ["cup", "green"], "similar", items=["bell", "tea"], past=["red"]) == ["tea", None]


@pytest.mark.parametrize("how", [{"rejected": ["tea"]}, {"exclude": ["tea"]}, {"explored": [0]}, {"plain": "trending"}])
def test_what_did_not_put_an_item_there_is_no_reason(shelf, how):
    assert because(shelf, ["cup"], past=["tea"], **how) == [None]


def test_a_hidden_item_is_no_reason(shelf):
    shelf.post({"tea": {"available": False}})
    assert because(shelf, ["cup"], past=["tea"]) == [None]
