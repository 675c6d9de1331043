"""`marsrank evaluate` and `experiment`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, Models, trains
from marsrank.cli.tables import print_quality, print_tables
from marsrank.cli.training import read_timeline, training_config
from marsrank.logs.options import ReadOptions


@reads_log
def evaluate(
    events: Events,
    options: ReadOptions,
    items: Items = None,
    models: Models = DEFAULT_MODELS,
    version: Annotated[str, Option(help="A version, latest or active.")] = "active",
    against: Annotated[str | None, Option(metavar="VERSION", help="Compare with this one, on the same rows.")] = None,
    shelf: Annotated[
        str | None, Option(metavar="NAME", help="Also measure this shelf of shelves.toml, and each of its arms.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
    fail_if_worse: Annotated[
        bool, Option("--fail-if-worse", help="Exit with 1 if it is clearly worse than --against, or else a plain list.")
    ] = False,
) -> None:
    """Measure a saved version on the rows of a log that are newer than its training.

    Older rows give the histories, the trend and the links, so include them.
    """
    from marsrank.evaluation.arms import arms_to_replay
    from marsrank.evaluation.saved import evaluate_saved
    from marsrank.evaluation.tables import comparison_table, shelf_tables
    from marsrank.events import format_time
    from marsrank.versions.pointer import Versions

    folders = [Versions(models).path(name) for name in (version, against) if name is not None]
    arms = [] if shelf is None else arms_to_replay(Versions(models), shelf, folders[0])
    found = evaluate_saved(folders, events, items, options, partial(echo, err=as_json), arms)
    if as_json:
        echo(found.model_dump_json(indent=1))
    else:
        echo(f"{found.version}, measured on the rows from {format_time(found.quality.from_ms)} on.\n")
        print_quality(found.quality)
        if found.comparison and found.against:
            echo()
            print_tables([comparison_table(found.comparison, found.version, found.against)])
            echo(found.comparison.text)
        if found.shelf:
            echo()
            print_tables(shelf_tables(found.shelf, found.version))
            for warning in dict.fromkeys(warning for arm in found.shelf.arms for warning in arm.warnings):
                echo(f"Warning: {warning}")
    if fail_if_worse and found.worse:
        raise Exit(1)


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
    from marsrank_train.experiment.runner import REPORT, run_experiment

    variants = choose_variants(only.split(",") if only else None, config)
    results = run_experiment(read_timeline(events, items, options, config), config, variants, seeds, out, echo)
    print_tables(results.tables())
    for warning in results.warnings:
        echo(f"Warning: {warning}")
    echo("\n".join([*results.conclusion(), f"Report: {out / REPORT}"]))


COMMANDS: Commands = {"evaluate": evaluate, "experiment": experiment}
