import pytest

from marsrank.ranker.spelling import number_or_none
from tests.logs.reading import HEADER, T, json_lines, parquet

EVENTS = f"{HEADER}\nu,007,{T}\n"


def test_attributes_are_the_filled_cells_as_text(read):
    result = read(EVENTS, "Item_ID;Category; Brand ;it's\n007;a|b;Acme;1.50\n7;;;\n")
    assert result.items == {"007": {"category": "a|b", "brand": "Acme", "it's": "1.50"}, "7": {}}
    assert str(result.summary).endswith("2 rows of items.csv: 2 kept. The items file has 1 of the log's 1 item")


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
    result = read(EVENTS, items, skip_bad_rows=True, trust_ids=True)
    assert (result.items, result.summary.items.bad) == ({"a": {"category": "x"}}, 2)


def test_lines_in_a_file_of_one_column(read):
    assert "line 5" in read.error(EVENTS, f"item_id\n\na\n  \n{'x' * 300}\n")


def test_declared_features(read):
    features = {"Price": "numeric", 'de"vice': "categorical", "Brand": "categorical"}
    events = f'{HEADER},price,de"vice\nu,a,{T},1.5,007\nu,b,{T},,\n'
    result = read(events, "item_id,BRAND\na,Acme\n", features=features)
    assert [result.column(f"f:{name}") for name in features] == [[1.5, None], ["007", None], [None, None]]
    assert result.items == {"a": {"brand": "Acme"}}


def test_faults_of_features(read):
    features = {"price": "numeric"}
    assert "feature 'price' is in neither" in read.error(EVENTS, "item_id\na\n", features=features)
    assert "items.csv, line 2: price 'nan'" in read.error(EVENTS, "item_id,price\na,nan\n", features=features)


def test_an_empty_items_file_is_an_error(read):
    assert "items.csv: no items" in read.error(EVENTS, "item_id,category\n")


def test_the_items_file_is_told_apart_from_the_logs_categories(read):
    events = f"{HEADER},category\nu,a,{T},x\nu,b,{T},x\nu,c,{T},x|y\n"
    listed = [{"item_id": "a", "category": ["p", "q"], "Price": 5.0, "sale": True, "note": "", "size": "5.0"}]
    result = read(events, json_lines(*listed, {"item_id": "b", "category": None, "code": 10**20, "at": {"x": 1}}))
    assert result.item_sources == {
        "a": ({"category": ["p", "q"], "price": 5, "sale": True, "size": "5.0"}, "x"),
        "b": ({"category": None, "code": str(10**20), "at": '{"x":1}'}, "x"),
        "c": (None, "x|y"),
    }
    assert [result.items[item].get("category") for item in "abc"] == [["p", "q"], None, "x|y"]


def test_typed_attributes(read, tmp_path):
    cells = "9.50::DECIMAL(10, 2) price, 9.99::FLOAT cost, 'nan'::DOUBLE weight, ['a', NULL] tags, false available"
    items = parquet(tmp_path / "items", f"SELECT '007' item_id, {cells}, NULL::INT stock, DATE '2024-03-15' since")
    attributes = {"price": 9.5, "cost": 9.99, "tags": ["a"], "available": False, "since": "2024-03-15"}
    assert read(EVENTS, items).item_sources == {"007": (attributes, None)}


def test_the_items_have_a_mapping_of_their_own(read):
    events, items = f"id,user_id,product,timestamp\n1,u,007,{T}\n", "id,kind\n007,a\n"
    assert "--item-column item_id=NAME" in read.error(events, items, column={"item_id": "product"})
    result = read(events, items, column={"item_id": "product"}, item_column={"item_id": "id", "category": "kind"})
    assert (result.column("item_id"), result.items) == (["007"], {"007": {"category": "a"}})
    assert "--item-column category: no file has" in read.error(EVENTS, "item_id\n007", item_column={"category": "x"})


def test_numbers_are_read_as_the_service_reads_them(read):
    cells = ["5", "5.0", " 5 ", "-1e3", ".5", "1_000", "true", "TRUE", "False", "yes", "inf", "nan", "1,5", "0x10"]
    events = HEADER + ",x" + "".join(f'\nu,{at:02},{T},"{cell}"' for at, cell in enumerate(cells))
    result = read(events, features={"x": "numeric"}, skip_bad_rows=True)
    found = dict(zip(result.column("item_id"), result.column("f:x"), strict=True))
    assert [found.get(f"{at:02}") for at in range(len(cells))] == list(map(number_or_none, cells))


def test_a_text_feature_is_kept_as_it_is(read):
    assert read(f"{HEADER},Query\nu,i,{T},Red 5.0", features={"query": "text"}).column("f:query") == ["Red 5.0"]
