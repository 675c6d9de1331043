"""Runs networks over batches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from marsrank.arrays import Floats
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.evaluation.metrics import Scored
from marsrank_train.models.network import Network, Output


def tensors(batch: Batch, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
    inputs = {name: torch.from_numpy(array).to(device) for name, array in batch.inputs.items()}
    return inputs, torch.from_numpy(batch.history_mask[:, None]).to(device, torch.float32)


@torch.no_grad()
def run(network: Network, batch: Batch) -> Output:
    output: Output = network(*tensors(batch, network.trend.ceiling.device))
    return output


def scored_rows(dataset: Dataset, batches: Sequence[Batch], scores: Sequence[Floats]) -> Scored:
    """Flattens one [B, N] array of scores for each batch."""
    examples = np.concatenate([np.repeat(batch.examples, batch.real.sum(axis=1)) for batch in batches])
    return Scored(
        group=dataset.examples.user(examples) if dataset.labelled else examples,
        history_length=dataset.examples.history_length[examples],
        label=np.concatenate([batch.labels[batch.real] > 0 for batch in batches]),
        score=np.concatenate([score[batch.real] for batch, score in zip(batches, scores, strict=True)]),
    )


def logits_of_each(networks: Iterable[Network], dataset: Dataset, batches: Iterable[Batch]) -> dict[Network, Scored]:
    """Lets go of each batch's inputs once it is scored: on a large log they would take hundreds of megabytes."""
    logits: dict[Network, list[Floats]] = {network: [] for network in networks}
    scored = []
    for batch in batches:
        for network, own in logits.items():
            own.append(run(network, batch).logits.cpu().numpy())
        scored.append(replace(batch, inputs={}))
    return {network: scored_rows(dataset, scored, own) for network, own in logits.items()}


def logits_of(network: Network, dataset: Dataset, batches: Iterable[Batch]) -> Scored:
    return logits_of_each([network], dataset, batches)[network]
