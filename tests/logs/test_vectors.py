import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marsrank.ranker.vectors import read_vector, unpacked
from tests.logs.reading import HEADER, T, json_lines, validate

EVENTS = f"{HEADER}\nu,a,{T}\n"
DECLARED = {"Looks": "vector"}


def table(cells, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("item_id", "looks"), *zip("abcdef", cells, strict=False)])
    return text.getvalue()


def written(form, vectors, path):
    ids, lists = list("abc"), vectors.tolist()
    printed = {"list": lambda one: one.tolist(), "str": str, "repr": repr, "scalars": list}
    if form in printed:
        return table(map(printed[form], vectors))
    if form == "postgres":
        return table(("{" + ",".join(map(str, one)) + "}" for one in lists), "\t")
    if form == "json":
        return json_lines(*({"item_id": item, "looks": one} for item, one in zip(ids, lists, strict=True)))
    if form in ("pandas", "polars"):
        frame = pd.DataFrame({"item_id": ids, "looks": list(vectors)})
        return frame if form == "pandas" else pl.DataFrame({"item_id": ids, "looks": vectors})
    kind = pa.list_(pa.float32(), vectors.shape[1]) if form == "fixed" else pa.list_(pa.float64())
    pq.write_table(pa.table({"item_id": ids, "looks": pa.array(lists, kind)}), path)
    return path


@pytest.mark.parametrize("length", [12, 384])
@pytest.mark.parametrize(
    "form", ["list", "str", "repr", "scalars", "postgres", "json", "pandas", "polars", "parquet", "fixed"]
)
def test_every_form_gives_the_same_numbers_declared_or_not(read, tmp_path, form, length):
    vectors = np.random.default_rng(0).standard_normal((3, length), np.float32)
    vectors[0, 0] = 1e-5  # which makes numpy print exponents
    items = written(form, vectors, tmp_path / "items.parquet")
    found = read(EVENTS, items, features=DECLARED).items
    assert found == read(EVENTS, items).items
    assert np.allclose([unpacked(found[item]["looks"]) for item in "abc"], vectors, rtol=0, atol=1e-6)
    assert isinstance(found["a"]["looks"], dict) == (length > 256)


def test_numbers_may_be_texts(read):
    items = json_lines({"item_id": "a", "looks": ["0.5", "-1.5"]})
    assert read_vector(read(EVENTS, items, features=DECLARED).items["a"]["looks"]).tolist() == [0.5, -1.5]


def test_short_whole_and_absent_vectors(read):
    found = read(EVENTS, table(["[0.1, 0.2]", "[3 -4]", "", "[]"]), features=DECLARED).items
    assert [read_vector(found[item]["looks"]).tolist() for item in "ab"] == [pytest.approx([0.1, 0.2]), [3, -4]]
    assert found["c"] == {} and not len(read_vector(found["d"]["looks"]))


@pytest.mark.parametrize(
    "cell, cause",
    [
        ("[0.1, 0.2]", "does not have 3 numbers, as most do"),
        ("[0.1, nan, 0.3]", "is not a list of finite numbers"),
        ("[0.1, None, 0.3]", "is not a list of finite numbers"),
        ("[0,1 0,2]", "is not a list of finite numbers"),
        ("red", "is not a list of finite numbers"),
        ("[1e39, 1, 1]", "is not a list of finite numbers"),
        (str(np.ones(1536)), "was cut short when it was printed"),
        (str([0.5] * 2049), "has more than 2,048 numbers"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_vector_is_a_bad_row(read, cell, cause):
    items = table(["[1.5, 2, 3]", cell, "[1, 2, 3.5]"])
    message = read.error(EVENTS, items, features=DECLARED)
    assert "items.csv, line 3: Looks" in message and cause in message
    assert sorted(read(EVENTS, items, features=DECLARED, skip_bad_rows=True).items) == ["a", "c"]
    assert read(EVENTS, items).items["b"] == {"looks": cell}


def test_a_null_inside_a_list_is_not_dropped(read):
    items = json_lines({"item_id": "a", "looks": [0.5, None, 1.5]})
    assert "is not a list of finite numbers" in read.error(EVENTS, items, features=DECLARED)


def test_texts_that_only_resemble_a_vector_stay_texts(read):
    cells = ["[51.5, -0.12]", "[2.5 inch] " + "long title " * 5, str([(1.5, 2.5)] * 9), str([[1.5, 2.5]] * 9)]
    assert [record["looks"] for _, record in sorted(read(EVENTS, table(cells)).items.items())] == cells


def test_events_may_carry_vectors(read):
    events = f'{HEADER},looks\nu,a,{T},"[0.1, 0.2]"\nu,b,{T},0.3|0.4\nu,c,{T},\n'
    assert read(events, features=DECLARED).column("f:Looks") == ["[0.1, 0.2]", "0.3|0.4", None]
    assert "line 5: Looks '[1]' does not have 2" in read.error(f"{events}u,d,{T},[1]\n", features=DECLARED)


def test_declarations_that_cannot_be_trained(tmp_path):
    (tmp_path / "events.csv").write_text(f"{HEADER},looks\nu,a,{T},[0.5 1]\nu,b,{T + 9},\n")
    (tmp_path / "items.csv").write_text(table([[0.5] * 300]))
    for group, cause in ("item", "2 numbers in the events and 300 in the items"), ("user", "only an item feature"):
        (tmp_path / "config.toml").write_text(f'[features]\n{group} = {{ looks = "vector" }}')
        done = validate(
            tmp_path / "events.csv", "--items", tmp_path / "items.csv", "--config", tmp_path / "config.toml"
        )
        assert cause in str(done.exception)
