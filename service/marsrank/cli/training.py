"""`marsrank train`, which needs the `train` extra."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, trains
from marsrank.cli.tables import print_quality
from marsrank.logs.options import ReadOptions

if TYPE_CHECKING:
    from marsrank.evaluation.timeline import Timeline
    from marsrank.versions.card import ModelCard
    from marsrank_train.config import TrainConfig


@reads_log
@trains
def train(
    events: Events,
    training: Given,
    options: ReadOptions,
    items: Items = None,
    out: Annotated[Path, Option(help="The folder to add the version to.")] = DEFAULT_MODELS,
) -> None:
    """Train, evaluate, export and verify a new model version."""
    from marsrank.versions.pointer import Versions

    config = training_config(training, options)
    version = train_version(lambda: read_timeline(events, items, options, config), config, out)
    if version and (active := Versions(out).pointer().active) != version:
        echo(f"{active} stays active until: marsrank models promote {version} --models {out}")


def train_version(read: "Callable[[], Timeline]", config: "TrainConfig", out: Path) -> str | None:
    """Under torchrun, only the first process writes a version."""
    from marsrank.versions.pointer import Versions
    from marsrank_train.pipeline import train_and_publish

    version = train_and_publish(read, config, Versions(out))
    if version:
        print_version(out / version)
    return version


def print_version(folder: Path) -> "ModelCard":
    from marsrank.events import format_time
    from marsrank.versions.bundle import REPORT, read_card

    card = read_card(folder)
    if card.quality:
        print_quality(card.quality)
    echo(f"Routes: {', '.join(f'{route} {one.model}' for route, one in card.routes.items())}. {card.score_meaning}")
    echo(f"Saved {folder.name}, trained up to {format_time(card.trained_until_ms)}. Report: {folder / REPORT}")
    return card


def start_training() -> None:
    """Checks that training is installed, and has it say how far it has come."""
    from marsrank.library import require_train_extra

    require_train_extra()
    log = logging.getLogger("marsrank_train")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)


def training_config(training: Given, options: ReadOptions) -> "TrainConfig":
    start_training()
    from marsrank_train.config import load_config

    changes: Given = dict(training, positive_actions=list(options.positive_actions) or None)
    return load_config(changes.pop("path")).changed(**changes)


def read_timeline(events: Path, items: Path | None, options: ReadOptions, config: "TrainConfig") -> "Timeline":
    from marsrank_train import pipeline

    return pipeline.read_timeline(events, items, options, config)


COMMANDS: Commands = {"train": train}
