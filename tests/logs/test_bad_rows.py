"""No row is dropped uncounted, and a bad one is named by its true line."""

import random

import pytest

from marsrank.deletions import hash_user, write_deletions
from tests.logs.reading import HEADER, T

# A line of the file -> what becomes of it.
KINDS = {
    f"u,i,{T}": "kept",
    f'u,"a ""b"", c",{T}': "kept",
    f'u,5" disk,{T}': "kept",
    f'u,"three\n\nlines",{T}': "kept",
    f"x,i,{T}": "filtered",
    "": "empty",
    "   ": "empty",
    ",,": "empty",
    "u,i": "bad",
    f"u,i,{T},more,cells": "bad",
    f'u,"never closed,{T}': "bad",
    f'u,"closed" early,{T}': "bad",
    f",i,{T}": "bad",
    "u,i,soon": "bad",
}


@pytest.mark.parametrize("seed", range(12))
def test_every_row_is_accounted_for(read, seed):
    # The quote in 5" disk is followed by no delimiter, so it cannot close another line's.
    rows = [f'u,"a ""b"", c",{T}', *random.Random(seed).choices(list(KINDS), k=22)]
    delimiter = (",", "::", "\t")[seed % 3]
    text = f"A title\n\n{HEADER}\n" + "\n".join(rows) + "\n"
    result = read(text.replace(",", delimiter), skip_bad_rows=True, where="user_id <> 'x'")
    fates = [KINDS[row] for row in rows]
    for fate in ("kept", "filtered", "empty", "bad"):
        assert getattr(result.summary, fate) == fates.count(fate)
    assert (result.summary.read, len(result.events)) == (len(rows), fates.count("kept"))
    lines = [4 + sum(row.count("\n") + 1 for row in rows[:at]) for at in range(len(rows))]
    assert result.bad_lines == [line for line, fate in zip(lines, fates, strict=True) if fate == "bad"][:10]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (f",i,{T},,", "line 3: user_id is empty"),
        (f"u,{'i' * 257},{T},,", "is longer than 256 characters"),
        ("u,i,,,", "line 3: timestamp is empty"),
        (f"u,i,{T},5,", "line 3: label '5' is not 1, 0 or -1; derive one with --label"),
        (f"u,i,{T},,cheap", "line 3: price 'cheap' is not a finite number"),
        (f"u,i,{T},,inf", "line 3: price 'inf' is not a finite number"),
        ("u,i", "line 3: the row 'u,i' has fewer than 5 cells"),
    ],
)
def test_a_bad_row_fails_the_read(read, row, words):
    message = read.error(f"{HEADER},label,price\nu,i,{T},,\n{row}", features={"price": "numeric"})
    assert "events.csv, line 3" in message
    assert words in message
    assert "--skip-bad-rows" in message


def test_lines_in_json(read):
    good = f'{{"user_id": "u", "item_id": "i", "timestamp": {T}}}'
    result = read("\n".join([good, "", "{broken", " ", "[1]", good, '{"user_id": "u"}', good[:20]]), skip_bad_rows=True)
    assert (result.summary.kept, result.summary.empty, result.bad_lines) == (2, 2, [3, 5, 7, 8])


def test_lines_in_a_long_file_and_in_a_second_one(read, tmp_path):
    (tmp_path / "log").mkdir()
    block = f'u,"a\nb",{T},{"x" * 2000}\n\n' * 2500
    (tmp_path / "log" / "a.csv").write_text(f"{HEADER},note\n{block}u,i\n{block}u,i,soon,\nu,i\n")
    (tmp_path / "log" / "b.csv").write_text(f"{HEADER}\nu,i,{T}\nu\n")
    result = read(tmp_path / "log", skip_bad_rows=True)
    assert result.bad_lines == [7502, 15003, 15004, 3]
    assert str(result.summary).startswith("Read 10,005 rows of 2 files: 5,001 kept, 5,000 empty, 4 bad (")


def test_a_log_of_bad_rows_is_an_error_even_when_they_are_skipped(read):
    assert "line 2: timestamp 'soon'" in read.error(f"{HEADER}\nu,i,soon\n", skip_bad_rows=True)


def test_optional_columns(read):
    rows = [f"u,{at},{T},{rest}" for at, rest in enumerate(["buy,1,r1", ",0.0,", ",TRUE,", ",,"])]
    result = read("\n".join([f"{HEADER},action,label,request_id", *rows]))
    assert result.column("action") == ["buy", "", "", ""]
    assert result.column("label") == [1, 0, 1, None]
    assert result.column("request_id") == ["r1", None, None, None]


def test_postgresql_booleans_are_labels(read):
    assert read(f"{HEADER},label\nu,a,{T},t\nu,b,{T},f\nu,c,{T},Yes\n").column("label") == [1, 0, 1]
    assert "label = 'click'" in read.error(f"{HEADER},label\nu,a,{T},seen\n")


def test_positions(read):
    assert read(f"{HEADER},Position\nu,a,{T},0\nu,b,{T},3.0\nu,c,{T},\n").column("position") == [0, 3, None]
    other = f"{HEADER},position\nu,a,{T},sidebar\nu,b,{T},1.5\nu,c,{T},-1\n"
    assert "--column placement=position (3 bad rows" in read.error(other)
    assert read(other, column={"placement": "position"}).column("position") == [None] * 3
    assert read(other, features={"position": "categorical"}).column("f:position") == ["sidebar", "1.5", "-1"]


def test_deleted_users_are_left_out_up_to_their_deletion(read, tmp_path):
    write_deletions(tmp_path / "deletions.csv", {hash_user("gone"): T * 1000})
    result = read(f"{HEADER}\ngone,a,{T}\ngone,b,{T + 1}\nu,c,{T}\n", deletions=tmp_path / "deletions.csv")
    assert result.column("item_id") == ["b", "c"]
    assert str(result.summary).endswith("2 kept, 1 of deleted users")
