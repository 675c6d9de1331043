import csv
import gzip
import os
import pty
import subprocess
import sys
import time
from collections import Counter
from itertools import groupby

import duckdb
import psutil
import pytest

import marsrank

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from marsrank.cli.main import main; main()"


def command(shop, out, *options, events=None):
    arguments = events or shop.events, "--items", shop.items, "--models", shop.models, "--out", out, *options
    return [sys.executable, "-c", WITHOUT_TORCH, "recommend", *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command(*arguments, **options), capture_output=True, text=True)


def test_every_user_gets_the_list_that_the_library_gives(shop, tmp_path):
    out, at = tmp_path / "new folder" / "lists.csv.gz", int(time.time())
    rules = "--filter", '{"stock": {"gt": 0}}', "--max-per-category", 1, "--exclude", "i3", "--exclude-seen", "true"
    done = run(shop, out, "--top-k", 5, "--workers", 2, "--at", at, *rules)
    assert done.returncode == 0, done.stderr
    with gzip.open(out, "rt") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["user_id", "rank", "item_id", "score"]
    users = sorted({event["user_id"] for event in shop.log.events})
    assert [(row["user_id"], row["rank"]) for row in rows] == [(user, rank) for user in users for rank in "12345"]
    assert f"{len(rows):,} recommendations from v1 for {len(users):,} users" in done.stdout
    assert list(out.parent.iterdir()) == [out]

    items = {item["item_id"]: item for item in shop.log.items}
    had = {(event["user_id"], event["item_id"]) for event in shop.log.events}
    assert all(items[row["item_id"]]["stock"] != "0" and (row["user_id"], row["item_id"]) not in had for row in rows)
    assert max(Counter((row["user_id"], items[row["item_id"]]["category"]) for row in rows).values()) == 1

    ranker = marsrank.Ranker.load(shop.models, shop.events, shop.items)
    fields = {"filter": {"stock": {"gt": 0}}, "max_per_category": 1, "exclude": ["i3"], "exclude_seen": True, "at": at}
    lists = {user: list(own) for user, own in groupby(rows, key=lambda row: row["user_id"])}
    for user in users[::97]:
        expected = ranker.recommend(user, 5, **fields).ranked
        assert [row["item_id"] for row in lists[user]] == [one.item_id for one in expected]
        assert [float(row["score"]) for row in lists[user]] == pytest.approx([one.score for one in expected], rel=1e-4)


def test_ids_stay_as_they_are_and_a_csv_holds_no_formula(shop, tmp_path):
    users, events = ["007", '=SUM("a,b")', "two\nlines", "é"], tmp_path / "events.csv"
    with events.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("user_id", "item_id", "timestamp"), *((user, "i1", 1767225600) for user in users)])
    (tmp_path / "lists.csv").write_text("last week's")
    refused = run(shop, tmp_path / "lists.csv", events=events)
    assert (refused.returncode, (tmp_path / "lists.csv").read_text()) == (1, "last week's")
    assert "as a formula" in refused.stderr

    terminal, its_end = pty.openpty()
    with os.fdopen(terminal, "rb", buffering=0) as screen, os.fdopen(its_end, "wb") as stderr:
        arguments = command(shop, tmp_path / "lists.parquet", "--top-k", 1, events=events)
        subprocess.run(arguments, check=True, stderr=stderr, env=os.environ | {"TERM": "xterm"})
        assert b"4/4" in screen.read(1 << 16)
    with duckdb.connect() as db:
        assert db.sql(f"SELECT list(user_id) FROM '{tmp_path}/lists.parquet'").fetchall() == [(users,)]


def test_a_bad_option_stops_before_anything_is_written(shop, tmp_path):
    before = shop.events.read_bytes()
    for out, options, cause in [
        (tmp_path / "lists.xlsx", (), "must end in"),
        (shop.events, (), "would replace"),
        (tmp_path / "lists.csv", ("--filter", "{stock"), "not JSON"),
        (tmp_path / "lists.csv", ("--filter", '{"colour": "red"}'), "filter.colour: no item has"),
    ]:
        done = run(shop, out, *options)
        assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr
    assert not any(tmp_path.iterdir())
    assert shop.events.read_bytes() == before


@pytest.mark.parametrize("victim", ["parent", "worker"])
def test_a_killed_run_leaves_no_process_and_no_list(shop, tmp_path, victim):
    events = tmp_path / "events.csv"
    events.write_text("user_id,item_id,timestamp\n" + "".join(f"u{n},i{n % 99},1767225600\n" for n in range(100_000)))
    arguments = command(shop, tmp_path / "lists.csv", "--workers", 2, events=events)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while len(workers := psutil.Process(process.pid).children()) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        (process if victim == "parent" else workers[0]).kill()
        # The pipe closes once every process that holds it has ended.
        _, errors = process.communicate(timeout=60)
    assert victim == "parent" or b"a worker was killed" in errors
    assert not (tmp_path / "lists.csv").exists()


def test_a_filter_that_no_item_can_pass_is_not_silent(shop, tmp_path):
    done = run(shop, tmp_path / "lists.csv", "--filter", '{"category": "no such"}')
    assert "no item's 'category' meets the condition" in done.stderr, done.stderr
