"""`marsrank export` and `skew`: the commands that read the service's journal."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import NegativeActions, negative_actions_of
from marsrank.cli.options import DEFAULT_MODELS, Given, Models, uses_store
from marsrank.cli.tables import figure, print_table
from marsrank.events import action_names

JournalFolder = Annotated[Path, Option(envvar="MARSRANK_JOURNAL", help="The service's journal folder.")]


@uses_store
def export(
    store_options: Given,
    out: Annotated[Path, Option(help="The log to write: .parquet, .jsonl or .csv.")] = Path("clicks.parquet"),
    journal: JournalFolder = Path("journal"),
    negative_actions: NegativeActions = None,
) -> None:
    """Join the journal's scores and clicks into a log for `marsrank train`, and compare the versions."""
    from marsrank.journal.export import export_log
    from marsrank.store.settings import StoreSettings

    settings = StoreSettings.given(**store_options)
    echo(f"Store: {settings.check_store()} (namespace {settings.namespace})")
    exported = export_log(journal, settings, out, action_names(negative_actions_of(negative_actions)))
    rows = [
        (
            one.version + " (shadow)" * one.is_shadow,
            f"{one.shown:,}",
            f"{one.clicks:,}",
            f"{figure(one.click_rate)} ± {figure(one.click_rate_margin)}",
            figure(one.mean_score),
            f"{one.mean_score - one.click_rate:+.4f} ± {figure(one.bias_margin)}",
            figure(one.calibration_error),
            figure(one.log_loss),
        )
        for one in exported.versions
    ]
    header = (
        "version",
        "shown",
        "clicks",
        "click rate",
        "mean score",
        "score - rate",
        "calibration\nerror",
        "log loss",
    )
    print_table("By version, with 95% intervals over users", header, rows)
    echo(f"Wrote {exported.rows:,} rows to {out}. {exported.unmatched:,} events cite a request that the journal lacks.")


@uses_store
def skew(
    store_options: Given,
    journal: JournalFolder = Path("journal"),
    models: Models = DEFAULT_MODELS,
    negative_actions: NegativeActions = None,
) -> None:
    """Score the journal's requests again, offline, and report what differs from what was served."""
    from marsrank.journal.skew import measure_skew
    from marsrank.store.settings import StoreSettings

    settings = StoreSettings.given(**store_options)
    echo(f"Store: {settings.check_store()} (namespace {settings.namespace})")
    found = measure_skew(journal, settings, models, action_names(negative_actions_of(negative_actions)))
    rows = [
        (
            version,
            f"{one.requests:,}",
            f"{one.other_inputs:,}",
            f"{one.other_scores:,}",
            f"{one.largest_gap:.1e}",
            f"{one.late:,}",
        )
        for version, one in found.items()
    ]
    header = ("version", "requests", "other inputs", "other scores", "largest gap", "missed a late event")
    print_table("Requests that differ offline", header, rows)
    if any(one.other_inputs or one.other_scores for one in found.values()):
        raise Exit(1)


COMMANDS: Commands = {"export": export, "skew": skew}
