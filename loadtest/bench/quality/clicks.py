"""Click prediction on a split of real impressions, and LightGBM over live counts as its peer.

Each later impression is scored at its own time, knowing the labels of all rows strictly before it.
"""

from collections import defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np

from loadtest.bench.splits import events_of, rows_of

OWN_COLUMNS = ("user_id", "item_id", "timestamp", "label")
PRIOR_ROWS = 5
SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "num_threads": 1,
    "seed": 0,
    "verbose": -1,
}


def judge_clicks(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    negatives = np.sort(scores[labels == 0])
    beaten = sum(np.searchsorted(negatives, scores[labels == 1], side).mean() for side in ("left", "right")) / 2
    bins = np.array_split((scores - labels)[np.argsort(scores, kind="stable")], 10)
    figures = {
        "auc": beaten / len(negatives),
        "log loss": -np.log(np.maximum(np.where(labels, scores, 1 - scores), 1e-9)).mean(),
        "calibration error": np.mean([abs(gaps.mean()) for gaps in bins]),
    }
    return {name: round(float(value), 4) for name, value in figures.items()}


def lightgbm_clicks(folder: Path) -> dict[str, float]:
    """The declared features, and how often the user and the item were shown, with their click rates."""
    import lightgbm

    train = sorted(events_of(folder / "train.csv.gz"), key=lambda row: row["timestamp"])
    rows = train + events_of(folder / "later.csv.gz")
    items = {row.pop("item_id"): row for row in rows_of(folder / "items.csv.gz")}
    context = [name for name in rows[0] if name not in OWN_COLUMNS]
    labels = np.array([int(row["label"]) for row in rows])
    base_rate = labels[: len(train)].mean()
    counts: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
    codes: dict[tuple[str, str], int] = {}
    inputs = []
    for _, group in groupby(rows, key=lambda row: row["timestamp"]):
        together = list(group)
        for row in together:
            item = items[row["item_id"]]
            names = [("category", item["category"]), *((name, row[name]) for name in context)]
            values = [codes.setdefault(name, len(codes)) for name in names]
            values += [float(value or "nan") for name, value in item.items() if name != "category"]
            for shown, clicked in (counts[side, row[side]] for side in OWN_COLUMNS[:2]):
                values += [shown, (clicked + PRIOR_ROWS * base_rate) / (shown + PRIOR_ROWS)]
            inputs.append(values)
        for row in together:
            for own in (counts[side, row[side]] for side in OWN_COLUMNS[:2]):
                own[0], own[1] = own[0] + 1, own[1] + int(row["label"])

    table, categorical = np.array(inputs), list(range(1 + len(context)))

    def dataset(start: int, stop: int) -> lightgbm.Dataset:
        return lightgbm.Dataset(table[start:stop], labels[start:stop], categorical_feature=categorical)

    newest, stop = len(train) * 9 // 10, lightgbm.early_stopping(40, verbose=False)
    trial = lightgbm.train(SETTINGS, dataset(0, newest), 1000, [dataset(newest, len(train))], callbacks=[stop])
    model = lightgbm.train(SETTINGS, dataset(0, len(train)), trial.best_iteration)
    return judge_clicks(model.predict(table[len(train) :], num_threads=1), labels[len(train) :])
