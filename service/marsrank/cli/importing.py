"""`marsrank import`: loads a log's histories and items into the store."""

import uvloop
from duckdb import DuckDBPyConnection
from rich.console import Console
from rich.progress import Progress

from marsrank.logs.reader import Log
from marsrank.store.bulk.batches import sorted_log
from marsrank.store.bulk.loader import Loader
from marsrank.store.changes import ROWS_AT_ONCE
from marsrank.store.store import Store


def import_log(log: Log, store_url: str, namespace: str, max_events: int, retention_days: float) -> None:
    store = Store(store_url, namespace, max_events, retention_days)
    print(f"Store: {store.description} (namespace {namespace})", flush=True)
    print(uvloop.run(_import(log.db, store)), flush=True)


async def _import(db: DuckDBPyConnection, store: Store) -> str:
    console = Console(stderr=True)
    try:
        await store.check()
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Sorting", total=None)
            await store.refresh()
            with sorted_log(db) as log:
                loader = Loader(store, log)
                progress.update(bar, description="Importing items")
                listed = await _import_items(db, loader)
                progress.update(bar, description="Importing events", total=log.rows)
                try:
                    await loader.add_events(log.batches(), lambda batch: progress.advance(bar, batch.rows))
                    await loader.publish()
                finally:
                    loader.hand_over_counts()
    finally:
        await store.close()
    return (
        f"Imported {loader.events:,} events of {log.users:,} users ({loader.new_events:,} new)"
        f" and the attributes of {listed:,} items ({loader.changed_items:,} changed)"
    )


async def _import_items(db: DuckDBPyConnection, loader: Loader) -> int:
    listed = 0
    db.execute("SELECT item_id, attributes FROM items WHERE attributes NOTNULL")
    while rows := db.fetchmany(ROWS_AT_ONCE):
        await loader.add_items(dict(rows))
        listed += len(rows)
    return listed
