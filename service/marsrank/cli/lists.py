"""`marsrank recommend`."""

import dataclasses
import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option, echo

from marsrank.cli.groups import Commands, option_group
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, Models
from marsrank.logs.options import ReadOptions
from marsrank.ranker.requests.messages import DEFAULT_TOP_K, MAX_TOP_K
from marsrank.ranker.routes import STORED_EVENTS


def _rules(
    shelf: Annotated[str | None, Option(metavar="NAME", help="Take the rules and the arms of this shelf.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="ID", help="Leave this item out. Repeatable.")] = None,
    exclude_seen: Annotated[
        str | None,
        Option(metavar="true|false|A,B", help="Leave out each user's items, or those with one of these actions."),
    ] = None,
    only_seen: Annotated[
        str | None, Option(metavar="true|A,B", help="List only each user's items, or those with one of these actions.")
    ] = None,
    filter_: Annotated[str | None, Option("--filter", metavar="JSON", help='As in {"stock": {"gt": 0}}.')] = None,
    boost: Annotated[str | None, Option(metavar="JSON", help='As in [{"filter": {...}, "factor": 1.5}].')] = None,
    max_per_category: Annotated[int | None, Option(min=1, help="At most so many items of one category.")] = None,
    max_per: Annotated[str | None, Option(metavar="JSON", help='As in {"brand": 2}.')] = None,
    variety: Annotated[float | None, Option(min=0, max=1, help="How far an item sinks below those like it.")] = None,
    fields: Annotated[str | None, Option(metavar="A,B", help="Attributes to write with each item.")] = None,
    because: Annotated[bool | None, Option(help="Name the past item that put each item in the list.")] = None,
    fatigue: Annotated[bool | None, Option(help="Sink the items that a user was shown and passed over.")] = None,
    explore: Annotated[float | None, Option(min=0, max=1, help="The largest share of places for new items.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Score for this moment. Default now.")] = None,
) -> Given:
    return {
        "shelf": shelf,
        "exclude": exclude,
        "exclude_seen": _seen(exclude_seen),
        "only_seen": _seen(only_seen),
        "filter": _json("--filter", filter_),
        "boost": _json("--boost", boost),
        "max_per_category": max_per_category,
        "max_per": _json("--max-per", max_per),
        "variety": variety,
        "fields": _names(fields),
        "because": because,
        "fatigue": fatigue,
        "explore": explore,
        "at": at,
    }


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _seen(text: str | None) -> bool | list[str] | None:
    return {"true": True, "false": False}.get((text or "").lower(), _names(text))


def _json(flag: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise BadParameter(f"is not JSON: {error}", param_hint=flag) from None


@reads_log
@option_group("rules", _rules)
def recommend(
    events: Events,
    options: ReadOptions,
    rules: Any,
    out: Annotated[Path, Option(help="A .csv, .jsonl or .parquet file. The first two may end in .gz.")],
    items: Items = None,
    models: Models = DEFAULT_MODELS,
    version: Annotated[str, Option(help="A version, latest or active.")] = "active",
    top_k: Annotated[
        int | None, Option(min=1, max=MAX_TOP_K, help=f"Items for each user. Default {DEFAULT_TOP_K}.")
    ] = None,
    max_events: Annotated[int, Option(min=1, help="The newest events of a user that a model reads.")] = STORED_EVENTS,
    store: Annotated[
        str | None, Option(metavar="URL", help="Also read this store: its items, and its users' newer rows.")
    ] = None,
    namespace: Annotated[str | None, Option(help="What the store's keys start with. Default marsrank.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Processes. Default one for each core.")] = None,
) -> None:
    """Write a list for every user of a log, with no server: user_id, rank, item_id and score."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from marsrank.library import Ranker
    from marsrank.mailing import check_output, write_lists
    from marsrank.store.reader import StoreReader
    from marsrank.store.settings import StoreSettings

    # So that a scheduler's stop, like Ctrl-C, removes the temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    check_output(out, events, items)
    reader = None
    if store:
        settings = StoreSettings.given(store=store, namespace=namespace)
        echo(f"Store: {settings.check_store()} (namespace {settings.namespace})")
        reader = StoreReader(settings)
    reading = {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # With no thread of its own, since the workers are forked while it shows.
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading", total=None)
        ranker = Ranker.load(models, events, items, version=version, max_events=max_events, _store=reader, **reading)
        users = len(ranker.user_ids)
        bar.update(task, description="Users", total=users, refresh=True)
        rows = write_lists(
            ranker, out, top_k, rules, workers, lambda done: bar.update(task, completed=done, refresh=True)
        )
    echo(f"Wrote {rows:,} recommendations from {ranker.model_version} for {users:,} users to {out}")


COMMANDS: Commands = {"recommend": recommend}
