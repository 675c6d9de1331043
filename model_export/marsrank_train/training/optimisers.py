"""Updates a network's weights, and keeps their running average."""

import copy

import torch
from torch import nn

from marsrank_train.config import TrainConfig
from marsrank_train.models.network import Network
from marsrank_train.training.row_adam import RowAdam

AVERAGE_EVERY = 8
# Beyond this many steps, an average would trail too far behind the weights.
LONGEST_AVERAGE_STEPS = 2000


class Optimiser:
    """`averaged` is the network that is measured and exported: it is steadier than any one step's weights."""

    def __init__(self, network: Network, config: TrainConfig, steps_an_epoch: int) -> None:
        tables = [module for name, module in network.named_modules() if name == "items.ids"]
        sparse = [table.weight for table in tables if isinstance(table, nn.Embedding) and table.sparse]
        decayed = [weight for table in tables for weight in table.parameters() if not sparse]
        special = {id(weight) for weight in sparse + decayed}
        rest = [weight for weight in network.parameters() if id(weight) not in special]
        # Given per epoch, so that an item's vector meets the same pull between two of its events in a log of any size.
        decay = min(config.embedding_decay / steps_an_epoch, 0.02)
        groups = [
            {"params": rest, "weight_decay": 0.0},
            {"params": decayed, "weight_decay": decay / config.learning_rate},
        ]
        self._optimisers: list[torch.optim.Optimizer | RowAdam] = [
            torch.optim.AdamW(groups, config.learning_rate, fused=True)
        ]
        self._optimisers += [RowAdam(table, config.learning_rate, decay, steps_an_epoch) for table in sparse]

        # A table too large to update whole is too large to average, and is shared with the copy.
        self.averaged = copy.deepcopy(network, {id(weight): weight for weight in sparse})
        pairs = zip(self.averaged.parameters(), network.parameters(), strict=True)
        self._pairs = [(average, weight) for average, weight in pairs if average is not weight]
        self._span = min(steps_an_epoch, LONGEST_AVERAGE_STEPS)
        self._steps = 0

    def step(self) -> None:
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        self._steps += 1
        if self._steps % AVERAGE_EVERY == 0 or self._span < AVERAGE_EVERY:
            # Early on the average is shorter, so that it forgets the random start.
            share = min(1.0, AVERAGE_EVERY / min(self._span, self._steps / 4 + 6))
            with torch.no_grad():
                for average, weight in self._pairs:
                    average.lerp_(weight, share)
