import pytest

from tests.logs.reading import HEADER, T, json_lines, suggested, validate


def log(*cells, name="value"):
    return f"{HEADER},{name}\n" + "".join(f'u,i{n},{T + n},"{cell}"\n' for n, cell in enumerate(cells))


def test_amounts_are_read_and_words_for_nothing_are_empty(read):
    result = read(log("12.5", "0", " 3 ", "1e3", "", "NULL", "\\N", "NaN", name="Value"))
    assert result.column("value") == [12.5, 0, 3, 1000, None, None, None, None]
    rows = ({"user_id": "u", "item_id": "i", "timestamp": T + n, "value": v} for n, v in enumerate([2, None, "0.5"]))
    assert read(json_lines(*rows)).column("value") == [2, None, 0.5]


@pytest.mark.parametrize(
    ("cell", "cause", "amount"),
    [
        ("-8.5", "is below 0", 8.5),
        ("-1", "is below 0", 1),
        ("12,50", "has a decimal comma", 12.5),
        ("1.234,50\N{NO-BREAK SPACE}€", "has a decimal comma", 1234.5),
        ("$1,234,567.50", "has a currency", 1234567.5),
        ("EUR 7", "has a currency", 7),
        ("about 5", "is not a number", None),
        ("red", "is not a number", None),
        ("true", "is not a number", None),
        ("inf", "is not a number", None),
        ("2e15", "is not a number", None),
    ],
)
def test_a_cell_that_is_no_amount_has_a_way_out(read, cell, cause, amount):
    mapped, text = {"column": {"value": "Line Total"}}, log("3", cell, name="Line Total")
    message = read.error(text, **mapped)
    assert f"line 3: value {cell!r} {cause}" in message
    assert read(text, **mapped, **suggested(message)).column("value") == [3, amount]
    assert read(text, **mapped, skip_bad_rows=True).column("value") == [3]

    # By its name alone, the column may mean anything.
    result = read(log("3", cell))
    assert result.column("value") == [None, None] and not result.summary.bad
    assert f"line 3: value {cell!r} {cause}" in (note := result.summary.value_passed_over)
    assert read(log("3", cell), **suggested(note)).column("value") == [3, amount]


def test_a_column_with_another_meaning_keeps_it(read):
    rated = read(log("5", "2"), label="value >= 4")
    assert (rated.column("label"), rated.column("value")) == ([1, 0], [None, None])
    assert read(log("5", "2"), label="value >= 4", column={"value": "value"}).column("value") == [5, 2]
    declared = read(log("5", "-2", name="x"), features={"value": "numeric"}, column={"value": "x"})
    assert (declared.column("f:value"), declared.column("value")) == ([5, -2], [None, None])
    assert read(log("a", "b", name="x"), where="value = 'b'", column={"value": "x"}).column("item_id") == ["i1"]
    assert read(f"{HEADER},value,Value\nu,i,{T},1,2\n").column("value") == [None]


def test_only_rows_that_are_kept_decide(read):
    assert read(log("5", "-2"), where="value > 0").column("value") == [5]
    result = read(log("5") + f",i,{T},red\n", skip_bad_rows=True)
    assert (result.column("value"), result.bad_lines) == ([5], [3])
    assert read(log("red") + f",i,{T},red\n", skip_bad_rows=True).bad_lines == [3]


def test_items_keep_the_column_that_the_events_map_to_value(read):
    items = "item_id,price\ni0,4\n"
    result = read(log("8", name="price"), items, column={"value": "price"})
    assert (result.column("value"), result.items) == ([8], {"i0": {"price": "4"}})
    assert read(log("8", name="other"), items, column={"value": "price"}).items == {"i0": {"value": "4"}}


def test_validate_adds_values_up_or_says_why_not(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(f"{HEADER},action,value\nu,a,{T},buy,1200\nu,b,{T + 1},view,\nu,a,{T + 2},refund,3.5\n")
    assert "Value      in 2 rows: 1,200.00 earned, and 3.50 paid back" in validate(path).output
    path.write_text(log("red", "blue"))
    result = validate(path)
    assert result.exit_code == 0 and "not read as what events earned" in result.output and "Others" in result.output
