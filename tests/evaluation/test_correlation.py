import numpy as np
import pytest

from marsrank.evaluation.correlation import POSITIONS, heat_maps, pearson
from tests.evaluation.logs import row, timeline_of

ITEMS = [{"item_id": name, "category": name} for name in "abc"]


def sticky_users(users, events, items=ITEMS):
    """Each keeps to the last category four times in five."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        item = "a"
        for second in range(events):
            item = item if random.random() < 0.8 else random.choice(list("abc"))
            rows.append(row(f"u{user}", item, second))
    return timeline_of(rows, items)


def test_the_datas_map_is_strongest_for_the_same_category_and_fades_with_position():
    [own] = heat_maps(sticky_users(200, 30), 0, {})
    grid = np.array(own.grid)
    assert own.categories[0] == "a" and grid.argmax() == 0 and (np.diff(grid[0, :6]) < 0).all()


def test_cells_with_no_data_are_marked_and_left_out_of_pearson():
    def fading(events, candidates):
        return np.tile(1 / np.arange(1, POSITIONS + 1), (len(events), 1))

    own, learned = heat_maps(sticky_users(12, 5), 0, {"fading": fading})
    assert all(value is None for one in (own, learned) for cells in one.grid for value in cells[4:])
    known = [(a, b) for cells in zip(own.grid, learned.grid, strict=True) for a, b in zip(*cells, strict=True) if b]
    assert learned.pearson == pytest.approx(np.corrcoef(np.array(known).T)[0, 1])
    assert pearson(np.array([1.0, 2.0, np.nan]), np.array([1.0, 3.0, 5.0])) is None


def test_a_category_that_all_items_share_is_left_out():
    under_a_root = [item | {"category": "shop|" + item["category"]} for item in ITEMS]
    assert heat_maps(sticky_users(50, 30, under_a_root), 0, {}) == heat_maps(sticky_users(50, 30), 0, {})


def test_a_category_that_nearly_all_choices_share_does_not_lead():
    items = [*(item | {"category": "shop|" + item["category"]} for item in ITEMS), {"item_id": "d", "category": "gift"}]
    rows = [row(f"u{user}", "abc"[user % 3], second) for user in range(30) for second in range(5)]
    [own] = heat_maps(timeline_of([*rows, row("u0", "d", 9)], items), 0, {})
    assert set(own.categories[:3]) == set("abc") and own.grid[0][0] > 0.3


def test_one_category_has_no_map():
    assert heat_maps(timeline_of([row("u", "a", 0), row("u", "a", 1)], ITEMS), 0, {}) == []
    assert heat_maps(timeline_of([row("u", "a", 0), row("v", "b", 1)], ITEMS), 0, {}) == []
