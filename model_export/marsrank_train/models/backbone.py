"""The base of all backbones."""

import torch
from torch import Tensor, nn

from marsrank_train.models.blueprint import ModelSpec
from marsrank_train.models.layers import Interest, Sequence


class Backbone(nn.Module):
    per_candidate = False  # whether its vector depends on the candidate
    multiplies = True  # whether the head sees vector ⊙ query

    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__()

    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        raise NotImplementedError

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        """exp(z) · ‖r‖ for each event and one candidate: [B, L]. z is its attention logit and r its representation."""
        return (history.vectors * candidate).square().sum(-1).sqrt()


def position_table(blueprint: ModelSpec, rows: int | None = None) -> nn.Parameter:
    return nn.Parameter(torch.randn(1 + (rows or blueprint.featuriser.model_events), blueprint.width) * 0.01)
