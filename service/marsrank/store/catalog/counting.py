"""Counts users' runs into a catalogue's trend, skips and links."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from marsrank.arrays import Ints
from marsrank.cores import cores
from marsrank.events import EARLIEST_MS
from marsrank.ranker.catalog.activity import NEW, Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.fatigue import Lesson
from marsrank.ranker.ids import find_rows
from marsrank.ranker.usual_kernels import helpers_compile
from marsrank.store.changes import ActionsUsed, Change, Clicked, Run, Skipped, Taught
from marsrank.store.errors import StoreError
from marsrank.store.packed import hash_packed_ids, packed_ids_at, unpack_times
from marsrank.store.users.record import Track

_EVENTS_IN_STEP, _EVENTS_IN_BULK_STEP = 512, 200_000
_RUNS_AT_ONCE = 5000
# Each thread of the links goes through all events, so more would gain little.
_THREADS = (1, 2, 4)
# Gives the present if a time is far ahead of it, and otherwise 0.
Latest = Callable[[int], Awaitable[int]]


class RunCounter:
    """It works in short steps, so that requests are served in between. Its callers must take turns."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def add_items(self, ids: Sequence[str]) -> Ints:
        """As `Catalog.add`, but tables that must grow are copied on a thread."""
        rows = self._catalog.items.find(ids)
        if not (missing := len(rows) - int(np.count_nonzero(rows))):
            return rows
        if not self._catalog.has_room(size := len(self._catalog.items.ids) + missing):
            await asyncio.to_thread(self._catalog.reserve, size)
        return self._catalog.add(ids)

    async def activity(
        self, runs: Sequence[Run], latest: Latest | None = None, is_linked: bool = True
    ) -> tuple[Activity, Ints]:
        """With the rows by which it is to be counted."""
        parts = [await self._rows(runs[start : start + _RUNS_AT_ONCE]) for start in range(0, len(runs), _RUNS_AT_ONCE)]
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
        sizes, kinds = [len(run.kinds) for run in runs], bytearray().join([run.kinds for run in runs])
        time_sizes, times = bytes([run.time_size for run in runs]), b"".join([run.times for run in runs])
        if len(rows) != len(kinds) or len(times) != sum(map(int.__mul__, sizes, time_sizes)):
            raise StoreError("an entry of a log in the store is damaged")  # kernels check no index
        gaps_ms, counts = np.full(len(rows), np.inf, np.float32), np.array(sizes, np.int32)
        for run, start in zip(runs, accumulate(sizes, initial=0), strict=False):
            for place, gap_ms in run.repeats:
                gaps_ms[start + place] = gap_ms
        times_ms = unpack_times(times, counts, time_sizes)
        if latest and (present_ms := await latest(int(times_ms.max()))):
            np.minimum(times_ms, present_ms, out=times_ms)
        return Activity.of_changes(counts, rows, times_ms, np.frombuffer(kinds, np.uint8), gaps_ms, is_linked), rows

    async def count(self, activity: Activity, rows: Ints) -> None:
        for start in range(0, len(activity.counted), _EVENTS_IN_STEP):
            if start:
                await asyncio.sleep(0)
            self._catalog.count(activity.part(start, start + _EVENTS_IN_STEP), rows)

    async def count_reports(self, changes: Sequence[Change], latest: Latest | None = None) -> None:
        """All but the events, which must have been counted."""
        catalog = self._catalog
        if runs := [change.run for change in changes if isinstance(change, Skipped)]:
            activity, rows = await self.activity(runs, latest, is_linked=False)
            counted, places = activity.counted, b"".join([run.places.ljust(len(run.kinds), b"\xff") for run in runs])
            sources, weights = activity.items[counted], activity.weights[counted]
            catalog.count_skips(
                rows[sources], activity.times_ms[counted], weights, np.frombuffer(places, np.uint8)[sources]
            )
        if clicked := [item for change in changes if isinstance(change, Clicked) for item in change.ids]:
            catalog.showings.count_clicks(await self.add_items(clicked))
        for change in changes:
            if isinstance(change, Taught):
                catalog.fatigue.learn(change.lesson, catalog.showings.click_rate)
            elif isinstance(change, ActionsUsed):
                catalog.note_actions(change.actions)

    async def count_in_bulk(
        self, runs: list[Run], on_progress: Callable[[float], None], only_links: bool = False
    ) -> None:
        """In order of time, as training does. It uses threads, so nothing may read the catalogue meanwhile."""
        if not runs:
            return
        catalog, shares = self._catalog, max(count for count in _THREADS if count <= cores())
        # Whole histories go in an order of their own, so that how they were batched makes no difference. The other
        # runs may take back what an earlier one has counted, so they keep theirs.
        whole = sorted([run for run in runs if min(run.kinds) == NEW], key=lambda run: (run.ids, run.times))
        activity, rows = await self.activity(whole + [run for run in runs if min(run.kinds) != NEW])
        del whole, runs[:]
        activity = await asyncio.to_thread(replace(activity, items=rows[activity.items]).in_order_of_time)
        rows = np.arange(len(catalog.items.ids), dtype=np.int32)
        linkable = catalog.linkable(rows)
        for start in range(0, len(activity.counted), _EVENTS_IN_BULK_STEP):
            on_progress(start / len(activity.counted))
            part = activity.part(start, start + _EVENTS_IN_BULK_STEP)
            jobs = [asyncio.to_thread(catalog.links.count, part, linkable, own, shares) for own in range(shares)]
            await asyncio.gather(*jobs, *([] if only_links else [asyncio.to_thread(catalog.trend.count, part, rows)]))

    async def _rows(self, runs: Sequence[Run]) -> Ints:
        packed = b"".join([run.ids for run in runs])
        rows = find_rows(self._catalog.items.rows.slots, hash_packed_ids(packed))
        if len(absent := np.flatnonzero(rows < 0)):
            _, first, numbers = np.unique(-rows[absent], return_index=True, return_inverse=True)
            rows[absent] = (await self.add_items(packed_ids_at(packed, absent[first])))[numbers]
        if len(runs) == _RUNS_AT_ONCE:
            await asyncio.sleep(0)
        return rows


async def warm_up() -> None:
    """Runs each kernel that following uses, so that no request waits for one to be compiled or loaded."""
    catalog, run = Catalog(), Track.of([(EARLIEST_MS, "a", ""), (EARLIEST_MS, "b", "")]).newest(bytes([NEW, NEW]))
    counter, rows = RunCounter(catalog), np.arange(3, dtype=np.int32)
    catalog.add(["a", "b"])
    catalog.links.merge(rows, catalog.links.export(rows), rows)
    if helpers_compile():
        return
    await counter.count(*await counter.activity([run]))
    catalog.fatigue.learn(Lesson(False, True, bytes(1), [], [], b"", []), catalog.showings.click_rate)
    catalog.delete(["a"])
