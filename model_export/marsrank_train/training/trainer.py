"""One trainer for every network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from rich.progress import Progress
from torch import Tensor, nn

from marsrank.arrays import Ints
from marsrank.errors import MarsrankError
from marsrank_train.config import TrainConfig
from marsrank_train.training.optimisers import Optimiser
from marsrank_train.training.team import Team

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Setting:
    """What all fits of one training run share."""

    config: TrainConfig
    team: Team
    progress: Progress


class Trainer(Generic[Network]):
    """Every process plans the same batches, and takes its share of each."""

    def __init__(
        self, network: Network, loss: Callable[[Network, Ints], Tensor], optimiser: Optimiser, setting: Setting
    ) -> None:
        self._network, self._optimiser, self._setting = network, optimiser, setting
        self._loss = setting.team.wrap(_Loss(network, loss))

    def until_no_gain(
        self,
        title: str,
        plan: Callable[[], Sequence[Ints]],
        quality: Callable[[Network], float],
        epochs: int,
        least_gain: float,
    ) -> int:
        """Leaves the network with the weights of its best epoch, and gives that epoch's number."""
        best: list[Tensor] = []
        best_quality, best_epoch, gained_at = -math.inf, 0, 0
        for epoch in range(1, epochs + 1):
            self._run_epoch(f"{title}, epoch {epoch}", plan())
            with self._optimiser.averaged(), torch.no_grad():
                measured = self._setting.team.leaders(quality(self._network))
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
        team, progress, batches = self._setting.team, self._setting.progress, batches[: self._setting.config.max_steps]
        bar = progress.add_task(title, total=len(batches))
        self._network.train()
        for examples in batches:
            loss = self._loss(examples[team.rank % len(examples) :: team.size])
            if not math.isfinite(loss.item()):
                raise MarsrankError(f"training diverged ({title}); lower learning_rate")
            loss.backward()
            self._optimiser.step()
            progress.advance(bar)
        self._network.eval()
        progress.remove_task(bar)


class _Loss(nn.Module, Generic[Network]):
    """DistributedDataParallel needs all of a step to be one module's `forward`."""

    def __init__(self, network: Network, loss: Callable[[Network, Ints], Tensor]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, examples: Ints) -> Tensor:
        return self.loss(self.network, examples)
