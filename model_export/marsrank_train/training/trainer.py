"""One trainer for every network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from marsrank.arrays import Ints
from marsrank.errors import MarsrankError
from marsrank_train.config import TrainConfig
from marsrank_train.models.layers import step_generator
from marsrank_train.training.optimisers import Optimiser
from marsrank_train.training.pairs import Pairs
from marsrank_train.training.progress import Progress, Work
from marsrank_train.training.team import Team

# The loss of some examples. It draws from the generator that it is given, or through `layers.kept`.
Loss = Callable[[Ints, np.random.Generator], Tensor]


@dataclass(frozen=True)
class Setting:
    """What all fits of one training run share."""

    config: TrainConfig
    team: Team
    pairs: Pairs
    progress: Progress


class Trainer:
    """Every process plans the same batches, and takes its share of each.

    Steps go in pairs: both gradients are taken at the same weights, on two cores, and then applied in turn. Halving
    each batch would gain less, since half a batch costs two thirds of a whole one.
    """

    def __init__(self, network: nn.Module, loss: Loss, optimiser: Optimiser, setting: Setting, work: Work) -> None:
        self._network, self._loss, self._optimiser, self._setting, self._work = network, loss, optimiser, setting, work
        self._randoms = np.random.default_rng([int(torch.randint(2**62, ())), setting.team.rank]).spawn(2)
        device = setting.team.device
        self._generators = [torch.Generator(device).manual_seed(int(one.integers(2**62))) for one in self._randoms]

    def until_no_gain(
        self,
        title: str,
        plan: Callable[[], Sequence[Ints]],
        quality: Callable[[], float],
        epochs: int,
        least_gain: float,
    ) -> int:
        """Leaves the network with the weights of its best epoch, and gives that epoch's number."""
        best: list[Tensor] = []
        best_quality, best_epoch, gained_at = -math.inf, 0, 0
        for epoch in range(1, epochs + 1):
            self._run_epoch(f"{title}, epoch {epoch}", plan())
            with self._optimiser.averaged(), torch.no_grad():
                measured = self._setting.team.leaders(quality())
                if measured > best_quality + least_gain:
                    gained_at = epoch
                if measured > best_quality or not best:
                    best, best_quality, best_epoch = self._optimiser.weights(), measured, epoch
            if epoch - gained_at >= self._setting.config.patience:
                break
        self._optimiser.restore(best)
        return best_epoch

    def go_through(self, title: str, batches: Sequence[Ints]) -> None:
        self._run_epoch(title, batches)
        self._optimiser.take_average()

    def _run_epoch(self, title: str, batches: Sequence[Ints]) -> None:
        setting, batches = self._setting, batches[: self._setting.config.max_steps]
        self._network.train()
        for start in range(0, len(batches), 2):
            pair = batches[start : start + 2]
            steps = [partial(self._gradients, title, side, examples) for side, examples in enumerate(pair)]
            for gradients in setting.pairs.run(*steps) if len(steps) == 2 else [steps[0]()]:
                self._optimiser.step(setting.team.averaged(gradients))
            setting.progress.advance(title, self._work, sum(map(len, pair)))
        self._network.eval()

    def _gradients(self, title: str, side: int, examples: Ints) -> Sequence[Tensor | None]:
        team = self._setting.team
        before = step_generator.set(self._generators[side])
        try:
            loss = self._loss(examples[team.rank % len(examples) :: team.size], self._randoms[side])
        finally:
            step_generator.reset(before)
        if not math.isfinite(loss.item()):
            raise MarsrankError(f"training diverged ({title}); lower learning_rate")
        gradients = torch.autograd.grad(loss, self._optimiser.parameters, allow_unused=True)
        # The fused optimiser reads a gradient's memory in its weight's order.
        return [one if one is None or one.is_sparse else one.contiguous() for one in gradients]
