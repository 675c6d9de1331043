"""Files and tables as warehouses and dataframes hand them over."""

import io
import json
import select
import socket
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.logs.reading import HEADER, T_MS, T, json_lines, parquet, suggested

EVENTS = f"{HEADER}\nu,1,{T}\n"


def event(user, item=1):
    return f"SELECT {user} AS user_id, {item} AS item_id, {T} AS timestamp"


def test_partition_folders_are_columns(read, tmp_path):
    for user, folder in enumerate(["label=0/action=a%2Fb", "label=1/action=__HIVE_DEFAULT_PARTITION__", "user_id=x"]):
        parquet(tmp_path / "log" / folder / "part.parquet", event(user))
    (tmp_path / "log/label=0/more.csv").write_text(EVENTS)
    result = read(tmp_path / "log")
    assert result.column("user_id") == ["0", "1", "2", "u"]
    assert (result.column("label"), result.column("action")) == ([0, 1, None, 0], ["a/b", "", "", ""])
    assert read(tmp_path / "log/label=0").column("label") == [0, 0]
    assert read(tmp_path / "log", select="FROM rows WHERE label = '1'").column("user_id") == ["1"]


def commit(table, version, *actions):
    (table / "_delta_log").mkdir(exist_ok=True)
    (table / "_delta_log" / f"{version:020}.json").write_text(json_lines(*actions))


def test_a_delta_table_gives_its_live_rows_or_stops(read, tmp_path):
    table = tmp_path / "lake" / "table"
    for user, name in enumerate(["deleted", "day=1/still here", "never committed"]):
        parquet(table / f"{name}.parquet", event(user))
    live = {"path": "day=1/still%20here.parquet"}
    commit(table, 0, {"metaData": {"configuration": {}}}, {"add": {"path": "deleted.parquet"}})
    commit(table, 1, {"add": live}, {"remove": {"path": "deleted.parquet"}})
    for path in (table, table.parent, table / "day=1"):
        assert read(path).column("user_id") == ["1"]
    commit(table, 2, {"add": live | {"deletionVector": {"cardinality": 1}}}, {"remove": live})
    assert "deletion vectors" in read.error(table)
    commit(table, 2, {"add": {"path": "lost.parquet"}})
    assert "lacks its file" in read.error(table)
    (table / "_delta_log" / f"{0:020}.json").unlink()
    assert "early commits are gone" in read.error(table)


def test_an_iceberg_table_stops(read, tmp_path):
    parquet(tmp_path / "table/data/part.parquet", event(1))
    parquet(tmp_path / "table/metadata/v1.metadata.json", "SELECT 1")
    assert "Iceberg" in read.error(tmp_path / "table/data")


def test_binary_and_decimal_ids(read, tmp_path):
    one = uuid.UUID(int=0x82351E8B_EEB7_49AD_8C61_48B0EB405F66)
    binary = parquet(tmp_path / "a", event(f"unhex('{one.hex}')", "encode('sixteen lettérs')"))
    assert [*read(binary).events[0].values()][:2] == [str(one), "sixteen lettérs"]
    decimal = parquet(tmp_path / "b", event(f"{10**37}::DECIMAL(38)", "7::DECIMAL(10, 2)"))
    assert [*read(decimal).events[0].values()][:2] == [str(10**37), "7"]


@pytest.mark.parametrize(
    ("delimiter", "written", "titles"),
    [
        ("\t", ['"Open', "plain", '27"'], None),
        ("\t", ['"Glow" racer', '"Open', "plain"], None),
        ("::", ['"Great Performances" Cats', "plain"], None),
        ("\t", ['"two\nlines"', '"27"""', '"a\tb"'], ["two\nlines", '27"', "a\tb"]),
        (",", [r'"27\" wide"', r'"10\", black"', r'"12\""'], ['27" wide', '10", black', '12"']),
        (",", ['"two\nlines"', '"C:\\"', '"a\\b"'], ["two\nlines", "C:\\", "a\\b"]),
    ],
)
def test_quote_styles(read, delimiter, written, titles):
    rows = [("item_id", "title", "category"), *((str(at), title, "c") for at, title in enumerate(written))]
    items = read(EVENTS, "\n".join(map(delimiter.join, rows))).items
    assert [items[item]["title"] for item in sorted(items)] == (titles or written)


def test_a_quote_that_is_never_closed_costs_one_line_of_a_long_file(read):
    result = read(f'{HEADER}\nu,"open,{T}\n' + f"u,{'i' * 200},{T}\n" * 20_000, skip_bad_rows=True)
    assert (result.summary.kept, result.bad_lines) == (20_000, [2])
    assert f"""'u,"open,{T}' has a quote""" in str(result.summary.first_bad[0])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dataframes(read, table):
    times = [datetime.fromtimestamp(T, UTC)] * 2
    events = table({"User ID": [17850.0, None], "item_id": ["007", "7"], "timestamp": times, "label": [True, False]})
    assert "the events table, row 2: user_id is empty" in read.error(events)
    items = table({"item_id": ["007"], "category": [["a", "b"]], "price": [9.5]})
    result = read(events, items, skip_bad_rows=True, timezone="Asia/Tokyo")
    assert [list(event.values()) for event in result.events] == [["17850", "007", T_MS, "", 1, None, None, None]]
    assert result.items == {"007": {"category": ["a", "b"], "price": 9.5}}
    assert read(events, select="FROM rows WHERE label").column("item_id") == ["007"]


