import subprocess
import sys

import pytest
import torch

from marsrank.errors import MarsrankError
from marsrank.versions.bundle import read_bundle, read_card
from marsrank.versions.loading import load_ranker
from marsrank_train.models import encoders
from marsrank_train.models.dnn import Dnn
from marsrank_train.models.layers import Interest
from tests.redis_servers import free_port
from tests.shops import generate, publish

QUICK = {"epochs": 1, "final_epochs": 1, "sparse_model": "dnn+mars", "dense_model": "dnn"}


@pytest.fixture(scope="module")
def log():
    return generate(users=150)


def test_one_seed_gives_one_result(log, tmp_path):
    first, second, other = (publish(log, tmp_path, **QUICK, seed=seed) / "manifest.json" for seed in (0, 0, 1))
    assert first.read_text() == second.read_text() != other.read_text()


def test_a_frozen_axis_fails_the_export_and_leaves_no_version(log, tmp_path, monkeypatch):
    def frozen_mean(self, history, candidates):
        total = history.vectors.sum(dim=-2, keepdim=True)
        return Interest(total / int(history.vectors.shape[-2]), candidates, history.vectors)

    monkeypatch.setattr(Dnn, "forward", frozen_mean)
    with pytest.raises(MarsrankError, match=r"export of dnn.* failed: ONNX Runtime's scores differ"):
        publish(log, tmp_path, **QUICK)
    assert not list(tmp_path.iterdir())


def test_batches_of_one_and_a_history_of_one(tmp_path):
    folder = publish(generate(users=20), tmp_path, **QUICK, batch_size=1, model_events=1)
    assert load_ranker(folder).model.vocabulary.model_events == 1


def test_a_large_catalogue_trains_by_rows_and_its_weights_get_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "SPARSE_FROM", 1000)
    folder = publish(generate(users=300, items=9000), tmp_path, **QUICK)
    assert (folder / "sparse.weights").stat().st_size >= 9000 * 32 * 4
    assert read_bundle(folder).card.metrics[0].model.gauc > 0.55


def test_cuda_is_used_or_refused_with_the_cause(log, tmp_path):
    if torch.cuda.is_available():
        assert read_card(publish(log, tmp_path, **QUICK, device="cuda")).config["device"] == "cuda"
    else:
        with pytest.raises(MarsrankError, match="finds no CUDA device"):
            publish(log, tmp_path, **QUICK, device="cuda")


def test_two_processes_on_gloo_match_one(tmp_path):
    log = generate(users=1000)
    events, items = log.write(tmp_path)
    alone = read_card(publish(log, tmp_path / "alone", epochs=2))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    train = ["-m", "marsrank", "train", events, "--items", items, "--epochs=2", "--out", tmp_path / "team"]
    subprocess.run([*torchrun, f"--master-port={free_port()}", *train], check=True, timeout=300)
    assert [path.name for path in (tmp_path / "team").glob("v*")] == ["v1"]
    together = read_card(tmp_path / "team" / "v1")
    assert together.metrics[0].model.gauc == pytest.approx(alone.metrics[0].model.gauc, abs=0.01)
    assert together.metrics[0].model.gauc > together.metrics[0].popularity.gauc + 0.05
