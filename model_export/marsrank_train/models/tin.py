"""TIN (arXiv 2308.08487): temporal encoding, target-aware attention and target-aware representation.

The product with the candidate factors out of the sum over events, so the network applies it once, to the result.
Unlike the paper's, the attention logits are multiplied by SHARPNESS: our vectors are far shorter than the √D that the
usual scale assumes, and the attention would stay flat.
"""

import numpy as np
import torch
from torch import Tensor

from marsrank_train.models.backbone import Backbone, position_table
from marsrank_train.models.blueprint import ModelSpec
from marsrank_train.models.layers import Interest, Sequence, event_count, masked_mean, masked_softmax, positions, swap

AGE_BUCKETS = 10
SHARPNESS = 24


class Tin(Backbone):
    edges_days: Tensor

    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__(blueprint)
        config = blueprint.config.tin
        self.encoding, self.per_candidate, self.multiplies = config.encoding, config.attention, config.representation
        self.scale = SHARPNESS * blueprint.width**-0.5
        if self.encoding != "none":
            self.table = position_table(blueprint, AGE_BUCKETS if self.encoding == "interval" else None)
        edges = blueprint.age_quantiles(np.arange(1, AGE_BUCKETS) / AGE_BUCKETS)
        self.register_buffer("edges_days", torch.tensor(edges, dtype=torch.float32))

    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        events, query = self._encode(history, candidates)
        if not self.per_candidate:
            return Interest(masked_mean(events, history.mask), query, events)
        attention = masked_softmax(query @ swap(events) * self.scale, history.mask)
        return Interest(attention @ events, query, events, attention)

    def _encode(self, history: Sequence, candidates: Tensor) -> tuple[Tensor, Tensor]:
        if self.encoding == "none":
            return history.vectors, candidates
        if self.encoding == "position":
            codes = positions(self.table, history)
        elif self.encoding == "interval":
            codes = self.table[1 + (history.ages_days > self.edges_days).long().sum(dim=-1)]
        else:
            newer = torch.arange(history.vectors.shape[-2], device=candidates.device)
            codes = self.table[(event_count(history.mask).long().squeeze(-1) - newer).clamp(min=0)]
        return history.vectors + codes, candidates + self.table[0]

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        events, query = self._encode(history, candidate)
        logits = (events * query).sum(dim=-1) * self.scale * self.per_candidate
        return torch.exp(logits) * (events * query if self.multiplies else events).square().sum(-1).sqrt()
