"""BST (arXiv 1905.06874): self-attention over the history and the candidate, with positions.

The history does not attend to the candidate, so it is encoded once. Each candidate then reads the encoded history.
"""

import torch
from torch import Tensor

from marsrank_train.models.backbone import Backbone, position_table
from marsrank_train.models.layers import Interest, Match, Sequence, masked_mean, positions, swap
from marsrank_train.models.spec import ModelSpec
from marsrank_train.models.transformer import Block


class Bst(Backbone):
    attends, most_negatives = True, 64

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.table = position_table(spec)
        self.block = Block(spec.width)

    def forward(self, history: Sequence) -> Interest:
        events = history.vectors + positions(self.table, history)
        states, _ = self.block(events, events, history.mask)
        return Interest(masked_mean(history.vectors, history.mask), states)

    def match(self, states: Tensor, mask: Tensor, candidates: Tensor) -> Match:
        query, attention = self.block(candidates + self.table[0], states, mask)
        return Match((attention * (query @ swap(states))).sum(dim=-1), attention)

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        events = history.vectors + positions(self.table, history)
        return torch.exp(self.block.logits(candidate + self.table[0], events))[:, 0] * events.square().sum(-1).sqrt()
