"""Examples per CPU second, on one thread. An example is a positive with its negatives; all get the same ones."""

import contextlib
import io
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch_rechub.trainers import CTRTrainer

from loadtest.bench.measuring import print_table
from loadtest.bench.rechub import build_din, labelled_rows, read_split
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch
from marsrank_train.models.backbones import BACKBONES
from marsrank_train.models.network import FALLBACK
from marsrank_train.training.batches import plan_epoch, training_batch
from marsrank_train.training.team import Team
from marsrank_train.training.workshop import TrainingRun

EXAMPLES = 30_000
PEER_BATCHES = 30


def main(folder: Path, split: str) -> None:
    torch.set_num_threads(1)
    config, random = TrainConfig(epochs=1, final_epochs=0, batch_size=256), np.random.default_rng(0)
    dataset = read_split(Path(split), config)
    workshop, horizon = TrainingRun(dataset, config, Team(torch.device("cpu"))), dataset.horizon()
    warm = workshop.split.train[dataset.examples.history_length[workshop.split.train] > 0]
    examples = random.choice(warm, EXAMPLES, replace=False)
    workshop.split, workshop.validation = replace(workshop.split, train=examples), workshop.validation[-1:]

    def peer(batches: list[Batch]) -> float:
        """Its rows are made beforehand, while our time includes drawing negatives and featurising."""
        rows, trainer = list(labelled_rows(iter(batches))), CTRTrainer(build_din(dataset), model_path=str(folder))
        with contextlib.redirect_stderr(io.StringIO()):
            trainer.train_one_epoch(rows[:2])
            start = time.process_time()
            trainer.train_one_epoch(rows)
        return sum(len(batch.examples) for batch in batches) / (time.process_time() - start)

    def ours(name: str) -> float:
        start = time.process_time()
        list(workshop.fit([(name, config)]))
        return EXAMPLES / (time.process_time() - start)

    shuffled = examples[: 256 * PEER_BATCHES].reshape(PEER_BATCHES, -1)
    usual = peer([training_batch(dataset, part, horizon, config, True, random) for part in shuffled])
    by_length = peer(
        [
            training_batch(dataset, part, horizon, config, True, random)
            for part in plan_epoch(dataset, examples[: 256 * 32], 256, 0, random)
        ]
    )
    names = dict.fromkeys(
        ["din", *(f"{name}+mars" for name in BACKBONES), config.sparse_model, config.dense_model, FALLBACK]
    )
    rates = {"torch-rechub DIN": usual, "the same on our batches, sorted by length": by_length} | {
        name: ours(name) for name in names
    }
    rates["both default models"] = 1 / sum(1 / rates[name] for name in {config.sparse_model, config.dense_model})
    print_table(
        ["", "examples per CPU second", "÷ torch-rechub"],
        [[name, rate, f"{rate / usual:.1f}×"] for name, rate in rates.items()],
    )
