"""One single-head, pre-norm transformer block, for BST."""

import torch
from torch import Tensor, nn

from marsrank_train.models.layers import masked_softmax, swap


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = width**-0.5
        self.norm = nn.LayerNorm(width)
        # With one head, the key's projection folds into the query's.
        self.query, self.value = nn.Linear(width, width), nn.Linear(width, width)
        last = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), last)
        # Both branches start at zero, so the block starts by passing item vectors through.
        for parameter in (*self.value.parameters(), *last.parameters()):
            nn.init.zeros_(parameter)

    def logits(self, readers: Tensor, events: Tensor) -> Tensor:
        logits: Tensor = self.query(self.norm(readers)) @ swap(self.norm(events)) * self.scale
        return logits

    def forward(self, readers: Tensor, events: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each reader attends to the events. Returns the readers' new states, and the attention."""
        attention = masked_softmax(self.logits(readers, events), mask)
        states = readers + attention @ self.value(events)
        return torch.add(states, self.feed_forward(states), alpha=self.scale), attention
