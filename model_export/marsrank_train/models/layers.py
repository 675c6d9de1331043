"""Masked reductions. A mask is [B, 1, L], and None when nothing is padded, as in the exported graph."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sequence(NamedTuple):
    vectors: Tensor  # [B, L, D]
    ages_days: Tensor  # [B, L, 1]
    mask: Tensor | None


class Interest(NamedTuple):
    """What a backbone makes of a history."""

    vector: Tensor  # [B, N, D], or [B, 1, D] if it does not depend on the candidate
    query: Tensor  # [B, N, D], the candidate as the backbone matches it
    states: Tensor  # [B, L, D], the encoder's output for each event
    attention: Tensor | None = None  # [B, N or 1, L]


def swap(matrix: Tensor) -> Tensor:
    return matrix.transpose(-1, -2)


def masked_softmax(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Over the last axis. A finite filler keeps a row with no events finite."""
    return torch.softmax(logits if mask is None else logits.masked_fill(~mask, -1e30), dim=-1)


def masked_mean(vectors: Tensor, mask: Tensor | None) -> Tensor:
    """[B, L, D] -> [B, 1, D]"""
    if mask is None:
        return vectors.mean(dim=-2, keepdim=True)
    return (mask / mask.sum(dim=-1, keepdim=True).clamp(min=1)) @ vectors


def event_count(history: Sequence) -> Tensor:
    """[B, 1, 1]"""
    present = swap(torch.ones_like(history.ages_days)) if history.mask is None else history.mask.float()
    return present.sum(dim=-1, keepdim=True)


def positions(table: Tensor, history: Sequence) -> Tensor:
    """Rows 1 to L of a table, for events counted back from the candidate. Row 0 is the candidate's."""
    return table[1:][: history.vectors.shape[-2]]
