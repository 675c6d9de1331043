import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import torch

from marsrank.errors import MarsrankError
from marsrank.logs.options import ReadOptions
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank_train import pipeline
from marsrank_train.config import TrainConfig
from marsrank_train.generated.shop import GeneratedLog
from marsrank_train.models import encoders
from marsrank_train.models.dnn import Dnn
from marsrank_train.models.layers import Interest
from marsrank_train.pipeline import train
from marsrank_train.training import pairs
from marsrank_train.training.row_adam import RowAdam
from tests.redis_servers import free_port
from tests.shops import END, generate, publish
from tests.training.fitting import fit, live_ranker, scores

QUICK = {"epochs": 1, "final_epochs": 1, "sparse_model": "dnn+mars", "dense_model": "dnn"}


@pytest.fixture(scope="module")
def log():
    return generate(users=150)


def test_an_export_shows_no_warning_when_measuring_resets_the_filters(log, tmp_path, monkeypatch):
    measure, export = pipeline.measure, torch.onnx.export
    measuring, exporting, measured = (threading.Event() for _ in range(3))

    def measure_as_if_compiling(*arguments):
        with warnings.catch_warnings():  # as numba does
            measuring.set()
            exporting.wait(2)
        measured.set()
        return measure(*arguments)

    def export_meanwhile(*arguments, **options):
        if measuring.is_set():
            exporting.set()
            measured.wait(2)
        export(*arguments, **options)

    monkeypatch.setattr(pipeline, "measure", measure_as_if_compiling)
    monkeypatch.setattr(torch.onnx, "export", export_meanwhile)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        publish(log, tmp_path, **QUICK)
    assert exporting.is_set() and not shown


def test_one_seed_gives_one_result(log, tmp_path):
    first, second, other = (publish(log, tmp_path, **QUICK, seed=seed) / "manifest.json" for seed in (0, 0, 1))
    assert first.read_text() == second.read_text() != other.read_text()


@pytest.mark.parametrize("sparse_from", [1, encoders.SPARSE_FROM])
def test_the_number_of_cores_changes_no_result(sparse_from, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "SPARSE_FROM", sparse_from)
    log, manifests = generate(users=300), []
    for cores in (1, 2):
        monkeypatch.setattr(pairs, "cores", lambda cores=cores: cores)
        version = publish(log, tmp_path, epochs=2, final_epochs=1, features={"item": {"title": "text"}})
        manifests.append((version / "manifest.json").read_text())
    assert manifests[0] == manifests[1]


def test_a_frozen_axis_fails_the_export_and_leaves_no_version(log, tmp_path, monkeypatch):
    def frozen(self, history):
        oldest = int(history.vectors.shape[-2]) - 1
        return Interest(history.vectors[:, : oldest + 1].sum(dim=-2, keepdim=True), history.vectors)

    monkeypatch.setattr(Dnn, "forward", frozen)
    with pytest.raises(MarsrankError, match=r"export of sparse.* failed: ONNX Runtime's interest differ"):
        publish(log, tmp_path, **QUICK)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_batches_of_one_and_a_history_of_one(tmp_path):
    folder = publish(generate(users=20), tmp_path, **QUICK, batch_size=1, model_events=1, stored_events=1)
    assert load_ranker(folder).model.vocabulary.model_events == 1


