"""MARS: multi-rate time decay in front of any backbone.

An adaptation of the idea in Yu and Zhou, 2026 (arXiv 2606.03718) to click models, not a reproduction of the paper.
It departs from the usual write-up of that adaptation:
- The diversity term rewards the Jensen-Shannon divergence between decay profiles. The usual one rewards collapse.
- Ages are in days, like the rates. Times are subtracted as integers, in the featuriser.
- Padding is masked.
- The rates start from the log's own ages, which also set their floor. They stay ordered, the fastest first.
- Events are weighted against the newest one, so that a long silence does not blank the history. The idle time is an
  input of its own. Links are weighted by the plain sum.
- t_now in training is the labelled event's own time, unless `t_now = "last_event"`.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from marsrank_train.models.layers import Sequence, masked_softmax, swap
from marsrank_train.models.spec import HIDDEN_WIDTH, ModelSpec

GRID_POINTS = 16
LEAST_START_RATIO = 2.0
# A history whose newest event weighs less than this fades as a whole.
FADED_WEIGHT = 0.02


class Decay(NamedTuple):
    rates: Tensor  # λ, per day: [B, 1, K]
    mixing: Tensor  # α: [B, 1, K]
    exponents: Tensor  # -λ · age: [B, L, K]
    weights: Tensor  # [B, L, 1]

    def relative_weights(self) -> Tensor:
        return self.weights / (self.weights[:, :1] + FADED_WEIGHT)

    def summary(self, states: Tensor, mask: Tensor) -> Tensor:
        """K recency summaries of the states, fused by α, which sees the idle time that the softmax cancels."""
        return (self.mixing @ masked_softmax(swap(self.exponents), mask)) @ states


class Mars(nn.Module):
    steps: Tensor
    floor: Tensor
    grid_days: Tensor

    def __init__(self, spec: ModelSpec, user_width: int) -> None:
        super().__init__()
        config = spec.config.mars
        self.count = 1 if config.fixed_rate_per_day else config.rates
        self.hidden = nn.Linear(user_width, HIDDEN_WIDTH)
        self.to_rates, self.to_mixing = nn.Linear(HIDDEN_WIDTH, self.count), nn.Linear(HIDDEN_WIDTH, self.count)
        for parameter in (*self.to_rates.parameters(), *self.to_mixing.parameters()):
            nn.init.zeros_(parameter)

        youngest, oldest = spec.age_quantiles(np.array([0.02, 0.99]))
        floor = config.fixed_rate_per_day or math.log(2) / (10 * float(oldest))
        half_lives = spec.age_quantiles(((np.arange(self.count) + 0.5) / self.count) ** 1.5)
        for k in reversed(range(self.count - 1)):
            half_lives[k] = min(half_lives[k], half_lives[k + 1] / LEAST_START_RATIO)
        # Rate k is the floor plus positive steps k to K, which keeps the order. A fixed rate has no steps.
        gaps = -np.diff(math.log(2) / half_lives, append=floor) * (config.fixed_rate_per_day is None)
        steps = np.tril(np.ones((self.count, self.count))) * gaps[:, None] / math.log(2)
        self.register_buffer("steps", torch.tensor(steps.T.copy(), dtype=torch.float32))
        self.register_buffer("floor", torch.full((self.count,), floor))
        grid = np.geomspace(min(youngest, half_lives[0] / 2), 2 * oldest, GRID_POINTS)
        self.register_buffer("grid_days", torch.tensor(grid, dtype=torch.float32)[None])

    def forward(self, user: Tensor, history: Sequence) -> Decay:
        hidden = torch.relu(self.hidden(user))
        rates = functional.linear(functional.softplus(self.to_rates(hidden)), self.steps, self.floor)
        mixing, exponents = torch.softmax(self.to_mixing(hidden), dim=-1), history.ages_days @ -rates
        return Decay(rates, mixing, exponents, torch.exp(exponents) @ swap(mixing))

    def distance_from_start(self, decay: Decay) -> Tensor:
        """How far λ and α are from their start. Early in training no rate helps yet, and without a slight pull back
        they can run to where their gradients vanish, leaving one flat curve for everybody."""
        start = functional.linear(torch.full_like(self.floor, math.log(2)), self.steps, self.floor)
        return (decay.rates / start).log().square().mean() - (decay.mixing + 1e-9).log().mean()

    def diversity(self, rates: Tensor) -> Tensor:
        """The mean Jensen-Shannon divergence between pairs of decay profiles, each a distribution on the age grid."""
        if self.count == 1:
            return rates.new_zeros(())
        log_profiles = torch.log_softmax(-swap(rates) * self.grid_days, dim=-1).clamp(min=-30)  # [B, K, grid]
        first, second = torch.triu_indices(self.count, self.count, offset=1, device=rates.device)
        middle = (log_profiles.exp()[..., first, :] + log_profiles.exp()[..., second, :]) / 2
        entropy = -(log_profiles.exp() * log_profiles).sum(dim=-1)
        return -(middle * middle.log()).sum(dim=-1).mean() - entropy.mean()
