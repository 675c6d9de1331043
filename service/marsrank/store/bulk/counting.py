"""Counts an import's events in order of time, as training does, into a table that every worker then merges."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marsrank.cores import cores
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.store import tables
from marsrank.store.bulk.uncounted import Rows, UncountedRows
from marsrank.store.runs import NEW, SKIP, WITHDRAWN_SKIP
from marsrank.store.tables import ChunkMaker, IdsChunk

_EVENTS_IN_STEP = 200_000
# Each thread of the links goes through all events, so more would gain little.
_THREADS = (1, 2, 4)


async def count_table(
    uncounted: UncountedRows, on_progress: Callable[[float], None], only_links: bool = False
) -> list[ChunkMaker]:
    """The long steps run on a thread, so that the import's lease is renewed meanwhile."""
    ids = uncounted.items.ids
    if len(ids) == 1:
        return []
    numbers = np.arange(len(ids), dtype=np.int32)
    chunks = tables.in_chunks(lambda rows: IdsChunk(ids[rows[0] : rows[-1] + 1]), numbers[1:], tables.ITEMS_IN_CHUNK)
    rows, shares = await asyncio.to_thread(uncounted.take), max(count for count in _THREADS if count <= cores())
    taken_back, counted = await asyncio.to_thread(_activities, rows, ids)
    for sign, activity, skips in (-1, taken_back, WITHDRAWN_SKIP), (1, counted, SKIP):
        skipped = rows.take(rows.kinds == skips)
        if not len(activity.counted) + len(skipped.items):
            continue
        catalog = Catalog(uncounted.items)
        catalog.cover(len(ids))
        catalog.skips.count_events(skipped.items, skipped.times_ms, np.ones(len(skipped.items)))
        for start in range(0, len(activity.counted), _EVENTS_IN_STEP):
            on_progress(start / len(activity.counted))
            part = activity.part(start, start + _EVENTS_IN_STEP)
            links = (asyncio.to_thread(catalog.links.count, part, numbers, own, shares) for own in range(shares))
            await asyncio.gather(asyncio.to_thread(catalog.trend.count, part, numbers), *links)
        chunks += tables.link_chunks(catalog.links, numbers, sign)
        if not only_links:
            chunks += tables.trend_chunks(catalog.trend, False, numbers, sign)
            chunks += tables.trend_chunks(catalog.skips, True, numbers, sign)
    return chunks


def _activities(rows: Rows, ids: list[str]) -> tuple[Activity, Activity]:
    """What to take back and what to count. Each gets its own table, since an empty one has nothing to give."""
    whole = Activity.of_changes(ids, np.bincount(rows.runs), rows.items, rows.times_ms, rows.kinds == NEW)
    is_taken_back = np.signbit(whole.weights)[whole.counted]
    np.abs(whole.weights, out=whole.weights)
    return replace(whole, counted=whole.counted[is_taken_back]), replace(whole, counted=whole.counted[~is_taken_back])
