import numpy as np

from marsrank.events import DAY_MS
from marsrank.ranker.catalog import Catalog
from marsrank.store.changes import count_events
from tests.store.samples import T0, assert_trend


def test_rows_are_never_renumbered_and_row_zero_stays_empty():
    catalog = Catalog()
    assert catalog.add(["a", "b", "a"]).tolist() == [1, 2, 1]
    assert catalog.add([str(number) for number in range(1000)] + ["b"])[-1] == 2
    assert catalog.add([]).tolist() == []
    catalog.apply_counts(count_events([(T0, "999", "")]))
    assert catalog.ids[catalog.rows["999"]] == "999"
    assert catalog.trend.flags.c_contiguous and len(catalog.attribute_codes) >= len(catalog.ids)
    assert not catalog.trend[0].any()


def test_years_of_events_in_any_order_do_not_overflow():
    log = [(T0 + day * DAY_MS, "abc"[day % 3], "") for day in range(0, 4000, 5)]
    for order in log, log[::-1]:
        catalog = Catalog()
        with np.errstate(over="raise"):
            for event in order:
                catalog.apply_counts(count_events([event]))
        assert_trend(catalog, log)


def test_every_change_bumps_the_revision():
    catalog = Catalog()
    for change in (
        lambda: catalog.add(["a"]),
        lambda: catalog.apply_counts(count_events([(T0, "a", "")])),
        lambda: catalog.set_attributes(["a"], ['{"n":1}']),
    ):
        before = catalog.revision
        change()
        assert catalog.revision > before
