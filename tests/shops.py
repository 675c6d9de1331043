"""Generated logs, and training on them in this process."""

import tempfile
import time
from pathlib import Path

from marsrank.logs.options import ReadOptions
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig
from marsrank_train.generated.shop import Shop
from marsrank_train.pipeline import read_timeline, train_and_publish

DAY = 86400
END = 1_767_225_600  # 2026-01-01, where generated logs end unless a test needs the present


def generate(until=END, **knobs):
    return Shop(**knobs).generate(until_ms=int(until * 1000))


def timeline_of(log, config):
    with tempfile.TemporaryDirectory() as folder:
        events, items = log.write(Path(folder))
        return read_timeline(events, items, ReadOptions(), config)


def publish(log, folder, **settings):
    """Trains, and returns the new version's folder."""
    config = TrainConfig().changed(**settings)
    return folder / train_and_publish(lambda: timeline_of(log, config), config, Versions(folder))


def event(user_id, item_id, seconds_ago=60, **fields):
    return {"user_id": user_id, "item_id": item_id, "timestamp": int(time.time() - seconds_ago), **fields}


def as_posted(row):
    return {name: row[name] for name in ("user_id", "item_id", "timestamp", "action", "label") if name in row}
