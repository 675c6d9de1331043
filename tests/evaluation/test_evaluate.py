import json
import math
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

from marsrank.cli.evaluation import evaluate as evaluate_command
from marsrank.errors import MarsrankError
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.saved import evaluate_saved, read_for
from marsrank.logs.options import ReadOptions
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import RecommendRequest
from marsrank.ranker.requests.query import Query
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank_train.generated.shop import GeneratedLog
from tests.evaluation.logs import timeline_of, write
from tests.logs.reading import run
from tests.running import environment, marsrank
from tests.shops import DAY, END, generate, publish

RELEASED = Path(__file__).parents[1] / "formats" / "format-1" / "models"


def split_at_the_end(folder, **knobs):
    """v1 is the poor model that the first release left, and v2 has learned from this log. Both end at END."""
    log = generate(until=END + 30 * DAY, days=120, **knobs)
    prices = {item["item_id"]: float(item["price"]) for item in log.items}
    log = GeneratedLog([row | {"hour": 9, "value": prices[row["item_id"]]} for row in log.events], log.items)
    older = GeneratedLog([row for row in log.events if row["timestamp"] <= END], log.items)
    publish(older, models := shutil.copytree(RELEASED, folder / "models"), epochs=2, validation_share=0.2)
    events, items = log.write(folder)
    command = ("evaluate", events, "--items", items, "--models", models)
    later = log.events[len(older.events) :]
    return SimpleNamespace(log=log, older=older, later=later, models=models, paths=(events, items), command=command)


@pytest.fixture(scope="module")
def choices(tmp_path_factory):
    return split_at_the_end(tmp_path_factory.mktemp("choices"), users=700)


def evaluate(shop, *versions, paths=None):
    return evaluate_saved([shop.models / name for name in versions], *(paths or shop.paths), ReadOptions(), print)


def test_the_figure_is_that_of_asking_the_ranker_while_events_arrive_one_by_one(choices):
    events, start_ms = choices.log.events, choices.log.events[-300]["timestamp"] * 1000
    catalog, stored, gains, earned = Catalog(), defaultdict(list), [], []
    catalog.add(ids := [item["item_id"] for item in choices.log.items])
    catalog.items.merge(ids, [{"category": item["category"]} for item in choices.log.items])
    ranker, rules = load_ranker(choices.models / "v2", catalog), RecommendRequest(exclude_seen=False)
    for at_ms, group in groupby(events, lambda event: event["timestamp"] * 1000):
        together = list(group)
        for event in together if at_ms >= start_ms else ():
            history = History.of(stored[event["user_id"]])
            [result] = ranker.answer([Query(None, [], at_ms, history=history, kind="recommend", top_k=10, rules=rules)])
            chosen = event["item_id"]
            gains.append(1 / math.log2(2 + result.items.index(chosen)) if chosen in result.items else 0)
            earned.append(event["value"] * (chosen in result.items))
        for event in together:
            own, new = stored[event["user_id"]], (at_ms, event["item_id"], "")
            catalog.count(Activity.of_users([(History.of(own), [new])]))
            own.append(new)
    overall = measure([choices.models / "v2"], timeline_of(events, choices.log.items), start_ms).quality().top[0]
    assert overall.requests == len(gains) and overall.model.ndcg == pytest.approx(sum(gains) / len(gains), abs=0.002)
    assert overall.model.value == pytest.approx(fmean(earned), rel=0.05)


def test_evaluate_measures_only_newer_rows_and_says_what_they_mean(choices):
    printed = marsrank(*choices.command, "--version", "v2", "--against", "v1", "--fail-if-worse")
    assert re.search(rf"all +{len(choices.later):,} +0\.\d{{4}} +0\.\d{{4}} +[\d.]+%", printed)
    assert re.search(r"group +model +lead +trending +neighbours +buy again", printed)
    assert all(f"The {route} route" in printed for route in ("cold", "sparse", "dense")) and "first times" in printed
    assert "v2 beats v1: NDCG@10" in printed and read_card(choices.models / "v2").quality.refusal is None


SHELVES = """
[home]
fatigue = true
explore = 1

[home.arms]
"[b]old" = { share = 0.2, ranker = "caller" }
same = { share = 0.2 }
first = { share = 0.1, ranker = "v1" }
bestsellers = { share = 0.1, ranker = "trending" }
dearer = { share = 0.1, boost = [{ by = "price", power = 2 }] }
mixed = { share = 0.1, max_per_category = 1 }
short = { share = 0.1, top_k = 1 }
none = { share = 0.1, filter = { price = { lt = 0 } } }

[shoes]
top_k = 50
filter = { category = "shoes" }
exclude_seen = ["wish"]

[stocked]
filter = { warehouse = "north" }

[theirs]
ranker = "caller"
"""


@pytest.fixture
def shelved(choices, tmp_path):
    """Options for the shop with shelves, and with few rows to measure."""
    (choices.models / "shelves.toml").write_text(SHELVES)
    events = write(tmp_path / "events.csv", choices.older.events + choices.later[:400])
    return events, "--items", choices.paths[1], "--models", choices.models, "--version", "v2"


