"""The item encoder with the sequence networks that share it."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from marsrank.arrays import Ints
from marsrank.ranker.model.featuriser import feature_inputs
from marsrank.ranker.model.model import Inputs
from marsrank_train.data.dataset import Dataset, Histories
from marsrank_train.models.encoders import ItemEncoder
from marsrank_train.models.layers import Tensors, kept
from marsrank_train.models.network import Reading, SequenceNetwork
from marsrank_train.models.spec import ModelSpec


class SequenceModel(nn.Module):
    known: Tensor  # by row: the item has been chosen in what the model has learned from

    def __init__(self, names: Iterable[str], spec: ModelSpec) -> None:
        super().__init__()
        self.model_events, self.items = spec.featuriser.model_events, ItemEncoder(spec)
        self.networks = {name: SequenceNetwork(name, spec) for name in names}
        self.registered = nn.ModuleList(self.networks.values())
        self.register_buffer("known", torch.zeros(spec.item_count + 1, dtype=torch.bool))

    def tensors(self, inputs: Inputs) -> Tensors:
        return {name: torch.as_tensor(array, device=self.known.device) for name, array in inputs.items()}

    def embeddings(self, rows: Ints, id_dropout: float = 0.0) -> Tensor:
        ids = torch.as_tensor(rows, device=self.known.device).long()
        known = self.known[ids] & kept(ids.shape, id_dropout, ids.device) if id_dropout else self.known[ids]
        embeddings: Tensor = self.items.ids(ids * known)
        return embeddings

    def vectors(self, dataset: Dataset, *rows: Ints, id_dropout: float = 0.0) -> list[Tensor]:
        """The vectors of each array of rows. An item that is in several is worked out once."""
        distinct, places = np.unique(np.concatenate([part.ravel() for part in rows]), return_inverse=True)
        features = self.tensors(feature_inputs("item", dataset.features_of(distinct)))
        table = self.items(self.embeddings(distinct, id_dropout), features)
        vectors = nn.functional.embedding(torch.as_tensor(places, device=table.device), table)
        return [
            own.view(*part.shape, -1)
            for own, part in zip(torch.split(vectors, [p.size for p in rows]), rows, strict=True)
        ]

    def read(self, histories: Histories, events: Tensor) -> dict[str, Reading]:
        """`events` are the vectors of the events that a network reads."""
        inputs = self.tensors(histories.inputs(self.model_events)) | {"events": events}
        return {name: network(inputs) for name, network in self.networks.items()}
