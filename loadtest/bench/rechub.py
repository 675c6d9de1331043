"""torch-rechub's DIN at our sizes, fed with marsrank's own examples."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN

from marsrank.arrays import Flags, Ints
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.data.timeline import load_timeline

Rows = dict[str, torch.Tensor]


def read_split(folder: Path, config: TrainConfig) -> Dataset:
    with open_log(folder / "train.csv.gz", folder / "items.csv.gz", ReadOptions()) as log:
        return Dataset(load_timeline(log.db, config.features), config)


def build_din(dataset: Dataset) -> DIN:
    sizes = {"item": len(dataset.timeline.item_ids) + 2, "category": dataset.featuriser.item.token_count}
    targets = [SparseFeature(name, size, embed_dim=32, padding_idx=0) for name, size in sizes.items()]
    history = [
        SequenceFeature(f"past_{name}", size, embed_dim=32, pooling="concat", shared_with=name, padding_idx=0)
        for name, size in sizes.items()
    ]
    # It insists on one more feature, and the history's length is one that marsrank has too.
    length = SparseFeature("length", dataset.featuriser.model_events + 1, embed_dim=32)
    return DIN([length], history, targets, mlp_params={"dims": [64]}, attention_mlp_params={"dims": [36]})


def as_rows(ids: Ints, categories: Ints, mask: Flags) -> Rows:
    """One row for each candidate: [B, L + N] -> [B · N] and [B · N, L]. Ids move up by one, for 0 is padding."""
    length = mask.shape[1]
    count = ids.shape[1] - length
    rows = {"length": np.repeat(mask.sum(axis=1), count)}
    for name, values in (("item", ids + 1), ("category", categories)):
        rows[name] = values[:, length:].ravel()
        rows[f"past_{name}"] = np.repeat(values[:, :length] * mask, count, axis=0)
    return {name: torch.from_numpy(values.astype(np.int64)) for name, values in rows.items()}


def batch_rows(batch: Batch) -> Rows:
    return as_rows(batch.inputs["item_ids"], batch.inputs["item_tokens"][..., 0], batch.history_mask)


def labelled_rows(batches: Iterator[Batch]) -> Iterator[tuple[Rows, torch.Tensor]]:
    for batch in batches:
        real = torch.from_numpy(batch.real.ravel())
        yield (
            {name: values[real] for name, values in batch_rows(batch).items()},
            torch.from_numpy(batch.labels.ravel())[real],
        )
