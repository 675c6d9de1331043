"""An optimiser for an embedding table too large to update whole."""

import math

import torch
from torch import Tensor

BETA = 0.999
DECAY_EVERY = 64


class RowAdam:
    """Moves a row about as far as AdamW would have, with two numbers of state a row and no momentum.

    torch's SparseAdam stops a row's clock between its updates, so rare items would hardly learn, and has no decay.
    """

    def __init__(self, table: Tensor, learning_rate: float, decay_a_step: float, steps_an_epoch: int) -> None:
        self._table, self._learning_rate, self._decay_a_step = table, learning_rate, decay_a_step
        self._square, self._touched_at = torch.zeros(len(table)), torch.zeros(len(table), dtype=torch.int32)
        self._steps, self._steps_an_epoch = 0, steps_an_epoch

    @torch.no_grad()
    def step(self) -> None:
        assert self._table.grad is not None
        # Steps shrink towards the end of each epoch, which steadies the table as an average of it would.
        pace = 1 - self._steps % self._steps_an_epoch / self._steps_an_epoch
        self._steps += 1
        rows, place = torch.unique(self._table.grad._indices()[0], return_inverse=True)
        gradient = torch.zeros(len(rows), self._table.shape[1]).index_add_(0, place, self._table.grad._values())
        square = self._square[rows] * BETA ** (self._steps - self._touched_at[rows])
        square += (1 - BETA) * gradient.square().mean(dim=1)
        self._square[rows], self._touched_at[rows] = square, self._steps
        size = pace * self._learning_rate * math.sqrt(1 - BETA**self._steps) / (square.sqrt() + 1e-8)
        self._table.index_add_(0, rows, gradient * -size[:, None])
        if self._steps % DECAY_EVERY == 0:
            self._table *= (1 - pace * self._decay_a_step) ** DECAY_EVERY

    def zero_grad(self) -> None:
        self._table.grad = None
