"""RecTools' EASE and eSASRec. Each is trained once, and reads the user's live history at each request."""

import logging
import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import EASEModel, SASRecModel
from rectools.models.nn.transformers.ligr import LiGRLayers
from rectools.models.nn.transformers.negative_sampler import CatalogUniformSampler
from rectools.models.nn.transformers.similarity import DistanceSimilarityModule

from loadtest.bench.quality.protocol import Answers, Request, Split, best

# eSASRec is judged after each of these epochs.
JUDGED_EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 100)


def dataset_of(split: Split, repeats: bool = True) -> Dataset:
    """Times are replaced by the events' order, so that events of one time keep the order of the file."""
    events = np.arange(split.trained)
    table = pd.DataFrame(
        {
            Columns.User: split.user[events],
            Columns.Item: split.item[events],
            Columns.Datetime: pd.to_datetime(events, unit="s"),
            Columns.Weight: 1.0,
        }
    )
    return Dataset.construct(table if repeats else table.drop_duplicates([Columns.User, Columns.Item]))


def ease(split: Split) -> Iterator[tuple[str, Answers]]:
    dataset = dataset_of(split, repeats=False)
    weight, items = EASEModel().fit(dataset).weight, dataset.item_id_map.external_ids
    index = np.full(len(split.item_ids), -1)
    index[items] = np.arange(len(items))

    def answer(request: Request) -> np.ndarray:
        past, scores = np.unique(index[split.item[split.past(request)]]), np.full(len(index), -np.inf)
        scores[items] = weight[past[past >= 0]].sum(axis=0)
        return best(scores, split.allowed(request))

    yield "EASE", map(answer, split.requests)


class SharedNegatives(CatalogUniformSampler):
    """One draw serves a whole batch. On a CPU, a draw for each position takes most of the training time."""

    def get_negatives(self, batch_dict, lowest_id, highest_id, session_len_limit=None, **_):
        return torch.randint(lowest_id, highest_id, (self.n_negatives,)).expand(*batch_dict["y"].shape, -1)


class SharedNegativesSimilarity(DistanceSimilarityModule):
    def _get_pos_neg_logits(self, session_embs, item_embs, candidate_item_ids):
        positive = (session_embs * item_embs[candidate_item_ids[..., 0]]).sum(dim=-1, keepdim=True)
        return torch.cat([positive, session_embs @ item_embs[candidate_item_ids[0, 0, 1:]].T], dim=-1)


def esasrec(split: Split, cpu_seconds: float) -> Iterator[tuple[str, Answers]]:
    """SASRec's objective with LiGR layers and a sampled softmax, as it learns, until it has had `cpu_seconds`."""
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    length = int(np.clip(np.quantile(np.bincount(split.user[: split.trained]), 0.9), 8, 100))
    model = SASRecModel(
        transformer_layers_type=LiGRLayers,
        loss="sampled_softmax",
        n_negatives=256,
        negative_sampler_type=SharedNegatives,
        similarity_module_type=SharedNegativesSimilarity,
        n_factors=64,
        n_blocks=1,
        n_heads=2,
        lr=0.003,
        session_max_len=length,
    )
    dataset, spent = dataset_of(split), 0.0
    for done, epochs in pairwise((0, *JUDGED_EPOCHS)):
        start = time.process_time()
        model.fit_partial(dataset, min_epochs=epochs - done, max_epochs=epochs - done)
        spent += time.process_time() - start
        yield f"eSASRec, {epochs} epochs in {spent:.0f} s of CPU", _answers(split, model, length)
        model.torch_model.train()
        if spent > cpu_seconds:
            return


def _answers(split: Split, model: SASRecModel, length: int) -> Answers:
    network, items = model.torch_model.eval(), model.data_preparator.get_known_item_ids().astype(int)
    index = np.zeros(len(split.item_ids), int)
    index[items] = model.data_preparator.get_known_items_sorted_internal_ids()
    vectors = network.item_model.get_all_embeddings().detach()

    @torch.no_grad()
    def answer(request: Request) -> np.ndarray:
        past = index[split.item[split.past(request)]]
        past = past[past > 0][-length:]
        session = torch.from_numpy(np.pad(past, (length - len(past), 0)))[None]
        scores = (vectors @ network.encode_sessions({"x": session}, vectors)[0, -1]).numpy()
        return best(scores[index], split.allowed(request) & (index > 0))

    return map(answer, split.requests)
