"""Times RecTools' SASRec as it lists ten items for every user. It runs in the peers' environment.

The network is as small as marsrank's, which is far quicker than RecTools' default. It is barely trained, since it
scores every item whatever its weights are.
"""

import json
import sys
import time

import pandas as pd
import torch
from pytorch_lightning import Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def brief_trainer() -> Trainer:
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(max_epochs=1, limit_train_batches=5, accelerator="cpu", enable_model_summary=False, **quiet)


def main(events: str, out: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    start = time.perf_counter()
    table = pd.read_csv(events)
    table[Columns.Datetime], table[Columns.Weight] = pd.to_datetime(table.pop("timestamp"), unit="s"), 1.0
    dataset = Dataset.construct(table)
    loading = time.perf_counter() - start

    model = SASRecModel(
        n_factors=64, n_blocks=1, n_heads=2, session_max_len=20, loss="BCE", get_trainer_func=brief_trainer
    )
    model.fit(dataset)
    start, cpu_before = time.perf_counter(), time.process_time()
    model.recommend(dataset.user_id_map.external_ids, dataset, k=10, filter_viewed=True).to_csv(out, index=False)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_before
    print(json.dumps({"loading": loading, "seconds": seconds, "cpu": cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
