"""`marsrank validate`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.logs.options import ReadOptions
from marsrank.logs.summary import Summary, counted, shown

if TYPE_CHECKING:
    from marsrank.logs.profile import Profile


@reads_log
def validate(
    events: Annotated[Path, typer.Argument(help="The event log: a file, a folder, or - for standard input.")],
    options: ReadOptions,
    items: Annotated[Path | None, typer.Option(help="The items: a file or a folder.")] = None,
    config: Annotated[Path | None, typer.Option(help="Check against these training settings.")] = None,
) -> None:
    """Check a log: what is read, what is wrong on which row, and what can be learned from it."""
    from marsrank.logs.checks import check_trainable
    from marsrank.logs.profile import Profile
    from marsrank.logs.reader import open_log
    from marsrank_train.config import load_config

    training = load_config(config)
    actions = options.positive_actions or tuple(training.positive_actions)
    reading = replace(options, skip_bad_rows=True, positive_actions=actions)
    with open_log(events, items, reading, training.features.kinds) as log:
        _report(log.summary, Profile.of(log.db), options.skip_bad_rows)
        check_trainable(log.db, actions, training.features.kinds)


def _report(summary: Summary, profile: "Profile", skip_bad_rows: bool) -> None:
    accounts = [summary, summary.items] if summary.items else [summary]
    # Plain echo, since rich would take a [bracket] in the user's text for markup.
    typer.echo(str(summary))
    for title, text in _facts(summary, profile):
        typer.echo(f"  {title:<10} {text}")
    for account in accounts:
        for line in _faults(account):
            typer.echo(line)
    if any(account.bad for account in accounts) and not skip_bad_rows:
        # --where sees neither the items nor a row that is too broken to have cells.
        typer.echo("Mend these rows, or leave them out with --skip-bad-rows.")
        raise typer.Exit(1)


def _facts(summary: Summary, profile: "Profile") -> Iterator[tuple[str, str]]:
    from marsrank.events import DAY_MS, REJECTED, format_time
    from marsrank.logs.names import STANDARD, VALUE

    known = STANDARD if summary.value_passed_over else (*STANDARD, VALUE)
    used = [(name, summary.columns[name]) for name in known if name in summary.columns]
    yield "Columns", ", ".join(ours if ours == theirs else f"{ours} (from {shown(theirs)})" for ours, theirs in used)
    if others := [shown(theirs) for ours, theirs in summary.columns.items() if ours not in known]:
        yield "Others", f"{', '.join(others)} (used only as declared features, or by --where and --label)"
    yield "Users", f"{profile.users:,}"
    yield "Items", f"{profile.items:,}, of which {profile.items_with_category:,} have a category"
    days = (profile.last_ms - profile.first_ms) / DAY_MS
    yield "Span", f"{format_time(profile.first_ms)} to {format_time(profile.last_ms)} ({days:,.1f} days)"
    if any(profile.actions):
        yield "Actions", ", ".join(f"{shown(action)}: {count:,}" for action, count in profile.actions.items())
    if set(profile.labels) - {None, REJECTED}:
        names = {1: "chosen", 0: "shown and not chosen", None: "with no label"}
        yield "Labels", ", ".join(f"{profile.labels.get(label, 0):,} {name}" for label, name in names.items())
    if summary.rejections:
        yield "Rejections", f"{counted(summary.rejections, 'row')} with label -1 or a negative action, in no history"
    if summary.value_passed_over:
        yield "Value", f"not read as what events earned: {summary.value_passed_over}"
    elif VALUE in summary.columns:
        amounts = f"{profile.earned:,.2f} earned, and {profile.paid_back:,.2f} paid back"
        yield "Value", f"in {counted(profile.with_value, 'row')}: {amounts}"
    if repeats := summary.kept - summary.rejections - profile.labels.get(0, 0) - profile.history_events:
        yield "Repeats", f"{counted(repeats, 'row')} with the user, time, item and action of another; each counts once"
    yield "Histories", "users by events: " + ", ".join(f"{tier}: {n:,}" for tier, n in profile.users_by_tier.items())
    yield "Decay", profile.decay_verdict()


def _faults(account: Summary) -> Iterator[str]:
    if not account.bad:
        return
    yield f"{counted(account.bad, 'bad row')}:"
    yield from (f"  {count:>9,}  {cause}" for cause, count in account.bad_by_cause.most_common())
    yield f"The first {len(account.first_bad)}:" if account.bad > len(account.first_bad) else "Where:"
    yield from (f"  {row}" for row in account.first_bad)


COMMANDS: Commands = {"validate": validate}
