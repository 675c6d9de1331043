"""Masked reductions. A mask is [B, 1, L]: 1 for an event, and 0 for padding."""

from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Tensors = dict[str, Tensor]
# Steps run side by side, so each draws from a generator of its own.
step_generator: ContextVar[torch.Generator | None] = ContextVar("step_generator", default=None)


class Sequence(NamedTuple):
    vectors: Tensor  # [B, L, D], newest first
    ages_days: Tensor  # [B, L, 1]
    mask: Tensor
    user: Tensor  # [B, 1, USER_WIDTH]


class Interest(NamedTuple):
    """What a backbone makes of a history, before it has seen a candidate."""

    vector: Tensor  # [B, 1, D]
    states: Tensor  # [B, L, D], one for each event
    attention: Tensor | None = None  # [B, 1, L]


class Match(NamedTuple):
    values: Tensor  # [B, N]
    attention: Tensor | None = None  # [B, N, L]


def swap(matrix: Tensor) -> Tensor:
    return matrix.transpose(-1, -2)


def with_ones(matrix: Tensor) -> Tensor:
    """With one more column, through which a matrix product can add a bias."""
    return functional.pad(matrix, (0, 1), value=1.0)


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


def kept(shape: tuple[int, ...], dropped_share: float, device: torch.device) -> Tensor:
    """Random flags, of which this share is False."""
    return torch.rand(shape, generator=step_generator.get(), device=device) >= dropped_share


def dropout(vectors: Tensor, share: float) -> Tensor:
    """Several times quicker on a CPU than torch's own."""
    return vectors * (kept(vectors.shape, share, vectors.device) / (1 - share))
