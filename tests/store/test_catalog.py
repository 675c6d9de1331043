import numpy as np

from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from tests.store.samples import T0, assert_trend


def of_one_user(*events) -> Activity:
    return Activity.of_users([(History.of([]), events)])


def test_all_tables_share_rows_that_are_never_renumbered_and_row_zero_stays_empty():
    catalog = Catalog()
    assert catalog.add(["a", "b", "a"]).tolist() == [1, 2, 1]
    assert catalog.add([str(number) for number in range(1000)] + ["b"])[-1] == 2
    assert catalog.add([]).tolist() == []
    catalog.count(of_one_user((T0, "999", ""), (T0 + 1, "new", "")))
    row = catalog.items.rows["999"]
    assert catalog.trend.size == catalog.skips.size == catalog.links.size == len(catalog.items.ids) == 1004
    assert catalog.trend.counts[row, -1] == 1 and catalog.items.rows["new"] in catalog.links.table.neighbours[row]
    assert not catalog.trend.counts[0].any() and not catalog.links.table.neighbours[0].any()


def test_years_of_events_in_any_order_do_not_overflow():
    log = [(T0 + day * DAY_MS, "abc"[day % 3], "") for day in range(0, 4000, 5)]
    for order in log, log[::-1]:
        catalog = Catalog()
        with np.errstate(over="raise"):
            for event in order:
                catalog.count(of_one_user(event))
        assert_trend(catalog, log)
