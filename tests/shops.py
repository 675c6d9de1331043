"""Generated logs, and training on them in this process."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from marsrank.logs.options import ReadOptions
from marsrank.versions.bundle import read_card, write_card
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


def moved(log, versions, seconds):
    """Gives the log as it would be so much later, and dates the versions that were trained on it to match."""
    for version in versions:
        card = read_card(version)
        card.trained_until_ms += seconds * 1000
        card.quality.from_ms += seconds * 1000
        write_card(version, card)
    return replace(log, events=[row | {"timestamp": row["timestamp"] + seconds} for row in log.events])


def event(user_id, item_id, seconds_ago=60, **fields):
    return {"user_id": user_id, "item_id": item_id, "timestamp": int(time.time() - seconds_ago), **fields}


def as_posted(row):
    return {name: row[name] for name in ("user_id", "item_id", "timestamp", "action", "label") if name in row}