@pytest.mark.parametrize("seed", range(8))
def test_any_tiny_log_is_refused_with_the_cause_or_trains(seed, tmp_path):
    random = np.random.default_rng(seed)
    size, items = ((6, 2), (12, 30), (40, 1), (40, 400))[seed % 4]
    events = [
        {"user_id": f"u{n % 2}", "item_id": f"i{random.integers(items)}", "timestamp": END + n // 2 * (1 + seed)}
        | ({"label": int(n < 2 or random.random() < 0.5)} if seed >= 4 else {})
        for n in range(size)
    ]
    path, _ = GeneratedLog(events, [{"item_id": "i0"}]).write(tmp_path)
    version = train(path, None, tmp_path / "models", TrainConfig(epochs=1), ReadOptions())
    ranker = load_ranker(tmp_path / "models" / version)
    for past in ([], ["i0"], ["i0", "i1"] * 20):
        assert all(0 < score < 1 for score in scores(ranker, ["i0", "i1"], past))


@pytest.mark.fault
def test_no_graph_grows_with_the_catalogue(tmp_path, record_property):
    """A catalogue whose embeddings pass the 2 GB that an ONNX file can hold"""
    sizes = []
    for items in (100, 5000):
        (folder := tmp_path / str(items)).mkdir()
        log = generate(users=60, items=items)
        # Both logs have repeats, so that both versions read the same signals.
        again = [row | {"timestamp": row["timestamp"] - 1} for row in log.events[::10]]
        fit(GeneratedLog(again + log.events, log.items), folder=folder, epochs=1)
        sizes.append(sum(path.stat().st_size for path in folder.glob("*.onnx")))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    record_property("outcome", "no graph holds them: 50 times the items give graphs of the same size")


def test_a_large_catalogue_trains_by_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "SPARSE_FROM", 10)
    plain = generate(users=600, items=60, appeal=0, taste=0)
    # With no categories to read, only the embeddings can learn which items go together.
    run = fit(GeneratedLog(plain.events, [{"item_id": "i0"}]), "dnn", epochs=4)
    assert run.model.items.ids.sparse
    number = np.array([int(item[1:]) for item in run.dataset.timeline.item_ids])
    with torch.no_grad():
        [vectors] = run.model.vectors(run.dataset, np.arange(1, len(number) + 1))
    cosines, alike = (vectors @ vectors.T).numpy(), (number[:, None] - number) % 12 == 0
    assert cosines[alike & ~np.eye(len(number), dtype=bool)].mean() > cosines[~alike].mean() + 0.15


def test_row_adam_brings_rare_and_common_rows_to_their_targets_and_leaves_the_others():
    torch.manual_seed(0)
    table, targets = torch.nn.Embedding(40, 4, sparse=True, _weight=torch.zeros(40, 4)), torch.randn(40, 4)
    optimiser = RowAdam(table.weight, 0.05, 0.0, 600)
    for step in range(600):
        rows = torch.tensor([0, 0, 1 + step % 20])
        (table(rows) - targets[rows]).square().sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    assert (table.weight[:21] - targets[:21]).abs().mean() < 0.1 * targets[:21].abs().mean()
    assert not table.weight[21:].any()


def test_cuda_is_used_or_refused_with_the_cause(log, tmp_path):
    if torch.cuda.is_available():
        assert np.isfinite(scores(live_ranker(log, tmp_path, device="cuda", epochs=1), ["i1"], ["i2"])).all()
    else:
        with pytest.raises(MarsrankError, match="finds no CUDA device"):
            publish(log, tmp_path, **QUICK, device="cuda")


def torchrun(*command):
    words = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*words, f"--master-port={free_port()}", *command], check=True, timeout=300)


AVERAGING = """
import torch
from marsrank_train.training.team import join_team

with join_team("cpu") as team:
    own = torch.eye(2)[team.rank]
    dense, unused, sparse = team.averaged([own, None, own.to_sparse()])
    assert dense.tolist() == sparse.to_dense().tolist() == [0.5, 0.5] and unused is None
"""


def test_processes_average_the_gradients_of_large_tables_too(tmp_path):
    (script := tmp_path / "averaging.py").write_text(AVERAGING)
    torchrun(script)


def test_two_processes_on_gloo_match_one(tmp_path):
    log = generate(users=1000)
    events, items = log.write(tmp_path)
    alone = read_card(publish(log, tmp_path / "alone", epochs=2))
    torchrun("-m", "marsrank", "train", events, "--items", items, "--epochs=2", "--out", tmp_path / "team")
    assert [path.name for path in (tmp_path / "team").glob("v*")] == ["v1"]
    together, single = (card.quality.top[0] for card in (read_card(tmp_path / "team" / "v1"), alone))
    assert together.model.ndcg == pytest.approx(single.model.ndcg, rel=0.08)
    assert together.lead.mean > 0
