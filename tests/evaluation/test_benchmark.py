"""The quality benchmark, on a generated split. Its peers that need other packages are not run."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.evaluation.logs import write
from tests.running import environment
from tests.shops import generate


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("split"), generate(users=400, days=90)
    cut = len(log.events) * 3 // 4
    had, requests = Counter(event["user_id"] for event in log.events[:cut]), []
    for event in log.events[cut:]:
        user = event["user_id"]
        requests.append(
            {"user_id": user, "at": event["timestamp"], "positive": event["item_id"], "history_length": had[user]}
        )
        had[user] += 1
    for name, rows in (("train", log.events[:cut]), ("later", log.events[cut:]), ("items", log.items)):
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(write(folder / "plain.csv", rows).read_bytes()))
    (folder / "requests.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, requests)).encode()))
    (folder / "quick.toml").write_text("epochs = 1")
    return folder


def run(name, split):
    command = [sys.executable, "-m", "loadtest.bench.quality", name, split, "--config", split / "quick.toml"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment(), stdout=subprocess.PIPE, check=True)
    return {line["ranker"]: line["ndcg@10"] for line in map(json.loads, done.stdout.splitlines())}


def test_recommending_finds_what_scoring_every_item_does(split):
    found = run("marsrank", split)
    assert found["marsrank, recommend"] == pytest.approx(found["marsrank, every item scored"], abs=0.005)
    assert found["marsrank, recommend"] > 0.05  # chance gives 0.02
