import numpy as np

from marsrank.evaluation.variety import variety_of
from marsrank.ranker.catalog.items import ItemTable
from marsrank.versions.quality import TopQuality


def test_variety_is_the_share_of_pairs_with_no_category_and_no_phrase_in_common():
    items = ItemTable()
    records = [
        {"title": "Red lunch bag"},
        {"title": "LUNCH BAG, blue", "category": "bags|kitchen"},
        {"title": "Red bag", "category": "kitchen"},
        {"title": "Clock"},
        {"title": "clock"},
        {},
        {"category": "garden"},
    ]
    red, blue, bag, clock, twin, bare, _ = items.merge(list("abcdefg"), records)
    lists = [[red, blue, bag], [red, bag, clock], [clock, twin, -1], [red, bare, -1], [-1, -1, -1]]
    np.testing.assert_allclose(variety_of(items, np.array(lists)), [1 / 3, 1, 0, np.nan, np.nan])


def test_a_category_that_the_whole_catalogue_shares_makes_no_items_alike():
    items = ItemTable()
    bag, sack, lamp = items.merge(list("abc"), [{"category": f"shop|{name}"} for name in ("bags", "bags", "lamps")])
    assert variety_of(items, np.array([[bag, sack], [bag, lamp]])).tolist() == [0, 1]
    assert variety_of(items, np.array([[bag, sack]])).tolist() == [0]


def test_figures_that_were_saved_without_value_and_variety_open():
    older = TopQuality.model_validate_json('{"ndcg": 0.1, "hit_rate": 0.2, "coverage": 0.3}')
    assert older.value is older.variety is None
