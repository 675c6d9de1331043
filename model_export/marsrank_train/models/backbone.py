"""The base of all backbones."""

import torch
from torch import Tensor, nn

from marsrank_train.models.layers import Interest, Match, Sequence, masked_mean
from marsrank_train.models.spec import ModelSpec


class Backbone(nn.Module):
    """`forward` runs once for a history. A backbone that attends to each candidate also has a `match`."""

    attends = False
    most_negatives = 1 << 16  # attending costs events times candidates, so such a backbone trains on fewer

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()

    def forward(self, history: Sequence) -> Interest:
        return Interest(masked_mean(history.vectors, history.mask), history.vectors)

    def match(self, states: Tensor, mask: Tensor, candidates: Tensor) -> Match:
        raise NotImplementedError

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        """exp(z) · ‖r‖ for each event and one candidate: [B, L]. z is its attention logit and r its representation."""
        return (history.vectors * candidate).square().sum(-1).sqrt()


def position_table(spec: ModelSpec, rows: int | None = None) -> nn.Parameter:
    return nn.Parameter(torch.randn(1 + (rows or spec.featuriser.model_events), spec.width) * 0.01)
