"""Vectors for items and for declared features."""

import torch
from torch import Tensor, nn

from marsrank.ranker.features import FeatureGroup
from marsrank.ranker.trend import TREND_INPUTS
from marsrank_train.models.blueprint import ModelSpec

Tensors = dict[str, Tensor]
START_SCALE = 0.05
TREND_WIDTH = 32
# From this many items on, a step updates only the rows that it used.
SPARSE_FROM = 100_000


def embedding(
    rows: int, width: int, scale: float = START_SCALE, *, padded: bool = False, sparse: bool = False
) -> nn.Embedding:
    weight = torch.randn(rows, width) * scale
    weight[0] = 0
    return nn.Embedding(rows, width, padding_idx=0 if padded else None, sparse=sparse, _weight=weight)


class ScopeEncoder(nn.Module):
    """The sum of a scope's token embeddings and of a projection of its numbers."""

    def __init__(self, name: str, scope: FeatureGroup, width: int) -> None:
        super().__init__()
        self.name, self.slots = name, scope.token_slots
        self.tokens = embedding(scope.token_count, width, padded=True) if scope.token_slots else None
        self.numbers = nn.Linear(scope.number_slots, width, bias=False) if scope.number_slots else None

    def forward(self, inputs: Tensors) -> Tensor:
        parts: list[Tensor] = []
        if self.tokens:
            tokens = inputs[f"{self.name}_tokens"]
            parts.append(self.tokens(tokens.squeeze(-1)) if self.slots == 1 else self._sum(self.tokens, tokens))
        if self.numbers:
            parts.append(self.numbers(inputs[f"{self.name}_numbers"]))
        return sum(parts[1:], parts[0])

    def _sum(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return torch.sum(table(tokens), dim=-2)
        # A bag trains several times faster than a gather and a sum, but exports as a loop.
        bags = nn.functional.embedding_bag(tokens.flatten(0, 1), table.weight, mode="sum", padding_idx=0)
        return bags.view(*tokens.shape[:-1], -1)


class TrendEncoder(nn.Module):
    ceiling: Tensor

    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__()
        self.register_buffer("ceiling", torch.tensor(blueprint.trend_ceiling, dtype=torch.float32))

    def forward(self, inputs: Tensors) -> Tensor:
        """Logarithms, capped at what training saw: beyond it a network's answer is anyone's guess."""
        return torch.log1p(torch.minimum(inputs["item_trend"], self.ceiling)) * 0.3


class ItemEncoder(nn.Module):
    """An item's vector: its id's embedding, joined with one of its category, its features and its trend."""

    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__()
        width = blueprint.config.embedding_width
        sparse = blueprint.item_count >= SPARSE_FROM and blueprint.config.device == "cpu"
        self.ids = embedding(blueprint.item_count + 1, width, START_SCALE / 5, sparse=sparse)
        self.features = ScopeEncoder("item", blueprint.featuriser.item, width)
        last = nn.Linear(TREND_WIDTH, width)
        nn.init.normal_(last.weight, std=START_SCALE / 2.5)
        nn.init.zeros_(last.bias)
        self.of_trend = nn.Sequential(nn.Linear(TREND_INPUTS, TREND_WIDTH), nn.ReLU(), last)

    def forward(self, inputs: Tensors, trend: Tensor) -> Tensor:
        return torch.cat([self.ids(inputs["item_ids"]), self.features(inputs) + self.of_trend(trend)], dim=-1)
