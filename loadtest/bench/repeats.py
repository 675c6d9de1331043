"""How the sparse default ranks repeat purchases in the Online Retail log, beside "what they bought most"."""

from pathlib import Path

import numpy as np

from loadtest.bench.measuring import print_table
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.timeline import load_timeline
from marsrank_train.evaluation.metrics import gauc
from marsrank_train.evaluation.predictions import logits_of, scored_rows
from marsrank_train.evaluation.summary import trending_list
from marsrank_train.training.team import join_team
from marsrank_train.training.workshop import TrainingRun

OPTIONS = ReadOptions(
    column={"user_id": "CustomerID", "item_id": "StockCode", "timestamp": "InvoiceDate"},
    where="CustomerID IS NOT NULL AND Quantity > 0 AND InvoiceNo NOT LIKE 'C%'",
)


def main(folder: Path, log: str, epochs: str = "3") -> None:
    config = TrainConfig(epochs=int(epochs), final_epochs=0)
    with open_log(Path(log), None, OPTIONS) as opened, join_team("cpu") as team:
        workshop = TrainingRun(Dataset(load_timeline(opened.db, config.features), config), config, team)
        [(_, fit)] = workshop.fit([(config.sparse_model, config)])
    dataset, batches, events = workshop.dataset, workshop.validation, workshop.dataset.timeline.events
    _, first, pair = np.unique(
        events.user * np.int64(len(events)) + events.item, return_index=True, return_inverse=True
    )
    is_repeat = (events.time_ms > events.time_ms[first][pair])[dataset.examples.row]

    counts = []
    for batch in batches:
        past, candidates = np.split(batch.inputs["item_keys"], [batch.history_mask.shape[1]], axis=1)
        counts.append(((candidates[:, :, None] == past[:, None]) & batch.history_mask[:, None]).sum(axis=2) * 1.0)
    trending = trending_list(dataset, batches)
    rankers = {
        fit.checked.name: logits_of(fit.checked, dataset, batches),
        "trending list": trending,
        "bought most of the last 50, then trending": trending.with_score(
            scored_rows(dataset, batches, counts).score + trending.score
        ),
    }
    warm, repeat = trending.history_length > 0, is_repeat[trending.group]
    parts = {"all": warm, "repeats": warm & repeat, "first purchases": warm & ~repeat}
    rows = [[name, *(f"{gauc(rows.where(part)):.4f}" for part in parts.values())] for name, rows in rankers.items()]
    print_table(
        ["GAUC", *parts], [*rows, ["positives", *(f"{trending.label[part].sum():,}" for part in parts.values())]]
    )
