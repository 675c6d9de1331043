import random
import tracemalloc

import numpy as np
import pytest
from msgspec import msgpack

from marsrank.ranker.catalog import items as items_module
from marsrank.ranker.catalog.items import ItemChunk, ItemTable


def listed(table):
    return {item for item, row in table.rows.items() if table.listed[row]}


def test_values_come_back_as_they_were_given():
    table = ItemTable()
    record = {"category": ["a", "b"], "price": 12.5, "stock": 3, "sku": "007", "new": True, "title": 'a "5.0"\0'}
    table.merge(["a", "b"], [record, {"stock": 1.0, "new": 1}])
    assert repr(table.get("a")) == repr(dict(sorted(record.items())))
    assert repr(table.get("b")) == "{'new': 1, 'stock': 1.0}"
    assert table.column(" Price", np.array([1, 2, 0, -3, 99])) == [12.5, None, None, None, None]
    assert table.get("c") is None


def test_a_merge_changes_only_what_it_names():
    table = ItemTable()
    table.merge(["a"], [{"category": "books", "Price": 5, "brand": "x"}])
    table.merge(["a", "a"], [{"price": 6, "brand": None}, {"PRICE": 7}])
    assert table.get("a") == {"category": "books", "price": 7}


def test_gaps_are_only_what_was_never_set():
    table = ItemTable()
    table.merge(["set", "removed"], [{"category": "books"}, {"category": None}])
    table.delete(["deleted"])
    ids = ["set", "removed", "deleted", "new"]
    table.merge(ids, [{"category": "log"}] * 4, only_gaps=True)
    assert [table.get(item) for item in ids] == [{"category": "books"}, {}, None, {"category": "log"}]


@pytest.mark.parametrize("no", [False, 0, "false", "FALSE", "0.0", "No"])
def test_hidden_and_deleted_items_are_not_listed(no):
    table = ItemTable()
    table.merge(["a", "b", "c"], [{"available": no}, {"available": True, "price": 1}, {}])
    table.delete(["b"])
    assert listed(table) == {"c"}
    table.merge(["a", "b"], [{"available": None}, {}])
    assert listed(table) == {"a", "b", "c"}
    assert table.get("b") == {}


def test_watchers_hear_of_changes_only(monkeypatch):
    monkeypatch.setattr(items_module, "SHARED_VALUES", 1)
    table, heard = ItemTable(), []
    table.watchers.append(lambda rows: heard.append(rows.tolist()))
    table.merge(["a", "b"], [{"title": "x"}, {"title": "y"}])
    table.merge(["a", "b"], [{"title": "x"}, {"title": "z"}])
    table.load(table.dump(np.arange(1, len(table.ids))))
    assert heard == [[1, 2], [2]]


@pytest.mark.parametrize("shared", [3, 1 << 16])
def test_the_table_agrees_with_a_dict_of_dicts(monkeypatch, shared):
    monkeypatch.setattr(items_module, "SHARED_VALUES", shared)
    rng, table, copy, expected = random.Random(1), ItemTable(), ItemTable(), {}
    for step in range(400):
        ids = [f"i{rng.randrange(200)}" for _ in range(30)]
        records = [
            {name: rng.choice([None, rng.random(), f"t{rng.randrange(9999)}", ["a", step]]) for name in names}
            for names in (rng.sample("xyz", 2) for _ in ids)
        ]
        table.merge(ids, records)
        for item, record in zip(ids, records, strict=True):
            merged = (expected.get(item) or {}) | record
            expected[item] = {name: value for name, value in merged.items() if value is not None}
        table.delete(ids[:2])
        expected |= dict.fromkeys(ids[:2])
        if step % 57 == 0:
            for chunk in map(table.dump, np.array_split(np.arange(1, len(table.ids)), 3)):
                copy.load(msgpack.decode(msgpack.encode(chunk), type=ItemChunk))
    for one in (table, copy):
        assert {item: one.get(item) for item in expected} == expected
        assert listed(one) == {item for item, record in expected.items() if record is not None}
        assert one.columns["x"].present == sum("x" in (record or {}) for record in expected.values())


def test_a_loaded_column_has_the_numbers_and_dates_of_the_dumped_one():
    table, copy, values = ItemTable(), ItemTable(), ["word", "$5.50", "2024-01-02", 7, "word", None, True]
    rows = table.merge(list("abcdefg"), [{"x": value} for value in values])
    for part in rows[3:5], rows:  # so some values are held already
        copy.load(msgpack.decode(msgpack.encode(table.dump(part)), type=ItemChunk))
    own, loaded = table.columns["x"], copy.columns["x"]
    codes, loaded_codes = own.codes_of(rows), loaded.codes_of(copy.find(list("abcdefg")))
    np.testing.assert_array_equal(loaded.numbers[loaded_codes], own.numbers[codes])
    np.testing.assert_array_equal(loaded.dates_ms[loaded_codes], own.dates_ms[codes])
    assert loaded.had_numbers and loaded.had_dates


def test_repeated_syncs_take_no_more_memory():
    table, ids, sizes = ItemTable(), [f"i{n}" for n in range(1000)], []
    tracemalloc.start()
    for sync in range(40):
        table.merge(ids, [{"title": f"item {n}", "updated": f"{sync} {n}"} for n in range(1000)])
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[30:]) < 1.2 * max(sizes[:10])
