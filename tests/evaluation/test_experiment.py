"""Experiments: what they run, and what they conclude."""

import re
from pathlib import Path

import numpy as np
import pytest

from marsrank.evaluation.verdicts import judge
from marsrank.versions.quality import NDCG, WARM
from marsrank_train.config import TrainConfig, load_config
from marsrank_train.experiment.plan import choose_variants
from marsrank_train.experiment.runs import Gains, Run, lead
from marsrank_train.experiment.settings import settings_file
from marsrank_train.experiment.tables import Results
from tests.evaluation.test_verdicts import top
from tests.running import marsrank
from tests.shops import generate


def results_of(gains, ndcgs=(0.2,)):
    """Each variant's gain by user. `ndcgs` are each seed's, beside a plain list's 0.1."""
    config = TrainConfig()
    runs = {
        name: [
            Run.model_construct(
                measure=NDCG,
                gains={WARM: Gains(totals=list(totals), rows=[1] * len(totals))},
                quality=judge(0, [top("all", ndcg), top(WARM, ndcg)], []),
            )
            for ndcg in ndcgs
        ]
        for name, totals in gains.items()
    }
    variants = [variant for variant in choose_variants(None, config) if variant.name in gains]
    return Results(variants, runs, config, Path("best.toml"))


def test_an_experiment_resumes_names_the_best_and_labels_each_chart(tmp_path):
    events, items = generate(users=150).write(tmp_path)
    command = ("experiment", events, "--items", items, "--epochs", 1, "--seeds", 1, "--out", tmp_path / "out")
    only = ("--only", "dnn,dnn+mars,tin,tin-tte-p,fixed-rate-0.1")
    first = marsrank(*command, *only)
    assert "4 runs to do, for 4 variants" in first and "What MARS adds" in first
    values = {name: float(value) for name, value in re.findall(r"^ +(\S+) +(0\.\d{4}) +(?:- |\S+ ±)", first, re.M)}
    best = re.search(r"The best variant is (\S+),", first)[1]
    assert len(values) == 4 and values[best] == max(values.values())
    assert set(re.findall(r"lead over (\S+)", first)) == {best}
    given = TrainConfig(epochs=1)
    assert load_config(tmp_path / "out" / "best.toml") == choose_variants([best], given)[0].config(given)
    assert f"--config {tmp_path / 'out' / 'best.toml'}" in first

    next((tmp_path / "out" / "runs").iterdir()).unlink()
    second = marsrank(*command, *only)
    assert "1 run to do" in second and second[second.index("Study") :] == first[first.index("Study") :]
    report = (tmp_path / "out" / "report.html").read_text()
    assert set(re.findall(r"<figcaption>(\S+): Pearson", report)) == set(values)
    assert "Time decay: sparse route, fixed-rate-0.1" in report and f"<h1>Experiment on {events.name}<" in report


@pytest.mark.parametrize("changes", [{}, {"sparse_model": "dnn"}, {"mars": {"rates": 8, "form": "summary"}}])
def test_the_same_settings_have_one_name_and_a_file_that_trains_them(tmp_path, changes):
    config = TrainConfig().changed(**changes, features={"item": {'größe "x".y': "text"}}, actions=["a😀"])
    variants = choose_variants(None, config)
    named = {(variant.name, variant.config(config).model_dump_json()) for variant in variants}
    assert len(named) == len(dict(named)) == len({settings for _, settings in named}) < len(variants)
    for variant in variants:
        (tmp_path / "best.toml").write_text("\n".join(settings_file(variant.config(config))), "utf-8")
        assert load_config(tmp_path / "best.toml") == variant.config(config)


def test_the_conclusion_and_every_table_read_not_clearly_worse_alike():
    steady, noisy = np.full(400, 0.2), np.resize([0.41, 0.01], 400)
    results = results_of({"dnn": noisy, "sasrec+mars": steady, "k8": steady - 0.001, "k1": steady / 2})
    rows = {(row[0], row[3]) for table in results.tables() for row in table.rows}
    level = "not clearly worse"
    assert rows == {("dnn", "best"), ("sasrec+mars", level), ("k8", level), ("k1", "clearly worse")}
    assert "not clearly worse: sasrec+mars, k8. With no change, `train` gives sasrec+mars." in results.conclusion()[0]
    assert "too few rows" in results_of({"dnn": steady[:9], "din": steady[:9] / 2}).conclusion()[0]


def test_a_winner_that_loses_to_a_plain_list_gets_the_warning_of_train():
    gains = {"dnn": [0.05] * 400, "din": [0.04] * 400}
    assert not results_of(gains, (0.2, 0.2)).warnings
    always, once = results_of(gains, (0.05, 0.05)), results_of(gains, (0.2, 0.05))
    assert "dnn, is clearly worse than a plain list, so promoting it needs --force" in always.warnings[0]
    assert "a plain list beats it" in always.conclusion()[0] and once.warnings[0].startswith("With 1 of 2 seeds")


def test_an_experiments_interval_widens_when_the_seeds_disagree():
    def runs(*shifts):
        by_user = np.linspace(0, 1, 100)
        gains = (Gains(totals=(by_user * (1 + shift)).tolist(), rows=[1] * 100) for shift in shifts)
        return [Run.model_construct(gains={"all": one}) for one in gains]

    steady, lucky = lead(runs(0.1, 0.1, 0.1), runs(0, 0, 0), "all"), lead(runs(0.3, 0, 0), runs(0, 0, 0), "all")
    assert steady.mean == pytest.approx(lucky.mean) == pytest.approx(0.05)
    assert steady.clearly_above and not lucky.clearly_above
