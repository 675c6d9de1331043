"""GAUC of torch-rechub's DIN and of a live trending list, on the validation examples and the frozen requests."""

import bisect
import contextlib
import copy
import io
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch_rechub.models.ranking import DIN
from torch_rechub.trainers import CTRTrainer

from loadtest.bench.measuring import print_table
from loadtest.bench.rechub import as_rows, batch_rows, build_din, labelled_rows, read_split
from loadtest.bench.splits import events_of, replay
from marsrank.ranker.routes import TIERS
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.evaluation.metrics import Scored, gauc
from marsrank_train.evaluation.predictions import scored_rows
from marsrank_train.evaluation.summary import tier_of
from marsrank_train.training.batches import training_batch
from marsrank_train.training.team import Team
from marsrank_train.training.workshop import TrainingRun

# Its DIN has no mask and normalises by batch, so it is given shuffled batches of one fixed length, as in its examples.
SETTINGS = TrainConfig(model_events=20, negatives=4, final_epochs=0)
BATCH = 256
TRENDING_RATE_PER_S = math.log(2) / (14 * 86400)


def train(dataset: Dataset, folder: Path) -> tuple[DIN, Scored]:
    """Its own trainer and defaults, with our id dropout. Like marsrank, it ends with a fit on the newest events."""
    torch.manual_seed(0)
    workshop, random = (
        TrainingRun(dataset, SETTINGS.changed(final_epochs=1), Team(torch.device("cpu"))),
        np.random.default_rng(0),
    )
    trainer, split = CTRTrainer(build_din(dataset), model_path=str(folder)), workshop.split

    def epoch(examples: np.ndarray, until_ms: int) -> None:
        examples, horizon = (
            random.permutation(examples[dataset.examples.history_length[examples] > 0]),
            dataset.horizon(until_ms),
        )
        parts = np.array_split(examples, len(examples) // BATCH)
        with contextlib.redirect_stderr(io.StringIO()):
            trainer.train_one_epoch(
                labelled_rows(training_batch(dataset, part, horizon, SETTINGS, True, random) for part in parts)
            )

    @torch.no_grad()
    def validate() -> Scored:
        scores = [
            trainer.model.eval()(padded(batch_rows(batch))).numpy().reshape(batch.real.shape)
            for batch in workshop.validation
        ]
        return scored_rows(dataset, workshop.validation, scores)

    best = -1.0, None, None
    for _ in range(SETTINGS.epochs):
        epoch(split.train, split.at_ms)
        rows = validate()
        quality = gauc(rows.where(rows.history_length > 0))
        print(f"validation GAUC {quality:.4f}", flush=True)
        if quality < best[0]:
            break
        best = quality, copy.deepcopy(trainer.model.state_dict()), rows
    trainer.model.load_state_dict(best[1])
    epoch(np.concatenate([split.train, split.validation]), 2**60)
    return trainer.model.eval(), best[2]


def padded(rows: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {
        name: torch.nn.functional.pad(values, (0, SETTINGS.model_events - values.shape[1]))
        if values.dim() == 2
        else values
        for name, values in rows.items()
    }


@torch.no_grad()
def on_requests(model: DIN, dataset: Dataset, split: Path) -> tuple[Scored, Scored]:
    row_of = {item: row for row, item in enumerate(dataset.timeline.item_ids)}
    index, histories, counts = dataset.horizon().item_index, defaultdict(list), defaultdict(float)
    origin = dataset.trend.times_ms[-1] / 1000

    def take(events: list[dict]) -> None:
        for event in events:
            bisect.insort(histories[event["user_id"]], (event["timestamp"], event["item_id"]))
            counts[event["item_id"]] += math.exp(TRENDING_RATE_PER_S * (event["timestamp"] - origin))

    take(events_of(split / "train.csv.gz"))
    of_din, of_trend, lengths = [], [], []
    for due, request in replay(split):
        take(due)
        past = [item for at, item in histories[request["user_id"]] if at < request["at"]][::-1][: SETTINGS.model_events]
        rows = np.array([[row_of[item] for item in past + request["items"]]])
        inputs = as_rows(index[rows], dataset.items.tokens[rows, 0], np.ones((1, len(past)), bool))
        of_din.append(model(padded(inputs)).numpy())
        of_trend.append([counts[item] for item in request["items"]])
        lengths.append(request["history_length"])
    group, place = np.indices(np.shape(of_din))
    scored = Scored(group.ravel(), np.array(lengths)[group].ravel(), place.ravel() == 0, np.ravel(of_din))
    return scored, scored.with_score(np.ravel(of_trend))


def main(folder: Path, split: str) -> None:
    torch.set_num_threads(1)
    dataset = read_split(Path(split), SETTINGS)
    model, validation = train(dataset, folder)
    din, trending = on_requests(model, dataset, Path(split))
    table = []
    for name, rows in (("DIN, validation", validation), ("DIN, requests", din), ("trending list, requests", trending)):
        tier = tier_of(rows.history_length)
        values = [gauc(rows.where(chosen)) for chosen in (tier > 0, *(tier == number for number in range(len(TIERS))))]
        table.append([name, *("-" if value is None else f"{value:.4f}" for value in values)])
    print_table(["GAUC", "warm", *TIERS], table)
