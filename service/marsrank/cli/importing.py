"""Runs an import under a progress bar, and prints what it did."""

import gc

import uvloop
from rich.console import Console
from rich.progress import Progress

from marsrank.logs.reader import Log
from marsrank.store.importing.batches import sorted_log
from marsrank.store.importing.loader import Loader, OnProgress, Totals
from marsrank.store.settings import StoreSettings


def import_log(log: Log, settings: StoreSettings) -> None:
    print(f"Store: {settings.check_store()} (namespace {settings.namespace})", flush=True)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Sorting", total=1)
        totals = uvloop.run(
            _import(log, settings, lambda step, done: progress.update(bar, description=step, completed=done))
        )
    skips = f", {totals.skips:,} rows with label 0 ({totals.new_skips:,} new)" if totals.skips else ""
    print(
        f"Imported {totals.events:,} events of {totals.users:,} users ({totals.new_events:,} new){skips}"
        f" and the attributes of {totals.items:,} items ({totals.changed_items:,} changed)",
        flush=True,
    )


async def _import(log: Log, settings: StoreSettings, on_progress: OnProgress) -> Totals:
    gc.disable()  # it would walk each batch's rows again and again, and they hold no cycles
    try:
        async with settings.open_store() as store:
            with sorted_log(log.db) as ordered:
                return await Loader(store, log.db, ordered, on_progress).run()
    finally:
        gc.enable()
