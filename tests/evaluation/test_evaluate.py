import json
import math
import re
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest

from marsrank.evaluation.measuring import measure
from marsrank.ranker.activity import Activity
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.history import History
from marsrank.ranker.messages import RecommendRequest
from marsrank.ranker.query import Query
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank_train.generated.shop import GeneratedLog
from tests.evaluation.logs import timeline_of, write
from tests.running import COMMAND, environment, marsrank
from tests.shops import DAY, END, generate, publish

RELEASED = Path(__file__).parents[1] / "formats" / "format-1" / "models"


def trained_on_the_older_part(folder, log, *settings):
    older = GeneratedLog(log.events[: len(log.events) * 3 // 4], log.items)
    for own in settings:
        publish(older, folder / "models", **own)
    events, items = log.write(folder)
    command = ("evaluate", events, "--items", items, "--models", folder / "models")
    return SimpleNamespace(log=log, older=older, models=folder / "models", command=command)


@pytest.fixture(scope="module")
def choices(tmp_path_factory):
    """v1 has learned, and v2 has not."""
    settings = {"epochs": 2, "validation_share": 0.2}, {"epochs": 1, "validation_share": 0.2, "learning_rate": 1e-9}
    return trained_on_the_older_part(tmp_path_factory.mktemp("choices"), generate(users=800, days=90), *settings)


def as_json(*command, code=0):
    done = subprocess.run([*COMMAND, *map(str, command), "--json"], env=environment(), capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def test_the_figure_is_that_of_asking_the_ranker_while_events_arrive_one_by_one(choices):
    events, start_ms = choices.log.events, choices.log.events[-300]["timestamp"] * 1000
    catalog, stored, gains = Catalog(), defaultdict(list), []
    catalog.add(ids := [item["item_id"] for item in choices.log.items])
    catalog.items.merge(ids, [{"category": item["category"]} for item in choices.log.items])
    ranker, rules = load_ranker(choices.models / "v1", catalog), RecommendRequest(exclude_seen=False)
    for at_ms, group in groupby(events, lambda event: event["timestamp"] * 1000):
        together = list(group)
        for event in together if at_ms >= start_ms else ():
            history = History.of(stored[event["user_id"]])
            [result] = ranker.answer([Query(None, [], at_ms, history=history, kind="recommend", top_k=10, rules=rules)])
            chosen = event["item_id"]
            gains.append(1 / math.log2(2 + result.items.index(chosen)) if chosen in result.items else 0)
        for event in together:
            own, new = stored[event["user_id"]], (at_ms, event["item_id"], "")
            catalog.count(Activity.of_users([(History.of(own), [new])]))
            own.append(new)
    overall = measure([choices.models / "v1"], timeline_of(events, choices.log.items), start_ms).quality().top[0]
    assert overall.requests == len(gains) and overall.model.ndcg == pytest.approx(sum(gains) / len(gains), abs=0.002)


def test_evaluate_measures_only_newer_rows_and_says_what_they_mean(choices, tmp_path):
    printed = marsrank(*choices.command, "--fail-if-worse")
    later = len(choices.log.events) - len(choices.older.events)
    assert re.search(rf"all +{later:,} +0\.\d{{4}} +0\.\d{{4}} +[\d.]+%", printed)
    assert re.search(r"group +model +lead +trending +neighbours +buy again", printed)
    assert all(f"The {route} route" in printed for route in ("cold", "sparse", "dense")) and "first times" in printed

    older, newer = write(tmp_path / "a.csv", choices.older.events), write(tmp_path / "b.csv", choices.log.events[-500:])
    assert "no later row" in marsrank("evaluate", older, "--models", choices.models, succeeds=False)
    assert "Include the older rows" in marsrank("evaluate", newer, "--models", choices.models)


def test_two_versions_are_compared_on_the_same_rows_and_only_the_worse_one_fails(choices):
    better = as_json(*choices.command, "--version", "v1", "--against", "v2", "--fail-if-worse")
    worse = as_json(*choices.command, "--version", "v2", "--against", "v1", "--fail-if-worse", code=1)
    assert (better["comparison"]["status"], better["worse"], worse["worse"]) == ("better", False, True)
    assert better["quality"] == worse["against_quality"]
    ahead, behind = (found["comparison"]["rows"][0] for found in (better, worse))
    assert ahead["lead"]["mean"] == pytest.approx(ahead["version"] - ahead["against"]) == -behind["lead"]["mean"]
    printed = marsrank(*choices.command, "--against", "v1", "--fail-if-worse")
    assert "v1 is level with v1" in printed and "+0.0000 ± 0.0000" in printed


def test_a_version_that_loses_to_a_plain_list_is_marked_in_its_card(choices):
    assert read_card(choices.models / "v1").quality.refusal is None
    assert "is worse than the" in read_card(choices.models / "v2").quality.refusal
    assert "needs --force" in marsrank(*choices.command, "--version", "v2", "--fail-if-worse", succeeds=False)


def test_a_labelled_log_leads_with_log_loss_and_its_report_shows_the_same_rows(tmp_path):
    shop = trained_on_the_older_part(tmp_path, generate(users=500, days=90, shown=6), {"epochs": 2})
    overall = as_json(*shop.command)["quality"]["clicks"][0]
    later = [row for row in shop.log.events if row["timestamp"] > shop.older.events[-1]["timestamp"]]
    truth = sum(-math.log(row["probability"] if row["label"] else 1 - row["probability"]) for row in later) / len(later)
    assert overall["rows"] == len(later)
    assert truth < overall["model"]["log_loss"] < overall["click_rates"]["log_loss"]
    assert overall["model"]["slate_ndcg"] > overall["click_rates"]["slate_ndcg"]

    report, quality = (shop.models / "v1" / "report.html").read_text(), read_card(shop.models / "v1").quality
    assert report.index("log loss") < report.index("NDCG@10")
    sparse = next(row for row in quality.clicks if row.group == "sparse route")
    assert f"sparse route: calibration error {sparse.model.calibration_error:.4f}, {sparse.rows:,} rows" in report


def test_a_folder_of_format_1_is_measured_without_torch(tmp_path):
    rows = generate(until=END + 30 * DAY, users=150, days=90).events
    events = write(tmp_path / "events.csv", [row | {"price": 3, "hour": 9} for row in rows])
    program = "import sys; sys.modules['torch'] = None; from marsrank.cli.main import main; main()"
    command = [sys.executable, "-c", program, "evaluate", events, "--models", RELEASED, "--json"]
    found = json.loads(subprocess.run(command, env=environment(), stdout=subprocess.PIPE, check=True).stdout)
    assert found["quality"]["top"][0]["requests"] == sum(row["timestamp"] > END for row in rows)
