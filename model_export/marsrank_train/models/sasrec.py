"""SASRec (arXiv 1808.09781): causal self-attention, in which the newest event's state stands for the user.

Unlike the paper's, it has one block, so only the newest event's query is needed and the cost is linear in the history.
Positions are a bias on the attention, and the projections of keys and values fold into the query and the feed-forward
layer.
"""

import torch
from torch import nn

from marsrank_train.models.backbone import Backbone
from marsrank_train.models.layers import Interest, Sequence, dropout, masked_softmax, swap
from marsrank_train.models.spec import USER_WIDTH, ModelSpec

HEADS = 2
DROPOUT = 0.3


class SasRec(Backbone):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.width = spec.width
        self.query, last = nn.Linear(spec.width, HEADS * spec.width), nn.Linear(2 * spec.width, spec.width)
        # One head starts out reading the whole history, and the other the last few events.
        fading = torch.linspace(0.3, 2, HEADS)[:, None] * torch.arange(spec.featuriser.model_events).log1p()
        self.of_position = nn.Parameter(-fading)
        self.shares = nn.Parameter(torch.full((1, 1 + HEADS), 1 / (1 + HEADS)))
        first = nn.Linear((1 + HEADS) * spec.width + USER_WIDTH, 2 * spec.width)
        self.feed_forward = nn.Sequential(first, nn.ReLU(), last)
        for parameter in (*self.query.parameters(), *last.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, history: Sequence) -> Interest:
        events = history.vectors
        newest = events[:, :1]
        logits = self.query(newest).reshape(-1, HEADS, self.width) @ swap(events)
        attention = masked_softmax(logits + self.of_position[:, : events.shape[1]], history.mask)
        read = torch.cat([newest, attention @ events], dim=1)
        if self.training:
            read = dropout(read, DROPOUT)
        joined = torch.cat([read.reshape(-1, 1, (1 + HEADS) * self.width), history.user], dim=-1)
        return Interest(self.shares @ read + self.feed_forward(joined), events, attention.mean(dim=1, keepdim=True))
