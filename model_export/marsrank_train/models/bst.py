"""BST (arXiv 1905.06874): self-attention over the history and the candidate, with positions.

The history does not attend to the candidate, so it is encoded once. Each candidate then reads the encoded history.
"""

import torch
from torch import Tensor

from marsrank_train.models.backbone import Backbone, position_table
from marsrank_train.models.blueprint import ModelSpec
from marsrank_train.models.layers import Interest, Sequence, positions
from marsrank_train.models.transformer import Block


class Bst(Backbone):
    per_candidate = True

    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__(blueprint)
        self.table = position_table(blueprint)
        self.block = Block(blueprint.width)

    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        events, query = history.vectors + positions(self.table, history), candidates + self.table[0]
        states, _ = self.block(events, events, history.mask)
        query, attention = self.block(query, states, history.mask)
        return Interest(attention @ states, query, states, attention)

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        events = history.vectors + positions(self.table, history)
        return torch.exp(self.block.logits(candidate + self.table[0], events))[:, 0] * events.square().sum(-1).sqrt()
