"""SASRec (arXiv 1808.09781): two causal self-attention blocks; the newest event's state stands for the user.

Only that state is needed from the second block, so only it is computed.
"""

import torch
from torch import Tensor

from marsrank_train.models.backbone import Backbone, position_table
from marsrank_train.models.blueprint import ModelSpec
from marsrank_train.models.layers import Interest, Sequence, positions
from marsrank_train.models.transformer import Block


class SasRec(Backbone):
    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__(blueprint)
        self.table = position_table(blueprint)
        self.first, self.second = Block(blueprint.width), Block(blueprint.width)

    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        events = history.vectors + positions(self.table, history)
        back = torch.arange(events.shape[-2], device=events.device)
        not_newer = back[None, :] >= back[:, None]
        states, _ = self.first(events, events, not_newer.float() * history.mask)
        newest, attention = self.second(states[..., :1, :], states, history.mask)
        return Interest(newest, candidates, states, attention)

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        return ((history.vectors + positions(self.table, history)) * candidate).square().sum(-1).sqrt()
