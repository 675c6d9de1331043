"""Generated logs, and training on them in this process."""

import tempfile
import time
from pathlib import Path

import torch

from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.timeline import load_timeline
from marsrank_train.generated.shop import Shop
from marsrank_train.pipeline import train_and_publish
from marsrank_train.training.team import Team
from marsrank_train.training.workshop import TrainingRun

DAY = 86400
END = 1_767_225_600  # 2026-01-01, where generated logs end unless a test needs the present


def generate(until=END, **knobs):
    return Shop(**knobs).generate(until_ms=int(until * 1000))


def timeline_of(log, config):
    with tempfile.TemporaryDirectory() as folder:
        events, items = log.write(Path(folder))
        with open_log(events, items, ReadOptions(), config.features.kinds) as opened:
            return load_timeline(opened.db, config.features)


def publish(log, folder, **settings):
    """Trains, and returns the new version's folder."""
    config = TrainConfig().changed(**settings)
    return folder / train_and_publish(lambda: timeline_of(log, config), config, Versions(folder))


def fit(log, name, **settings):
    """One network, with no final fit, and the workshop that holds its validation examples."""
    config = TrainConfig(final_epochs=0).changed(**settings)
    workshop = TrainingRun(Dataset(timeline_of(log, config), config), config, Team(torch.device("cpu")))
    [(_, fitted)] = workshop.fit([(name, config)])
    return fitted.checked, workshop


def event(user_id, item_id, seconds_ago=60, **fields):
    return {"user_id": user_id, "item_id": item_id, "timestamp": int(time.time() - seconds_ago), **fields}


def as_posted(row):
    return {name: row[name] for name in ("user_id", "item_id", "timestamp", "action", "label") if name in row}
