"""The options that say how to read a user's files, written once for every command that reads some."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from marsrank.cli.groups import option_group
from marsrank.events import NEGATIVE_ACTIONS
from marsrank.logs.options import DateOrder, ReadOptions


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading files")


NegativeActions = Annotated[
    str | None,
    _option(
        "--negative-actions",
        "A,B",
        f"The actions that reject an item, or '' for none. Default {NEGATIVE_ACTIONS.replace(',', ', ')}.",
    ),
]


def negative_actions_of(option: str | None) -> str:
    # Typer would take an empty variable for one that is not set.
    return os.environ.get("MARSRANK_NEGATIVE_ACTIONS", NEGATIVE_ACTIONS) if option is None else option


def _read_options(
    column: Annotated[
        list[str] | None, _option("--column", "OURS=YOURS", "Map a column, as in user_id=CustomerID. Repeatable.")
    ] = None,
    item_column: Annotated[
        list[str] | None, _option("--item-column", "OURS=YOURS", "Map a column of the items alone. Repeatable.")
    ] = None,
    columns: Annotated[str | None, _option("--columns", "A,B,C", "Name the columns of events with no header.")] = None,
    item_columns: Annotated[
        str | None, _option("--item-columns", "A,B", "Name the columns of items with no header.")
    ] = None,
    select: Annotated[
        str | None, _option("--select", "SQL", "Reshape the events with one DuckDB query over the table `rows`.")
    ] = None,
    items_select: Annotated[str | None, _option("--items-select", "SQL", "The same for the items.")] = None,
    where: Annotated[str | None, _option("--where", "SQL", "Keep only such events, as in 'quantity > 0'.")] = None,
    label: Annotated[
        str | None, _option("--label", "SQL", "Derive the label, as in 'rating >= 8'. -1 is a rejection.")
    ] = None,
    positive_actions: Annotated[
        str | None, _option("--positive-actions", "A,B", "The actions to predict. The others enter histories too.")
    ] = None,
    negative_actions: NegativeActions = None,
    deletions: Annotated[
        Path | None, _option("--deletions", "FILE", "Leave out deleted users, as `marsrank save-deletions` lists them.")
    ] = None,
    skip_bad_rows: Annotated[bool, _option("--skip-bad-rows", None, "Count bad rows and go on without them.")] = False,
    trust_ids: Annotated[
        bool, _option("--trust-ids", None, "Take ids as they are, even if they look like an export's mistake.")
    ] = False,
    timezone: Annotated[str, _option("--timezone", "ZONE", "The zone of times that name none.")] = "UTC",
    date_order: Annotated[DateOrder | None, _option("--date-order", None, "How to read 01/02/2024.")] = None,
    time_format: Annotated[
        str | None, _option("--time-format", "FORMAT", "The strptime format of the times, as in %Y%m%d.")
    ] = None,
    delimiter: Annotated[
        str | None, _option("--delimiter", "TEXT", "What parts the cells, if not one of , tab ; | ::")
    ] = None,
    encoding: Annotated[str, _option("--encoding", "NAME", "The encoding of text files, as in cp1252.")] = "utf-8",
) -> ReadOptions:
    return ReadOptions(
        column=_mapping("--column", column or []),
        item_column=_mapping("--item-column", item_column or []),
        select=select,
        items_select=items_select,
        trust_ids=trust_ids,
        columns=_names(columns),
        item_columns=_names(item_columns),
        where=where,
        label=label,
        positive_actions=_names(positive_actions),
        negative_actions=negative_actions_of(negative_actions),
        deletions=deletions,
        skip_bad_rows=skip_bad_rows,
        timezone=timezone,
        date_order=date_order,
        time_format=time_format,
        delimiter=_delimiter(delimiter),
        encoding=encoding,
    )


def _mapping(option: str, pairs: list[str]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not ours or not theirs:
            raise typer.BadParameter(f"{pair!r} is not OURS=YOURS, as in user_id=CustomerID", param_hint=option)
        if mapping.setdefault(ours, theirs) != theirs:
            raise typer.BadParameter(f"{ours!r} is mapped twice", param_hint=option)
    return mapping


def _names(text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()


def _delimiter(text: str | None) -> str | None:
    if text in ("tab", r"\t"):
        return "\t"
    if text and (len(text.encode()) > 4 or set(text) & set('"\r\n')):
        raise typer.BadParameter("must be 1 to 4 bytes, with no quote or line end", param_hint="--delimiter")
    return text


reads_log = option_group("options", _read_options)
