"""Semantic-temporal correlation (TIN, arXiv 2308.08487): the data's own, and what a backbone has learned.

A grid has a row for each of the commonest categories and a column for each position, counted back from the candidate.
It is drawn for candidates of one category, that of its first row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from marsrank.arrays import Flags, Floats, Ints
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.evaluation.predictions import run
from marsrank_train.models import layers
from marsrank_train.models.network import Network, SequenceNetwork

CATEGORIES = 5
POSITIONS = 10
FIRST_CATEGORY_TOKEN = 2  # after padding and "missing"


@dataclass(frozen=True)
class Pairs:
    """The candidates of the chosen category, each with its user's history."""

    categories: list[str]
    batches: Sequence[Batch]
    places: Sequence[tuple[Ints, ...]]  # for each batch, (user, candidate)
    has: Flags  # [pairs, categories, POSITIONS]: the event at this position has this category
    label: Flags


def find_pairs(dataset: Dataset, batches: Sequence[Batch]) -> Pairs | None:
    category = dataset.featuriser.item.features[0]
    if len(category.values) < 2:
        return None
    tokens = [batch.inputs["item_tokens"][..., : category.slots] for batch in batches]
    chosen = [
        part[:, -batch.real.shape[1] :][(batch.labels > 0) & batch.real].ravel()
        for batch, part in zip(batches, tokens, strict=True)
    ]
    counts = np.bincount(np.concatenate(chosen), minlength=FIRST_CATEGORY_TOKEN + 2)[FIRST_CATEGORY_TOKEN:]
    top = np.argsort(-counts, kind="stable")[:CATEGORIES] + FIRST_CATEGORY_TOKEN
    places, has, label = [], [], []
    for batch, part in zip(batches, tokens, strict=True):
        length = batch.history_mask.shape[1]
        places.append(np.nonzero((part[:, length:] == top[0]).any(axis=-1) & batch.real & batch.history_mask[:, :1]))
        events = (part[:, None, :length] == top[:, None, None]).any(axis=-1) & batch.history_mask[:, None]
        has.append(_to_positions(events)[places[-1][0]])
        label.append(batch.labels[places[-1]] > 0)
    names = [category.values[token - FIRST_CATEGORY_TOKEN] for token in top]
    pairs = Pairs(names, batches, places, np.concatenate(has), np.concatenate(label))
    return pairs if len(pairs.label) else None


def in_data(pairs: Pairs) -> Floats:
    """The mutual information between the label and "the event at this position has this category", in nats."""
    information = np.zeros(pairs.has.shape[1:])
    for has in (pairs.has, ~pairs.has):
        for label in (pairs.label, ~pairs.label):
            joint = has[label].sum(axis=0) / len(label)
            independent = has.mean(axis=0) * label.mean()
            information += joint * np.log(np.maximum(joint, 1e-12) / np.maximum(independent, 1e-12))
    return information


@torch.no_grad()
def learned(network: Network, pairs: Pairs) -> Floats | None:
    """The median of the backbone's exp(z) · ‖r‖ over the real events of each cell."""
    if not isinstance(network, SequenceNetwork):
        return None
    values = []
    for batch, (user, candidate) in zip(pairs.batches, pairs.places, strict=True):
        output = run(network, batch)
        assert output.history is not None and output.candidates is not None
        history = layers.Sequence(*(part[user] for part in output.history))
        correlation = network.backbone.correlation(history, output.candidates[user, candidate][:, None])
        values.append(_to_positions(correlation.cpu().numpy()))
    by_pair = np.concatenate(values)
    grid = np.zeros(pairs.has.shape[1:])
    for category, position in np.argwhere(pairs.has.any(axis=0)):
        grid[category, position] = np.median(by_pair[pairs.has[:, category, position], position])
    return grid


def pearson(first: Floats, second: Floats) -> float | None:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1]) if first.std() and second.std() else None


def _to_positions(array: np.ndarray) -> np.ndarray:
    missing = max(0, POSITIONS - array.shape[-1])
    return np.pad(array[..., :POSITIONS], [(0, 0)] * (array.ndim - 1) + [(0, missing)])
