"""`marsrank retrain` and the operations page's steps, as a team would run them."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import marsrank as library
from marsrank.evaluation.succession import compare_with_active
from marsrank.versions.bundle import read_card, read_item_array
from marsrank.versions.pointer import Versions
from marsrank.versions.pruning import prune
from marsrank_train.config import TrainConfig
from marsrank_train.retraining import settings_of
from tests.running import RunningService, environment, marsrank
from tests.shops import as_posted, generate, publish, timeline_of

ROOT = Path(__file__).parents[2]
SETTINGS = {"epochs": 2, "embedding_width": 16, "features": {"item": {"title": "text", "price": "numeric"}}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A version and a store of the first 60% of a log."""
    folder, log = tmp_path_factory.mktemp("trained"), generate(until=time.time(), users=1500, days=120)
    first = replace(log, events=log.events[: len(log.events) * 6 // 10])
    publish(first, folder / "models", **SETTINGS)
    events, items = first.write(folder)
    marsrank("import", events, "--items", items, store=f"sqlite:///{folder}/store.db")
    return SimpleNamespace(folder=folder, log=log, seen=len(first.events))


@pytest.fixture
def team(trained, tmp_path):
    shutil.copytree(trained.folder, tmp_path, dirs_exist_ok=True)
    return {"models": tmp_path / "models", "store": f"sqlite:///{tmp_path}/store.db"}


def imported(log, rows, folder, store):
    events, items = replace(log, events=rows).write(folder)
    marsrank("import", events, "--items", items, store=store)


def test_the_steps_of_the_operations_page_give_a_version_that_is_no_worse(trained, team, tmp_path):
    section = (ROOT / "docs/operations.md").read_text().partition("## Changing the model")[2].partition("\n## ")[0]
    by_itself, *by_hand = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    team |= {"journal": tmp_path / "journal"}
    variables = environment(**team) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(steps):
        done = subprocess.run(["sh", "-ec", steps], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    rows = trained.log.events
    known = rows[: len(rows) * 85 // 100]
    with RunningService(**team) as service:
        for start in range(trained.seen, len(known), 500):
            service.post_events(map(as_posted, known[start : start + 500]))
        # As in most shops, the journal has lists of only a few users.
        for user in (f"u{number}" for number in range(120)):
            answer = service.recommend(user, at=known[-1]["timestamp"], top_k=10)
            cite = {"user_id": user, "request_id": answer["request_id"], "timestamp": known[-1]["timestamp"]}
            service.post_events(cite | {"item_id": one["item_id"], "label": 0} for one in answer["ranked"])
        assert re.search(r"v2 was compared with v1 on [\d,]+ rows that neither had seen", run(by_itself))
        service.wait_for(model_version="v2")
        said = run("".join(by_hand))
        assert "v3 could not be compared with v2" in said and "v3 is active\nv2 is active" in said

    first, second = (read_card(team["models"] / name) for name in ("v1", "v2"))
    assert second.config == first.config and second.learned_features == ["title", "price"]
    assert second.events == len({(one["user_id"], one["item_id"], one["timestamp"]) for one in known})
    assert second.succession.from_ms > first.trained_until_ms
    assert re.search(r"v2 +active .*(beats|is level with) v1 \(NDCG@10", marsrank("models", "list", **team))
    # The judge is the last part of the log, which has reached neither the store nor the journal.
    events, items = trained.log.write(tmp_path)
    asked = "evaluate", events, "--items", items, "--version", "v2", "--against", "v1", "--json"
    comparison = json.JSONDecoder().raw_decode(marsrank(*asked, **team))[0]["comparison"]
    assert comparison["status"] in ("better", "level")
    assert comparison["rows"][0]["version"] > 0.95 * comparison["rows"][0]["against"]


def test_with_too_few_new_rows_nothing_is_promoted(trained, team, tmp_path):
    imported(trained.log, trained.log.events[trained.seen :][:50], tmp_path, team["store"])
    said = marsrank("retrain", "--promote", "--fail-if-worse", "--epochs", 1, **team)
    assert "v2 is not promoted: too few rows are new to both versions" in said
    assert Versions(team["models"]).pointer().active == "v1"
    assert re.search(r"v2 .* too few rows", marsrank("models", "list", **team))


def test_a_worse_version_gets_a_fair_second_try_and_is_promoted_only_by_force(trained, team, tmp_path):
    imported(trained.log, trained.log.events[trained.seen :], tmp_path, team["store"])
    (tmp_path / "bad.toml").write_text("stored_events = 1\nvalidation_share = 0.6\n")
    said = marsrank(
        "retrain", "--promote", "--fail-if-worse", "--config", tmp_path / "bad.toml", succeeds=False, **team
    )
    assert "for a fair comparison" in said and "v2 is not promoted: it is worse. v1 stays active" in said
    assert read_card(team["models"] / "v2").config["embedding_width"] == 16
    assert "It is worse than v1" in marsrank("models", "promote", "v2", succeeds=False, **team)
    assert "v2 is active" in marsrank("models", "promote", "v2", "--force", **team)


def test_a_feature_that_no_source_has_is_named_kept_declared_and_stops_the_promotion(trained, team, tmp_path):
    events, _ = trained.log.write(tmp_path)
    team["store"] = f"sqlite:///{tmp_path}/bare.db"
    marsrank("import", events, **team)
    said = marsrank("retrain", "--promote", **team)
    assert "Warning: No row has a value for the declared feature 'title'" in said
    assert "v2 is not promoted: it could not learn from title, price" in said
    assert read_card(team["models"] / "v2").config == read_card(team["models"] / "v1").config
    assert "v2 lacks features that v1 reads: title, price" in marsrank("models", "promote", "v2", "--force", **team)


def test_a_model_of_clicks_stays_one_from_the_store_alone(tmp_path):
    log = generate(until=time.time(), users=400, days=60, shown=5)
    publish(replace(log, events=log.events[: len(log.events) * 6 // 10]), tmp_path / "models", epochs=1)
    imported(log, log.events, tmp_path, store := f"sqlite:///{tmp_path}/store.db")
    marsrank("retrain", "--promote", models=tmp_path / "models", store=store)
    card = read_card(tmp_path / "models/v2")
    assert card.featuriser.reads_skips and card.succession.comparison.measure == "log loss"
    assert Versions(tmp_path / "models").pointer().active == "v2"


def test_vectors_that_were_imported_are_learned_as_those_of_the_file_were(tmp_path):
    log, random = generate(until=time.time(), users=200, items=48), np.random.default_rng(0)
    log = replace(log, items=[item | {"look": str(random.normal(size=300).round(3).tolist())} for item in log.items])
    first = publish(log, tmp_path / "models", epochs=1, features={"item": {"look": "vector"}})
    imported(log, log.events, tmp_path, store := f"sqlite:///{tmp_path}/store.db")
    marsrank("retrain", models=tmp_path / "models", store=store)
    before, after = (read_item_array(folder, "numbers") for folder in (first, tmp_path / "models/v2"))
    assert before.shape[1] > 2 and after @ after.T == pytest.approx(before @ before.T, abs=0.02)


def test_clicks_in_served_lists_judge_only_if_other_choices_are_too_few(trained):
    version, later = trained.folder / "models/v1", trained.log.events[trained.seen :][:900]
    for clicks, judged in (600, 300), (800, 900):
        shown = [one | {"label": 0, "timestamp": one["timestamp"] - 5} for one in later[:clicks]]
        log = replace(trained.log, events=trained.log.events[: trained.seen] + shown + later)
        timeline = timeline_of(log, TrainConfig().changed(**SETTINGS))
        found = compare_with_active(version, version, timeline, later[0]["timestamp"] * 1000, by_clicks=False)
        assert found.comparison.rows[0].rows == pytest.approx(judged, abs=3)
        assert found.is_on_clicks == (judged == 900)


def test_keep_spares_every_version_that_something_names(tmp_path):
    for number in range(1, 11):
        (tmp_path / f"v{number}").mkdir()
    versions = Versions(tmp_path)
    with versions.editing(first="v1") as pointer:
        pointer.promote("v2")
        pointer.promote("v3")
        pointer.canary, pointer.shadow = "v4", "v5"
    (tmp_path / "shelves.toml").write_text("[home")
    with pytest.raises(library.MarsrankError, match="is not TOML"):
        prune(versions, 2)
    assert len(versions.names()) == 10
    (tmp_path / "shelves.toml").write_text('[home.arms]\na = { share = 0.5 }\nb = { share = 0.5, ranker = "v7" }')
    assert prune(versions, 2) == ["v1", "v6", "v8"]
    assert versions.names() == ["v2", "v3", "v4", "v5", "v7", "v9", "v10"]
    assert versions.pointer().previous == ["v2"] and not list(tmp_path.glob(".removed-*"))


@pytest.mark.parametrize("released", ["format-1", "format-2"])
def test_the_settings_of_a_released_version_can_be_kept(released):
    config = settings_of(ROOT / "tests/formats" / released / "models/v1", None)
    assert config.features.kinds == {"price": "numeric", "group": "categorical", "hour": "numeric"}
    assert config.negatives == TrainConfig().negatives


def test_bad_arguments_are_refused_before_any_training(team, tmp_path):
    assert "holds no model" in marsrank("retrain", "--models", tmp_path / "none", succeeds=False)
    assert "--items needs a log" in marsrank("retrain", "--items", "items.csv", succeeds=False, **team)
    assert "--keep" in marsrank("retrain", "--keep", 0, succeeds=False, **team)
    assert Versions(team["models"]).names() == ["v1"]


def test_training_in_python_warns_as_the_command_does(tmp_path, caplog):
    events, _ = generate(users=40, items=24).write(tmp_path)
    library.train(events, out=tmp_path / "models", epochs=1)
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert any("The log is too small to judge by" in warning for warning in warnings)
