"""`marsrank train`, `evaluate` and `experiment`: the commands that need the `train` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, Models, trains
from marsrank.cli.tables import figure, print_metrics, print_table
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
    from marsrank.contract.versions import Versions

    version = train_version(events, items, options, training_config(training, options), out)
    if version and (active := Versions(out).pointer().active) != version:
        echo(f"{active} stays active until: marsrank models promote {version} --models {out}")


def train_version(
    events: Path, items: Path | None, options: ReadOptions, config: "TrainConfig", out: Path
) -> str | None:
    """Under torchrun, only the first process writes a version."""
    from marsrank.contract.bundle import REPORT, read_card
    from marsrank.contract.events import format_time
    from marsrank.contract.versions import Versions
    from marsrank_train.pipeline import train_and_publish

    version = train_and_publish(lambda: _read(events, items, options, config), config, Versions(out))
    if version:
        card = read_card(out / version)
        print_metrics("On the newest part of the log, before the final fit saw it", card.metrics)
        echo(f"Routes: {', '.join(f'{route} {one.model}' for route, one in card.routes.items())}. {card.score_meaning}")
        echo(f"Saved {version}, trained up to {format_time(card.trained_until_ms)}. Report: {out / version / REPORT}")
    return version


@reads_log
def evaluate(
    events: Events,
    options: ReadOptions,
    items: Items = None,
    models: Models = DEFAULT_MODELS,
    version: Annotated[str, Option(help="A version, latest or active.")] = "active",
) -> None:
    """Measure a saved version on the rows of a log that are newer than its training.

    Older rows give the histories and the item trend, so include them.
    """
    require_train_extra()
    from marsrank.contract.bundle import read_bundle
    from marsrank.contract.versions import Versions
    from marsrank_train.config import TrainConfig
    from marsrank_train.evaluation.saved import evaluate_saved

    bundle = read_bundle(Versions(models).path(version))
    config = TrainConfig(
        **{name: value for name, value in bundle.card.config.items() if name in TrainConfig.model_fields}
    )
    metrics, calibration = evaluate_saved(bundle, _read(events, items, options, config), config)
    print_metrics(f"{bundle.version} on rows newer than its training", metrics)
    rows = [(one.name, f"{one.rows:,}", figure(one.error)) for one in calibration]
    print_table("Calibration", ("route", "rows", "expected error"), rows)


@reads_log
@trains
def experiment(
    events: Events,
    training: Given,
    options: ReadOptions,
    items: Items = None,
    out: Annotated[Path, Option(help="Where results are kept. Finished runs are not repeated.")] = Path("experiment"),
    seeds: Annotated[int, Option(min=1, help="Runs of each variant.")] = 3,
    only: Annotated[str | None, Option(metavar="A,B", help="Some studies or variants. Default all.")] = None,
) -> None:
    """Compare the models, and ablate MARS and TIN, on your own log."""
    config = training_config(training, options)
    from marsrank_train.experiment.plan import choose_variants
    from marsrank_train.experiment.runner import run_experiment

    variants = choose_variants(only.split(",") if only else None)
    tables = run_experiment(_read(events, items, options, config), config, variants, seeds, out)
    for title, (header, *rows) in tables.items():
        print_table(title, header, rows)
    echo(f"Report: {out / 'report.html'}")


def require_train_extra() -> None:
    from marsrank.contract.errors import MarsrankError

    if missing := [name for name in ("torch", "onnx", "jinja2") if not find_spec(name)]:
        raise MarsrankError(
            f"this needs {missing[0]}: install marsrank with its train extra, as in pip install '.[train]'"
        )


def training_config(training: Given, options: ReadOptions) -> "TrainConfig":
    require_train_extra()
    from marsrank_train.config import load_config

    changes: Given = dict(training, positive_actions=list(options.positive_actions) or None)
    return load_config(changes.pop("path")).changed(**changes)


def _read(events: Path, items: Path | None, options: ReadOptions, config: "TrainConfig") -> "Timeline":
    from marsrank.logs.reader import open_log
    from marsrank_train.data.timeline import load_timeline

    with open_log(events, items, options, config.features.kinds) as log:
        echo(str(log.summary))
        return load_timeline(log.db, config.features)
