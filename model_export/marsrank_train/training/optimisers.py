"""Updates a network's weights, and keeps their running average."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from marsrank_train.training.row_adam import RowAdam

AVERAGE_EVERY = 4
# Beyond this many steps, an average would trail too far behind the weights.
LONGEST_AVERAGE_STEPS = 1000
# An id's embedding is touched by few steps, so each must move it further.
EMBEDDING_PACE = 3.0
WEIGHT_DECAY = 0.01


class Optimiser:
    """The average is what is measured and kept: it is steadier than any one step's weights."""

    def __init__(
        self, network: nn.Module, learning_rate: float, steps: int, ids: nn.Embedding | None = None, decay: float = 0.0
    ) -> None:
        """`steps` are those of an epoch. The embeddings `ids` shrink by the share `decay` in each step."""
        self.parameters = [one for one in network.parameters() if one.requires_grad]
        rest = [one for one in self.parameters if ids is None or one is not ids.weight]
        groups: list[dict[str, object]] = [{"params": rest, "weight_decay": WEIGHT_DECAY}]
        self._optimisers: list[torch.optim.Optimizer | RowAdam] = []
        self._weights: list[Tensor] = list(rest)
        id_rate = learning_rate * EMBEDDING_PACE
        if ids is not None and ids.sparse:  # this table is too large to update or to average at every step
            self._optimisers.append(RowAdam(ids.weight, id_rate, decay, steps))
        elif ids is not None:
            groups.append({"params": [ids.weight], "lr": id_rate, "weight_decay": decay / id_rate})
            self._weights.append(ids.weight)
        self._optimisers.append(torch.optim.AdamW(groups, learning_rate, fused=True))
        self._averages = self.weights()
        self._span, self._steps = min(steps / 2, LONGEST_AVERAGE_STEPS), 0

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """`gradients` are in the order of `parameters`."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        self._steps += 1
        every = AVERAGE_EVERY if self._span > 2 * AVERAGE_EVERY else 1
        if self._steps % every == 0:
            # Early on the average is shorter, so that it forgets the start.
            share = min(1.0, every / min(self._span, self._steps / 4 + 1))
            for average, weight in zip(self._averages, self._weights, strict=True):
                average.lerp_(weight, share)

    def weights(self) -> list[Tensor]:
        return [weight.detach().clone() for weight in self._weights]

    @torch.no_grad()
    def restore(self, weights: list[Tensor]) -> None:
        for own, weight in zip(self._weights, weights, strict=True):
            own.copy_(weight)

    def take_average(self) -> None:
        self.restore(self._averages)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The network has the averaged weights for the length of the block."""
        latest = self.weights()
        self.take_average()
        yield
        self.restore(latest)
