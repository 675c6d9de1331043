"""Masked reductions. A mask is [B, 1, L]: 1 for an event, and 0 for padding."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sequence(NamedTuple):
    vectors: Tensor  # [B, L, D]
    ages_days: Tensor  # [B, L, 1]
    mask: Tensor


class Interest(NamedTuple):
    """What a backbone makes of a history."""

    vector: Tensor  # [B, N, D], or [B, 1, D] if it does not depend on the candidate
    query: Tensor  # [B, N, D], the candidate as the backbone matches it
    states: Tensor  # [B, L, D], the encoder's output for each event
    attention: Tensor | None = None  # [B, N or 1, L]


def swap(matrix: Tensor) -> Tensor:
    return matrix.transpose(-1, -2)


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis. A finite filler keeps a row with no events finite."""
    return torch.softmax(logits + (mask - 1) * 1e30, dim=-1)


def masked_mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """[B, L, D] -> [B, 1, D]"""
    return (mask / event_count(mask).clamp(min=1)) @ vectors


def event_count(mask: Tensor) -> Tensor:
    """[B, 1, 1]"""
    return mask.sum(dim=-1, keepdim=True)


def positions(table: Tensor, history: Sequence) -> Tensor:
    """Rows 1 to L of a table, for events counted back from the candidate. Row 0 is the candidate's."""
    return table[1:][: history.vectors.shape[-2]]
