"""`marsrank evaluate` and `experiment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, Models, trains
from marsrank.cli.tables import figure, print_metrics, print_table
from marsrank.cli.training import read_timeline, require_train_extra, training_config
from marsrank.logs.options import ReadOptions

if TYPE_CHECKING:
    pass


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
    from marsrank.versions.bundle import read_bundle
    from marsrank.versions.pointer import Versions
    from marsrank_train.config import TrainConfig
    from marsrank_train.evaluation.saved import evaluate_saved

    bundle = read_bundle(Versions(models).path(version))
    config = TrainConfig(
        **{name: value for name, value in bundle.card.config.items() if name in TrainConfig.model_fields}
    )
    metrics, calibration = evaluate_saved(bundle, read_timeline(events, items, options, config), config)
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
    tables = run_experiment(read_timeline(events, items, options, config), config, variants, seeds, out)
    for title, (header, *rows) in tables.items():
        print_table(title, header, rows)
    echo(f"Report: {out / 'report.html'}")


COMMANDS: Commands = {"evaluate": evaluate, "experiment": experiment}
