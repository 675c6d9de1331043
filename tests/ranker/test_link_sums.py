"""The two ways in which kernels read the links, against the exported rows."""

import numpy as np
import pytest

from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import MARKS, WIDEST, LinkSums, add_links, find_links, link_at

ITEMS = 40  # fewer than a row has slots


@pytest.fixture(scope="module")
def links():
    catalog, entries = Catalog(), np.arange(150)
    items = np.random.default_rng(0).integers(ITEMS, size=len(entries))
    catalog.count(Activity.of_log(list(map(str, range(ITEMS))), entries // 3, items, 1_767_225_600_000 + entries))
    return catalog.links


def counts_of(links, row):
    exported = links.export(np.array([row]))
    return dict(zip(exported.neighbours.tolist(), exported.counts.tolist(), strict=True))


def test_links_are_summed_by_neighbour(links):
    weights, mix, expected, found = {3: 1.0, 0: 1.0, 7: 0.5, 11: 2.0}, (1.0, 1e-9, 3.0), np.zeros(ITEMS + 1), 0
    sums = LinkSums(np.zeros(ITEMS + 1), np.zeros(len(weights) * WIDEST + 1, np.int32))
    for source, weight in weights.items():
        found = add_links(links.table, source, mix, weight, sums, found)
        for neighbour, counts in counts_of(links, source).items():
            expected[neighbour] += weight * np.dot(mix, counts)
    assert 5 < found < ITEMS and sorted(sums.rows[:found]) == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(sums.values, expected)


def test_only_links_to_marked_rows_are_found(links):
    marks, found = np.zeros(MARKS, np.uint8), np.zeros(WIDEST, np.uint16)
    marks[1 : ITEMS // 2] = 1
    for row in range(-1, ITEMS + 1):
        read = [link_at(links.table, row, link) for link in found[: find_links(links.table, row, marks, found)]]
        expected = {one: counts for one, counts in counts_of(links, max(row, 0)).items() if marks[one]}
        assert {neighbour: counts for neighbour, *counts in read} == expected
