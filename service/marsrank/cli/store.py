"""`marsrank import`, `save-deletions` and `apply-deletions`."""

import gc
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import Events, Given, Items, uses_store
from marsrank.logs.options import ReadOptions
from marsrank.store.settings import StoreSettings

if TYPE_CHECKING:
    from marsrank.store.store import Store

DeletionsFile = Annotated[Path, Argument(help="A CSV file of users' hashes and the times of their deletions.")]


@reads_log
@uses_store
def import_(events: Events, store_options: Given, options: ReadOptions, items: Items = None) -> None:
    """Load a log's histories and items into the store. Safe to stop and to repeat."""
    gc.disable()  # loading the libraries would start it dozens of times
    import_files(events, items, options, StoreSettings.given(**store_options))


def import_files(events: Path, items: Path | None, options: ReadOptions, settings: StoreSettings) -> None:
    from marsrank.cli.importing import import_log
    from marsrank.logs.reader import open_log

    with open_log(events, items, options) as log:
        echo(str(log.summary))
        import_log(log, settings)


@uses_store
def save_deletions(file: DeletionsFile, store_options: Given) -> None:
    """Add the store's deletions of users to a file, for `apply-deletions` and for --deletions."""
    from marsrank.store import saved_deletions

    total, new = _run(saved_deletions.save_deletions, file, store_options)
    echo(f"Deleted users in {file}: {total:,} ({new:,} new)")


@uses_store
def apply_deletions(file: DeletionsFile, store_options: Given) -> None:
    """Delete the users of a file from `save-deletions` again, as after a restore. Their later events stay."""
    from marsrank.store import saved_deletions

    total, new = _run(saved_deletions.apply_deletions, file, store_options)
    echo(f"Deletions applied: {total:,} ({new:,} new to the store)")


def _run(job: Callable[["Store", Path], Awaitable[tuple[int, int]]], file: Path, given: Given) -> tuple[int, int]:
    import asyncio

    async def run() -> tuple[int, int]:
        async with settings.open_store() as store:
            return await job(store, file)

    settings = StoreSettings.given(**given)
    echo(f"Store: {settings.check_store()} (namespace {settings.namespace})")
    return asyncio.run(run())


COMMANDS: Commands = {"import": import_, "save-deletions": save_deletions, "apply-deletions": apply_deletions}
