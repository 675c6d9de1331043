"""TIN (arXiv 2308.08487): temporal encoding, target-aware attention and target-aware representation.

The product with the candidate factors out of the sum over events, so one matrix product serves both.
Unlike the paper's, the attention logits are multiplied by SHARPNESS and not divided by √D: our item vectors have length
1, and the attention would stay flat.
"""

import numpy as np
import torch
from torch import Tensor, nn

from marsrank_train.models.backbone import Backbone, position_table
from marsrank_train.models.layers import (
    Interest,
    Match,
    Sequence,
    event_count,
    masked_mean,
    masked_softmax,
    positions,
    swap,
)
from marsrank_train.models.spec import HIDDEN_WIDTH, ModelSpec

AGE_BUCKETS = 10
SHARPNESS = 3.0


class Tin(Backbone):
    attends, most_negatives = True, 128
    edges_days: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        config = spec.config.tin
        self.encoding, self.scale = config.encoding, SHARPNESS * config.attention
        self.without_product = None
        if not config.representation:
            layers = nn.Linear(2 * spec.width, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, 1)
            self.without_product = nn.Sequential(*layers)
        if self.encoding != "none":
            self.table = position_table(spec, AGE_BUCKETS if self.encoding == "interval" else None)
        edges = spec.age_quantiles(np.arange(1, AGE_BUCKETS) / AGE_BUCKETS)
        self.register_buffer("edges_days", torch.tensor(edges, dtype=torch.float32))

    def forward(self, history: Sequence) -> Interest:
        return Interest(masked_mean(history.vectors, history.mask), self._events(history))

    def match(self, states: Tensor, mask: Tensor, candidates: Tensor) -> Match:
        query = self._query(candidates)
        products = query @ swap(states)
        attention = masked_softmax(products * self.scale, mask)
        if self.without_product is None:
            return Match((attention * products).sum(dim=-1), attention)
        return Match(self.without_product(torch.cat([attention @ states, query], dim=-1)).squeeze(-1), attention)

    def _query(self, candidates: Tensor) -> Tensor:
        return candidates if self.encoding == "none" else candidates + self.table[0]

    def _events(self, history: Sequence) -> Tensor:
        if self.encoding == "none":
            return history.vectors
        if self.encoding == "position":
            codes = positions(self.table, history)
        elif self.encoding == "interval":
            codes = self.table[1 + (history.ages_days > self.edges_days).long().sum(dim=-1)]
        else:
            newer = torch.arange(history.vectors.shape[-2], device=history.mask.device)
            codes = self.table[(event_count(history.mask).long().squeeze(-1) - newer).clamp(min=0)]
        return history.vectors + codes

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        events, query = self._events(history), self._query(candidate)
        logits = (events * query).sum(dim=-1) * self.scale
        return torch.exp(logits) * (events * query if self.without_product is None else events).square().sum(-1).sqrt()
