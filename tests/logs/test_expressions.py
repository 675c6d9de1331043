import pytest

from tests.logs.reading import HEADER, T

LOG = f"""{HEADER},Rating,Invoice No,cost,action
007,a,{T},10,536365,9,buy
7,b,{T + 86_400},7.6,C536379,10,
8,c,{T + 2 * 86_400},8,536380,8,view
"""


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("rating >= 8", "ac"),
        ("rating = 8", "c"),
        ("rating >= '8'", "ac"),
        ("rating IN (8, 10) -- comment", "ac"),
        ("rating BETWEEN 7.5 AND 9", "bc"),
        ("rating > cost", "a"),
        ("rating * 2 - cost > 7", "ac"),
        ("rating > -1 AND \"Invoice No\" NOT LIKE 'C%'", "ac"),
        ("invoice_no NOT LIKE 'C%' AND invoice_no > 536370", "c"),
        ("user_id = '007'", "a"),
        ("action <> 'view'", "ab"),
        ("action IN ('buy', 'view')", "ac"),
        ("action IS NULL", "b"),
        ("CASE WHEN action = 'buy' THEN rating ELSE cost END > 9", "ab"),
        ("timestamp >= '2024-03-16'", "bc"),
        ("timestamp < DATE '2024-03-16'", "a"),
        (f"timestamp > {T}", "bc"),
    ],
)
def test_where(read, where, items):
    result = read(LOG, where=where)
    assert sorted(result.column("item_id")) == list(items)
    assert result.summary.filtered == 3 - len(items)


def test_label(read):
    assert read(LOG, label="rating >= 8").column("label") == [1, 0, 1]
    assert read(f"{HEADER},label,clicked\nu,i,{T},5,true\n", label="clicked").column("label") == [1]
    assert "--label 'rating=10'" in read.error(LOG, label="rating")


def test_where_comes_before_validation_and_knows_both_names(read):
    log = f"Customer,item_id,timestamp\n,i,soon\nu,i,{T}\n"
    for where in ("Customer IS NOT NULL", "user_id <> ''"):
        assert read(log, column={"user_id": "Customer"}, where=where).summary.filtered == 1


@pytest.mark.parametrize("option", ["where", "label"])
def test_a_row_that_cannot_be_computed_is_bad(read, option):
    log = HEADER + ",rating" + "".join(f"\nu,i,{T},{rating}" for rating in (9, "good", "", "nan"))
    result = read(log, skip_bad_rows=True, **{option: "rating >= 8"})
    assert (result.bad_lines, result.summary.filtered) == ([3, 4, 5], 0)
    assert f"--{option} 'rating=good'" in str(result.summary.first_bad[0])
    assert read(log, skip_bad_rows=True, **{option: "coalesce(rating, 0) >= 8"}).bad_lines == [3, 5]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("stars > 3", "stars"),
        ("rating >", "syntax error"),
        ("nonsense(rating)", "nonsense"),
        ("true; SELECT 1", "one SQL expression"),
        ("true FROM events", "--where"),
        ("true UNION SELECT false", "one SQL expression"),
        ("rating > (SELECT 1)", "its own row"),
        ("max(rating) > 1", "--where"),
        ("rating > 99", "3 filtered by --where"),
    ],
)
def test_wrong_expressions(read, where, words):
    assert words in read.error(LOG, where=where)
