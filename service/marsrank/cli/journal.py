"""`marsrank results`, `export` and `skew`: the commands that read the service's journal."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import NegativeActions, negative_actions_of
from marsrank.cli.options import DEFAULT_MODELS, Given, Models, uses_store
from marsrank.cli.tables import figure, print_table
from marsrank.events import action_names, parse_time_ms

JournalFolder = Annotated[Path, Option(envvar="MARSRANK_JOURNAL", help="The service's journal folder.")]


def results(
    journal: JournalFolder = Path("journal"),
    shelf: Annotated[str | None, Option(metavar="NAME", help="Only this shelf, or '' for the canary.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Start at this time: ISO 8601, or unix seconds or milliseconds.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the tables.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with charts.")] = None,
) -> None:
    """Compare the arms of each shelf, and a canary with the active version."""
    from marsrank.journal.results.comparison import compare_tests
    from marsrank.journal.results.page import write_page
    from marsrank.journal.results.text import NO_TEST, TABLE_NOTE, json_of, period_of, table_of, title_of

    try:
        since_ms = 0 if since is None else parse_time_ms(since)
    except ValueError as error:
        raise BadParameter(f"{since!r} {error}", param_hint="--since") from None
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise BadParameter("must end in .html", param_hint="--out")
    tests = compare_tests(journal, shelf, since_ms, with_course=out is not None)
    if as_json:
        echo(json_of(tests))
    else:
        for test in tests:
            print_table(title_of(test), *table_of(test), period_of(test))
            for warning in test.warnings:
                echo(f"Warning: {warning}")
            echo(f"{test.verdict}\n")
        echo(TABLE_NOTE if tests else NO_TEST)
    if out:
        write_page(tests, out)
        echo(f"Wrote {out}.", err=as_json)


@uses_store
def export(
    store_options: Given,
    out: Annotated[Path, Option(help="The log to write: .parquet, .jsonl or .csv.")] = Path("clicks.parquet"),
    journal: JournalFolder = Path("journal"),
    negative_actions: NegativeActions = None,
) -> None:
    """Join the journal's scores and clicks into a log for `marsrank train`."""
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
            f"{one.bias:+.4f} ± {figure(one.bias_margin)}",
            figure(one.calibration_error),
            figure(one.log_loss),
            "-" if one.extra_loss is None else f"{one.extra_loss:+.4f}",
        )
        for one in exported.versions
    ]
    header = ("version", "shown", "clicks", "score - rate", "calibration\nerror", "log loss", "less the\nserved one's")
    note = "Each version met other traffic. To learn which earns more, use `marsrank results`."
    print_table("Calibration, with 95% intervals over users", header, rows, note)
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


COMMANDS: Commands = {"results": results, "export": export, "skew": skew}
