"""Trains the successor of a version: with its settings, and measured against it."""

import logging
import tempfile
import tomllib
from collections.abc import Collection
from pathlib import Path

from marsrank.evaluation.succession import compare_with_active
from marsrank.evaluation.timeline import Timeline
from marsrank.versions.bundle import read_card, verify_files
from marsrank.versions.card import ModelCard
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig, load_config
from marsrank_train.pipeline import train_and_publish, train_checked

# Format 1 was trained in another way, for which these had values that would harm today's.
NOT_OF_FORMAT_1 = ("negatives", "embedding_decay", "id_dropout")

log = logging.getLogger("marsrank_train")


def settings_of(version: Path, changes: Path | None) -> TrainConfig:
    """The version's settings, with those that a settings file names in their place."""
    settings, outdated = read_card(version).config, NOT_OF_FORMAT_1 if verify_files(version) == 1 else ()
    config = TrainConfig().changed(**{name: value for name, value in settings.items() if name not in outdated})
    if changes is None:
        return config
    load_config(changes)  # for its errors, which name the file
    return config.changed(**tomllib.loads(changes.read_text(encoding="utf-8-sig")))


def predicts_clicks(config: TrainConfig, active: ModelCard) -> bool:
    """`auto` stays what it came to before: a change in the mix of rows must not change what a score means."""
    return active.featuriser.reads_skips if config.objective == "auto" else config.objective == "clicks"


def train_successor(
    timeline: Timeline, config: TrainConfig, versions: Versions, active: Path, lacking: Collection[str]
) -> str | None:
    """The new version's card holds the comparison. The `lacking` features stay declared there, for a later run."""
    earlier = read_card(active)
    unseen_ms = earlier.trained_until_ms + 1
    features = {
        group: {name: kind for name, kind in kinds.items() if name not in lacking}
        for group, kinds in config.features.model_dump().items()
    }
    pinned = config.changed(objective="clicks" if predicts_clicks(config, earlier) else "choices", features=features)

    def compare(checked: Path, validation_ms: int, card: ModelCard) -> None:
        by_clicks = card.featuriser.reads_skips and earlier.featuriser.reads_skips
        card.config = config.model_dump()  # as they were given, not as they were pinned
        card.succession = compare_with_active(checked, active, timeline, max(validation_ms, unseen_ms), by_clicks)
        if card.succession.comparison.status == "worse" and validation_ms < unseen_ms:
            # The active version has seen rows that were held back from this one, and that alone may be its lead.
            log.info("Training once more on all that %s has seen, for a fair comparison", active.name)
            share = float((timeline.events.time_ms[timeline.targets] >= unseen_ms).mean())
            with tempfile.TemporaryDirectory(dir=versions.folder, prefix=".staging-") as fair:
                start_ms, _ = train_checked(timeline, pinned.changed(validation_share=share or None), Path(fair))
                card.succession = compare_with_active(Path(fair), active, timeline, max(start_ms, unseen_ms), by_clicks)

    return train_and_publish(lambda: timeline, pinned, versions, compare)
