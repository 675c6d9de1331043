"""One trainer for every network."""

import copy
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from rich.progress import Progress

from marsrank.arrays import Ints
from marsrank.errors import MarsrankError
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch, Dataset, Horizon
from marsrank_train.data.split import Split
from marsrank_train.evaluation.metrics import gauc, log_loss, sigmoid
from marsrank_train.evaluation.predictions import logits_of, tensors
from marsrank_train.models.network import Network
from marsrank_train.training.batches import plan_epoch, training_batch
from marsrank_train.training.losses import loss_of
from marsrank_train.training.optimisers import Optimiser
from marsrank_train.training.team import Team

# A small log gets smaller batches and a large one larger, so that an epoch has a useful number of steps.
BATCH_SIZES = ((4_000_000, 1024), (1_000_000, 512), (30_000, 256), (8_000, 128), (0, 64))
LEAST_GAIN = 0.0002
MOST_STOPPING_BATCHES = 80
# The fallback has few weights: beside the cold examples, this many others are plenty.
FALLBACK_EXAMPLES = 50_000


@dataclass(frozen=True)
class Fit:
    checked: Network  # saw nothing after the split
    final: Network
    epochs: int


@dataclass(frozen=True)
class Trainer:
    dataset: Dataset
    split: Split
    validation: Sequence[Batch]
    config: TrainConfig
    team: Team
    progress: Progress
    cancelled: threading.Event

    def fit(self, network: Network) -> Fit:
        random = np.random.default_rng(self.config.seed)
        examples = self._suited(network, self.split.train, random)
        checked, epochs = self._until_no_gain(network.to(self.team.device), examples, random)
        if not len(self.split.newest):
            return Fit(checked.cpu(), checked, epochs)

        # The newest events say the most about tomorrow, so the weights that serve go on to learn from them too.
        examples = self._suited(network, np.concatenate([self.split.train, self.split.newest]), random)
        session = _Session(self, copy.deepcopy(checked), examples, self.dataset.horizon(), random)
        for epoch in range(min(self.config.final_epochs, epochs)):
            session.run_epoch(f"final fit {epoch + 1}")
        return Fit(checked.cpu(), session.optimiser.averaged.cpu(), epochs)

    def _until_no_gain(self, network: Network, examples: Ints, random: np.random.Generator) -> tuple[Network, int]:
        session = _Session(self, network, examples, self.dataset.horizon(self.split.at_ms), random)
        best, best_quality, best_epoch, gained_at = network, -math.inf, 0, 0
        for epoch in range(1, self.config.epochs + 1):
            session.run_epoch(f"epoch {epoch}")
            quality = self.team.leaders(self._quality(session.optimiser.averaged))
            if quality > best_quality + LEAST_GAIN:
                gained_at = epoch
            if quality > best_quality:
                best, best_quality, best_epoch = session.optimiser.averaged, quality, epoch
                if epoch < self.config.epochs:
                    best = copy.deepcopy(best)
            if epoch - gained_at >= self.config.patience:
                break
        return best, best_epoch

    def _quality(self, network: Network) -> float:
        batches = self.validation[:: math.ceil(len(self.validation) / MOST_STOPPING_BATCHES)]
        rows = logits_of(network, self.dataset, batches)
        if not np.isfinite(rows.score).all():
            raise MarsrankError(f"training {network.name} diverged; lower learning_rate")
        if network.reads_history:
            rows = rows.where(rows.history_length > 0)
        if self.dataset.labelled:
            return -(log_loss(rows.with_score(sigmoid(rows.score))) or 0.0)
        return gauc(rows) or 0.0

    def _suited(self, network: Network, examples: Ints, random: np.random.Generator) -> Ints:
        """The examples that this network learns from."""
        warm = self.dataset.examples.history_length[examples] > 0
        if network.reads_history:
            return examples[warm]
        chosen = ~warm
        chosen[random.integers(len(examples), size=FALLBACK_EXAMPLES)] = True
        return examples[chosen]


class _Session:
    """Passes over one set of examples. Every process plans the same batches, and takes its share of each."""

    def __init__(
        self, trainer: Trainer, network: Network, examples: Ints, horizon: Horizon, random: np.random.Generator
    ) -> None:
        self._trainer, self._network, self._examples, self._horizon = trainer, network, examples, horizon
        self._random, self._own_random = random, random.spawn(trainer.team.size)[trainer.team.rank]
        self._batch_size = trainer.config.batch_size or next(size for n, size in BATCH_SIZES if len(examples) >= n)
        self.optimiser = Optimiser(network, trainer.config, math.ceil(len(examples) / self._batch_size))
        self._synchronised = trainer.team.wrap(network)

    def run_epoch(self, title: str) -> None:
        trainer, network, team = self._trainer, self._network, self._trainer.team
        dataset, config = trainer.dataset, trainer.config
        # Without this, decayed weights and vanishing time weights make every product many times slower.
        torch.set_flush_denormal(True)
        bar = trainer.progress.add_task(f"{network.name}, {title}", total=len(self._examples))
        for examples in plan_epoch(dataset, self._examples, self._batch_size, config.recency, self._random):
            if trainer.cancelled.is_set():
                raise KeyboardInterrupt
            own = examples[team.rank % len(examples) :: team.size]
            batch = training_batch(dataset, own, self._horizon, config, network.reads_history, self._own_random)
            output = self._synchronised(*tensors(batch, team.device))
            torch.autograd.backward(loss_of(network, output, batch, dataset.labelled, config))
            self.optimiser.step()
            trainer.progress.advance(bar, len(examples))
        trainer.progress.remove_task(bar)
        torch.set_flush_denormal(False)
