"""`marsrank import`."""

from pathlib import Path
from typing import TYPE_CHECKING

from typer import echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import Events, Given, Items, uses_store
from marsrank.logs.options import ReadOptions

if TYPE_CHECKING:
    from marsrank.store.settings import StoreSettings


@reads_log
@uses_store
def import_(events: Events, store_options: Given, options: ReadOptions, items: Items = None) -> None:
    """Load a log's histories and items into the store. Safe to repeat."""
    from marsrank.store.settings import StoreSettings

    import_files(events, items, options, StoreSettings.given(**store_options))


def import_files(events: Path, items: Path | None, options: ReadOptions, settings: "StoreSettings") -> None:
    from marsrank.cli.importing import import_log
    from marsrank.logs.reader import open_log

    with open_log(events, items, options) as log:
        echo(str(log.summary))
        import_log(log, settings.store, settings.namespace, settings.max_events, settings.retention_days)


COMMANDS: Commands = {"import": import_}
