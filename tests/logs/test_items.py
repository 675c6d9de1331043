import pytest

from tests.logs.reading import HEADER, T

EVENTS = f"{HEADER}\nu,007,{T}\n"


def test_attributes_are_the_filled_cells_as_text(read):
    result = read(EVENTS, "Item_ID;Category; Brand ;it's\n007;a|b;Acme;1.50\n7;;;\n")
    assert result.items == {"007": {"category": "a|b", "brand": "Acme", "it's": "1.50"}, "7": {}}
    assert str(result.summary).endswith("2 rows of items.csv: 2 kept")


def test_mappings_apply_where_the_column_is(read):
    column = {"item_id": "sku", "category": "genres"}
    events = EVENTS.replace("item_id", "sku")
    for name in ("sku", "item_id"):
        assert read(events, f"{name},genres\n007,a\n", column=column).items == {"007": {"category": "a"}}


def test_items_with_no_header(read):
    result = read(EVENTS, "007::Dr. No, 1962::Action|Spy\n", item_columns=("item_id", "title", "category"))
    assert result.items == {"007": {"title": "Dr. No, 1962", "category": "Action|Spy"}}


@pytest.mark.parametrize("step", [1, -1])
def test_categories_from_events(read, step):
    rows = [f"u,a,{T},old", f"u,a,{T + 1},new", f"u,a,{T + 2},", f"u,b,{T},x", f"v,b,{T},y"]
    rows += [f"u,c,{T},from events", f"u,d,{T},from events", f"u,e,{T},"]
    result = read("\n".join([f"{HEADER},category", *rows[::step]]), "item_id,category,brand\nc,listed,\nd,,Acme\n")
    assert result.items == {
        "a": {"category": "new"},
        "b": {"category": "y"},
        "c": {"category": "listed"},
        "d": {"category": "from events", "brand": "Acme"},
    }


def test_only_conflicting_duplicates_are_bad(read):
    items = "item_id,category\na,x\nb,x\na,x\nb,y\n"
    assert "items.csv, line 3: item_id 'b' is listed more than once" in read.error(EVENTS, items)
    result = read(EVENTS, items, skip_bad_rows=True)
    assert (result.items, result.summary.items.bad) == ({"a": {"category": "x"}}, 2)


def test_lines_in_a_file_of_one_column(read):
    assert "line 5" in read.error(EVENTS, f"item_id\n\na\n  \n{'x' * 300}\n")


def test_declared_features(read):
    features = {"Price": "numeric", 'de"vice': "categorical", "Brand": "categorical"}
    events = f'{HEADER},price,de"vice\nu,a,{T},1.5,007\nu,b,{T},,\n'
    result = read(events, "item_id,BRAND\na,Acme\n", features=features)
    assert [result.column(f"f:{name}") for name in features] == [[1.5, None], ["007", None], [None, None]]
    assert result.items == {"a": {"Brand": "Acme"}}


def test_faults_of_features(read):
    features = {"price": "numeric"}
    assert "feature 'price' is in neither" in read.error(EVENTS, "item_id\na\n", features=features)
    assert "items.csv, line 2: price 'nan'" in read.error(EVENTS, "item_id,price\na,nan\n", features=features)


def test_an_empty_items_file_is_an_error(read):
    assert "items.csv: no items" in read.error(EVENTS, "item_id,category\n")
