"""Vectors for items and for declared features."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from marsrank.ranker.model.features import FeatureGroup, Kind
from marsrank_train.models.layers import Tensors
from marsrank_train.models.spec import ModelSpec

START_SCALE = 0.05
# From this many items on, a step updates only the rows that it used.
SPARSE_FROM = 100_000


def embedding(rows: int, width: int, scale: float = START_SCALE, *, sparse: bool = False) -> nn.Embedding:
    """Row 0 stays zero."""
    weight = torch.randn(rows, width).mul_(scale)
    weight[0] = 0
    return nn.Embedding(rows, width, padding_idx=0, sparse=sparse, _weight=weight)


class FeatureEncoder(nn.Module):
    """The sum of a group's token embeddings and of a projection of its numbers. A missing value adds nothing, so two
    items of which nothing is known have nothing in common."""

    token_of: Tensor
    is_number_read: Tensor

    def __init__(
        self, name: str, group: FeatureGroup, width: int, scale: float = START_SCALE, unread: Collection[Kind] = ()
    ) -> None:
        super().__init__()
        self.name = name
        self.tokens = embedding(group.token_count, width, scale) if group.token_slots else None
        self.numbers = nn.Linear(group.number_slots, width, bias=False) if group.number_slots else None
        if self.numbers:
            nn.init.normal_(self.numbers.weight, std=scale)
        token_of = torch.arange(group.token_count)
        token_of[[place.missing for place in group.places]] = 0
        is_number_read = torch.ones(group.number_slots)
        for feature, columns, missing in group.places:
            if feature.kind in unread and feature.projection:
                is_number_read[columns] = 0
            elif feature.kind in unread:
                token_of[missing : missing + 1 + len(feature.values)] = 0
        self.register_buffer("token_of", token_of)
        self.register_buffer("is_number_read", is_number_read)

    def forward(self, inputs: Tensors) -> Tensor:
        parts: list[Tensor] = []
        if self.tokens:
            parts.append(self._sum(self.tokens, self.token_of[inputs[f"{self.name}_tokens"].long()]))
        if self.numbers:
            parts.append(
                nn.functional.linear(inputs[f"{self.name}_numbers"], self.numbers.weight * self.is_number_read)
            )
        return sum(parts[1:], parts[0])

    def has_values(self, inputs: Tensors) -> Tensor:
        """1 for a row with any value that training knows, and 0 for others: [..., 1]."""
        given = self.token_of[inputs[f"{self.name}_tokens"].long()].float()
        if self.numbers:
            given = torch.cat([given, inputs[f"{self.name}_numbers"].abs()], dim=-1)
        return given.amax(dim=-1, keepdim=True).clamp(max=1)

    def _sum(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return torch.sum(table(tokens), dim=-2)
        # A bag trains several times faster than a gather and a sum, but exports as a loop.
        bags = nn.functional.embedding_bag(tokens.flatten(0, -2), table.weight, mode="sum", padding_idx=0)
        return bags.view(*tokens.shape[:-1], -1)


class RequestEncoder(nn.Module):
    """The user's signals, with the features declared for the user and for the context."""

    def __init__(self, spec: ModelSpec, signals: int, width: int, scale: float) -> None:
        super().__init__()
        groups = {"user": spec.featuriser.user, "context": spec.featuriser.context}
        self.signals = nn.Linear(signals, width)
        self.features = nn.ModuleList(
            FeatureEncoder(name, group, width, scale) for name, group in groups.items() if group.features
        )

    def forward(self, signals: Tensor, inputs: Tensors) -> Tensor:
        vector: Tensor = sum((encoder(inputs) for encoder in self.features), self.signals(signals))
        return vector.unsqueeze(1)


class ItemEncoder(nn.Module):
    """An item's vector is the sum of its id's embedding and its features', scaled to length 1.

    An item whose id training never saw gets a shorter one, since its features tell only part of what it is.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        sparse = spec.item_count >= SPARSE_FROM and spec.config.device == "cpu"
        self.ids = embedding(spec.item_count + 1, spec.width, sparse=sparse)
        self.features = FeatureEncoder("item", spec.featuriser.item, spec.width)
        self.unknown_length = nn.Parameter(torch.tensor(0.5))

    def forward(self, embeddings: Tensor, inputs: Tensors) -> Tensor:
        vectors: Tensor = embeddings + self.features(inputs)
        unknown = (1 - has_embedding(embeddings)) * self.unknown_length.square()
        return vectors * torch.rsqrt(vectors.square().sum(dim=-1, keepdim=True) + unknown + 1e-6)

    def facts(self, embeddings: Tensor, inputs: Tensors) -> Tensor:
        """Whether each item has an embedding, and whether it has any feature: [..., 2]."""
        return torch.cat([has_embedding(embeddings), self.features.has_values(inputs)], dim=-1)


def has_embedding(embeddings: Tensor) -> Tensor:
    return (embeddings[..., :1] != 0).float()