def test_each_arm_of_a_shelf_is_measured_beside_no_rules(shelved):
    found = json.loads(run(evaluate_command, *shelved, "--against", "v1", "--shelf", "home", "--json").stdout)
    base, arms = found["shelf"]["no_rules"], {arm["arm"]: arm for arm in found["shelf"]["arms"]}
    of = {name: arm["quality"] for name, arm in arms.items()}
    assert base == of["same"] == found["quality"]["top"][0]["model"] and arms["same"]["ranker"] == "v2"
    assert of["[b]old"] is None
    assert of["first"]["ndcg"] == pytest.approx(found["comparison"]["rows"][0]["against"])
    assert 0 < of["bestsellers"]["coverage"] < base["coverage"]
    assert of["dearer"]["value"] / of["dearer"]["hit_rate"] > base["value"] / base["hit_rate"]
    assert arms["dearer"]["value_lead"]["mean"] == pytest.approx(of["dearer"]["value"] - base["value"])
    assert of["mixed"]["variety"] > base["variety"]
    assert 0 < of["short"]["ndcg"] == of["short"]["hit_rate"] < base["hit_rate"]
    assert of["none"] == {"ndcg": 0, "hit_rate": 0, "coverage": 0, "value": 0, "variety": None}


def test_a_shelf_is_printed_with_its_warnings_or_refused_with_the_cause(shelved):
    printed = run(evaluate_command, *shelved, "--shelf", "shoes").stdout
    assert re.search(r"arm +NDCG@10 +hit rate +coverage +value +variety.*no rules \(v2\)", printed, re.DOTALL)
    assert re.search(r"shoes \(v2\) +0\.\d+ +0\.\d+ +[\d.]+% +[\d.]+ +0\.0%", printed)
    assert printed.count("Warning: exclude_seen: no event has had the action 'wish'") == 1
    for shelf, cause in [("hom", "there are: home,"), ("stocked", "from --items"), ("theirs", "cannot measure")]:
        assert cause in str(run(evaluate_command, *shelved, "--shelf", shelf).exception)


def test_a_cards_positive_action_is_no_rejection(choices, tmp_path):
    card = read_card(choices.models / "v2")
    card.config["positive_actions"] = ["return"]
    events = write(tmp_path / "events.csv", [choices.later[0] | {"action": "return"}])
    assert read_for([card], events, None, ReadOptions(), print).targets.tolist() == [True]


def test_a_log_with_no_newer_rows_is_refused_and_one_with_no_older_rows_is_warned_of(choices, tmp_path):
    with pytest.raises(MarsrankError, match="no later row"):
        evaluate(choices, "v2", paths=(write(tmp_path / "older.csv", choices.older.events), None))
    found = evaluate(choices, "v2", paths=(write(tmp_path / "newer.csv", choices.later[:300]), None))
    assert "Include the older rows" in found.quality.warnings[0]


def test_the_worse_version_fails_with_json_and_without_torch(choices):
    program = "import sys; sys.modules['torch'] = None; from marsrank.cli.main import main; main()"
    options = "--version", "v1", "--against", "v2", "--fail-if-worse", "--json"
    done = subprocess.run(
        [sys.executable, "-c", program, *choices.command, *options], env=environment(), capture_output=True
    )
    found = json.loads(done.stdout)
    assert (done.returncode, found["worse"], found["comparison"]["status"]) == (1, True, "worse")
    overall = found["comparison"]["rows"][0]
    assert overall["lead"]["mean"] == pytest.approx(overall["version"] - overall["against"])
    assert overall["against"] == pytest.approx(evaluate(choices, "v2").quality.top[0].model.ndcg)


def test_a_version_that_loses_to_a_plain_list_is_marked(tmp_path):
    """Each user walks along a ring of items that v1 never saw, which is easy for the neighbours list."""
    declared = {"price": 3, "hour": 9, "group": "slow"}
    rows = [
        {"user_id": user, "item_id": f"x{(user * 7 + step) % 100}", "timestamp": END + (user - 100) * 3600 + step}
        for user in range(160)
        for step in range(6)
    ]
    events = write(tmp_path / "events.csv", [row | declared for row in rows])
    poor = evaluate_saved([RELEASED / "v1"], events, None, ReadOptions(), print)
    assert poor.worse and "is worse than the neighbours list" in poor.quality.refusal


def test_a_labelled_log_leads_with_log_loss_and_its_report_shows_the_same_rows(tmp_path):
    shop = split_at_the_end(tmp_path, users=200, shown=6)
    found = evaluate(shop, "v2", "v1")
    overall, base_rate = found.quality.clicks[0], fmean(row["label"] for row in shop.later)

    def log_loss(probability):
        return fmean(-math.log(probability(row) if row["label"] else 1 - probability(row)) for row in shop.later)

    assert overall.rows == len(shop.later)
    for scored in (overall.model, overall.click_rates):
        assert log_loss(lambda row: row["probability"]) < scored.log_loss < log_loss(lambda row: base_rate)
    assert found.comparison.measure == "NDCG@10"  # v1 gives no click probabilities

    report, quality = (shop.models / "v2" / "report.html").read_text(), read_card(shop.models / "v2").quality
    assert report.index("log loss") < report.index("NDCG@10")
    sparse = next(row for row in quality.clicks if row.group == "sparse route")
    assert f"sparse route: calibration error {sparse.model.calibration_error:.4f}, {sparse.rows:,} rows" in report
