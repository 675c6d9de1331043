"""Runs networks over batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from marsrank.contract.arrays import Floats
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.evaluation.metrics import Scored
from marsrank_train.models.network import Network, Output


def tensors(batch: Batch, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
    inputs = {name: torch.from_numpy(array).to(device) for name, array in batch.inputs.items()}
    return inputs, torch.from_numpy(batch.history_mask[:, None]).to(device)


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


def logits_of(network: Network, dataset: Dataset, batches: Sequence[Batch]) -> Scored:
    return scored_rows(dataset, batches, [run(network, batch).logits.cpu().numpy() for batch in batches])
