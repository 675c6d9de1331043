"""format-1/ is a model folder and a journal as the first release wrote them. format-2/ is a model of choices, and
format-2-clicks/ a model of clicks with its journal. All are from generated logs. Never regenerate them: later releases
must open them as they are."""

import csv
import re
import shutil
from pathlib import Path

import pytest

from marsrank.versions.loading import load_ranker
from tests.formats.busy_shop import result_of
from tests.running import RunningService, marsrank
from tests.shops import DAY, END
from tests.training.fitting import scores

SCORES = {
    ("cold", 0): [0.034549028, 0.07352808, 0.015099168],
    ("sparse", 2): [0.074555665, 0.01279965, 0.018895],
    ("dense", 4): [0.030177891, 0.025185823, 0.009936541],
}
FORMAT_2_SCORES = {
    0: [0.352159, 0.345897, 4.80447e-06],
    2: [0.317664, 0.184815, 7.70113e-07],
    4: [0.269994, 0.266243, 6.01761e-07],
}
BUSY_SHOP_SCORES = {
    "format-2": [0.790728, 0.725564, 0.182133, 0.39965, 4.68175e-07],
    "format-2-clicks": [0.302272, 0.884414, 0.152511, 0.690246, 0.215048],
}


@pytest.fixture
def released(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    return {"models": tmp_path / "models", "journal": tmp_path / "journal", "store": f"sqlite:///{tmp_path}/store.db"}


def test_a_model_folder_of_format_1_gives_the_scores_that_it_gave(released):
    items = ["i1", {"item_id": "i2", "features": {"price": 3}}, "new"]
    given = {"at": END + 60, "context": {"hour": 9}, "user_features": {"group": "slow"}}
    with RunningService(**released) as service:
        for (route, length), expected in SCORES.items():
            history = [{"item_id": f"i{n}", "timestamp": END - n * DAY, "action": "buy"} for n in range(length)]
            answer = service.score("u1", items, history=history, **given)
            assert (answer["route"], answer["scores"]) == (route, pytest.approx(expected, abs=1e-5))


def test_a_journal_of_format_1_replays_and_exports(released, tmp_path):
    assert re.search(r"v1\s+4\s+0\s+0", marsrank("skew", **released))
    marsrank("export", "--out", tmp_path / "log.csv", **released)
    with (tmp_path / "log.csv").open() as file:
        rows = {(row["user_id"], row["item_id"], row["label"], row["hour"]) for row in csv.DictReader(file)}
    assert {row for row in rows if row[0] != "u1"} == {
        ("kept", "i1", "1", "9"),
        ("kept", "i2", "0", "9"),
        ("kept", "i9", "", ""),
    }


def test_a_model_folder_of_format_2_gives_the_scores_that_it_gave():
    ranker = load_ranker(Path(__file__).with_name("format-2") / "models" / "v1")
    given = {"item_features": [{}, {"price": 3}, {}], "context": {"hour": 9}, "user_features": {"group": "slow"}}
    for length, expected in FORMAT_2_SCORES.items():
        history = [((END - n * DAY) * 1000, f"i{n}", "buy") for n in range(length)]
        assert scores(ranker, ["i1", "i2", "new"], history, **given) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", BUSY_SHOP_SCORES)
def test_format_2_reads_the_live_signals_that_it_read(name):
    result = result_of(Path(__file__).with_name(name) / "models" / "v1")
    assert result.scores == pytest.approx(BUSY_SHOP_SCORES[name], rel=1e-4)


def test_a_journal_of_format_2_replays(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-2-clicks"), tmp_path, dirs_exist_ok=True)
    folders = {name: tmp_path / name for name in ("models", "journal")}
    assert re.search(r"v1\s+4\s+0\s+0", marsrank("skew", store=f"sqlite:///{tmp_path}/store.db", **folders))