def test_a_polars_table_needs_no_pyarrow():
    code = f"""
import sys; sys.modules["pyarrow"] = None
import polars
from marsrank.logs.reader import ReadOptions, open_log
with open_log(polars.DataFrame(dict(user_id=["u"], item_id=["i"], timestamp=[{T}])), None, ReadOptions()) as log:
    print(log.summary.kept)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def test_something_that_is_no_table(read):
    assert "must be a path or a pandas, Polars or Arrow table, and this list" in read.error([1])


def test_standard_input(read, monkeypatch, tmp_path):
    for content in (EVENTS.encode(), parquet(tmp_path / "p", event("'u'")).read_bytes()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert read(Path("-")).column("user_id") == ["u"]


def test_a_query_reaches_nested_values(read):
    entries = [{"sku": "007", "at": "2024-03-15T10:30:00Z"}, {"sku": "7", "at": "2024-03-15T10:30:01Z"}]
    log = json.dumps({"user_id": "u", "timestamp": T, "views": entries}) + "\n{broken\n"
    assert "nested values in 'views' with --select" in read.error(log)
    query = "SELECT user_id, view.sku AS item_id, view.at AS timestamp FROM rows, unnest(views) AS t(view);"
    result = read(log, select=query, skip_bad_rows=True, timezone="Asia/Tokyo")
    assert (result.column("item_id"), result.column("timestamp_ms")) == (["007", "7"], [T_MS, T_MS + 1000])
    assert (result.bad_lines, result.summary.read) == ([2], 3)


def test_a_query_sees_text_unless_it_needs_a_number(read):
    log = f"Export\n\nwho;what;at;stars\n007;7.10;{T}000;4.5\n8;a;{T}000;3\n"
    result = read(log, select='SELECT who user_id, what item_id, "at" // 1000 AS timestamp FROM rows WHERE stars > 4')
    assert [list(event.values())[:3] for event in result.events] == [["007", "7.10", T_MS]]


def test_a_query_pivots_the_rows_of_several_files(read, tmp_path):
    (tmp_path / "items").mkdir()
    for name, row in {"a.csv": "1,category,books", "b.csv": "1,price,5"}.items():
        (tmp_path / "items" / name).write_text(f"item_id,property,value\n{row}\n")
    assert "--items-select" in read.error(EVENTS, tmp_path / "items")
    result = read(EVENTS, tmp_path / "items", items_select="PIVOT rows ON property USING max(value)")
    assert result.items == {"1": {"category": "books", "price": "5"}}


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("FROM read_csv('{other}')", "may read only `rows`"),
        ("FROM glob('{other}*')", "may read only `rows`"),
        ("FROM read_csv('http://127.0.0.1:{port}/log.csv')", "may read only `rows`"),
        ("COPY rows TO '{other}'", "give one query"),
        ("SET enable_external_access = true; FROM rows", "give one query"),
        ("SELECT *, 1 AS user_id FROM rows", "'user_id' twice"),
        ("SELECT stars FROM rows", "has 'user_id, item_id, timestamp'"),
    ],
)
def test_a_query_reads_only_the_files_given(read, tmp_path, query, words):
    other = tmp_path / "other.csv"
    other.write_text(EVENTS + "kept")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert words in read.error(EVENTS, select=query.format(other=other, port=server.getsockname()[1]))
        assert not select.select([server], [], [], 0)[0]
    assert other.read_text() == EVENTS + "kept"


def test_ids_that_all_end_in_a_zero_fraction_stop_with_a_way_out(read):
    events, items = f"Customer ID,item_id,timestamp\n100.0,10.0,{T}\n,7.0,{T}\n", "item_id,size\n10.0,1.0\n"
    options = {"column": {"user_id": "Customer ID"}, "skip_bad_rows": True}
    result = read(events, items, **options, **suggested(read.error(events, items, **options)))
    assert (result.column("user_id"), result.items) == (["100"], {"10": {"size": "1.0"}})
    assert read(events, items, trust_ids=True, **options).column("user_id") == ["100.0"]


def test_other_ids_that_were_saved_as_floats(read):
    assert "such as 17850.00" in read.error(f"{HEADER}\n17850.00,i,{T}\nnan,i,{T}\n")
    assert "last digits are lost" in read.error(f"{HEADER}\nu,9.78032E+12,{T}\n")
    assert read(f"{HEADER}\n7.0,1e3,{T}\n7,1e3,{T}\n").column("user_id") == ["7", "7.0"]


@pytest.mark.parametrize("word", ["NULL", "\\N", "None", "nan", "(not set)"])
def test_a_word_for_nothing_stops_only_if_it_has_an_outsize_share(read, word):
    others = "".join(f"{user},i,{T}\n" for user in ["NA"] * 9 + ["007", "x", *"abcdefgh"])
    log = f"{HEADER}\n{others}" + f"{word},i,{T}\n" * 10
    message = read.error(log, where="user_id <> 'x'")
    assert "has 10 of the 28 rows" in message
    assert set(read(log, **suggested(message)).column("user_id")) == {"NA", "007", *"abcdefgh"}
    assert word in read(f"{HEADER}\n{others}{word},i,{T}\n").column("user_id")


@pytest.mark.parametrize(("in_events", "in_items"), [("108", "00108"), ("00108", "108")])
def test_items_that_match_no_event_stop_with_a_way_out(read, in_events, in_items):
    events, items = f"{HEADER}\nu,{in_events},{T}\nu,99999,{T}\n", f"item_id,category\n{in_items},c\n"
    message = read.error(events, items, select="SELECT * FROM rows")
    assert f"'{in_events}', and the items '{in_items}'" in message
    result = read(events, items, **suggested(message))
    assert result.items == {"00108": {"category": "c"}}
    assert str(result.summary).endswith("The items file has 1 of the log's 2 items")


def test_a_column_is_suggested_only_if_it_has_the_events_ids(read):
    assert '--item-column "item_id=SKU"' in read.error(EVENTS, "item_id,SKU\na,1\n")
    assert "--item-column" not in read.error(EVENTS, "item_id,SKU\na,2\n")
