"""`marsrank train`, which needs the `train` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, trains
from marsrank.cli.tables import print_metrics
from marsrank.logs.options import ReadOptions

if TYPE_CHECKING:
    from marsrank_train.config import TrainConfig
    from marsrank_train.data.timeline import Timeline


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

    version = train_version(events, items, options, training_config(training, options), out)
    if version and (active := Versions(out).pointer().active) != version:
        echo(f"{active} stays active until: marsrank models promote {version} --models {out}")


def train_version(
    events: Path, items: Path | None, options: ReadOptions, config: "TrainConfig", out: Path
) -> str | None:
    """Under torchrun, only the first process writes a version."""
    from marsrank.events import format_time
    from marsrank.versions.bundle import REPORT, read_card
    from marsrank.versions.pointer import Versions
    from marsrank_train.pipeline import train_and_publish

    version = train_and_publish(lambda: read_timeline(events, items, options, config), config, Versions(out))
    if version:
        card = read_card(out / version)
        print_metrics("On the newest part of the log, before the final fit saw it", card.metrics)
        echo(f"Routes: {', '.join(f'{route} {one.model}' for route, one in card.routes.items())}. {card.score_meaning}")
        echo(f"Saved {version}, trained up to {format_time(card.trained_until_ms)}. Report: {out / version / REPORT}")
    return version


def require_train_extra() -> None:
    from marsrank.errors import MarsrankError

    if missing := [name for name in ("torch", "onnx", "jinja2") if not find_spec(name)]:
        raise MarsrankError(
            f"this needs {missing[0]}: install marsrank with its train extra, as in pip install '.[train]'"
        )


def training_config(training: Given, options: ReadOptions) -> "TrainConfig":
    require_train_extra()
    from marsrank_train.config import load_config

    changes: Given = dict(training, positive_actions=list(options.positive_actions) or None)
    return load_config(changes.pop("path")).changed(**changes)


def read_timeline(events: Path, items: Path | None, options: ReadOptions, config: "TrainConfig") -> "Timeline":
    from marsrank.logs.reader import open_log
    from marsrank_train.data.timeline import load_timeline

    with open_log(events, items, options, config.features.kinds) as log:
        echo(str(log.summary))
        return load_timeline(log.db, config.features)


COMMANDS: Commands = {"train": train}
