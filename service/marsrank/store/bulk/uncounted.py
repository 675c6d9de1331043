"""The rows that an import is about to write, in the form in which it counts them at its end."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from marsrank.arrays import Flags, Ints
from marsrank.ranker.catalog.items import ItemTable
from marsrank.store.merge import Added
from marsrank.store.packed import PackedIds, RowCache, unpack_ids
from marsrank.store.record import Track
from marsrank.store.runs import NEW, OLD, SKIP, WITHDRAWN_SKIP, Runs

_NAME = np.dtype("S23")


class Uncounted(Struct, array_like=True):
    names: bytes  # for each run, the 22 characters of the user's key that name them, and the kind of its new rows
    runs: Runs

    @classmethod
    def of(cls, writes: Mapping[bytes, Added]) -> "Uncounted":
        """`writes` are by the user's key."""
        names, tracks, kinds = [], [], []
        for key, added in writes.items():
            runs = [(NEW, added.track, added.kinds)] if added.events else []
            for kind, skips in (SKIP, added.skips), (WITHDRAWN_SKIP, added.withdrawn_skips):
                if skips:
                    runs.append((kind, Track.of(skips), bytes([kind]) * len(skips)))
            for kind, track, row_kinds in runs:
                names.append(b"%b%d" % (key[1 - _NAME.itemsize :], kind))
                tracks.append(track)
                kinds.append(row_kinds)
        return cls(b"".join(names), Runs.of(tracks, kinds))


class Rows(NamedTuple):
    runs: Ints
    items: Ints  # rows of an ItemTable
    times_ms: Ints
    kinds: Ints

    def take(self, chosen: Flags | Ints) -> "Rows":
        return Rows(*(column[chosen] for column in self))


class UncountedRows:
    """Gathers batches into one log."""

    def __init__(self) -> None:
        self.items, self._cache = ItemTable(), RowCache()
        self._names = bytearray()
        self._parts: list[tuple[Ints, Ints, Ints, Ints]] = []

    def add(self, batch: Uncounted) -> None:
        ids = PackedIds(batch.runs.ids)
        rows, missing = self._cache.find(ids)
        rows[missing] = self.items.add(unpack_ids(ids.take(missing)))
        self._cache.keep(ids, missing, rows[missing])
        self._names += batch.names
        self._parts.append((batch.runs.sizes, rows, batch.runs.times_ms(), batch.runs.row_kinds()))

    def take(self) -> Rows:
        """All rows, with runs in the order of their names, so that how they were batched makes no difference."""
        sizes, *columns = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        self._parts.clear()
        _, runs, copies = np.unique(np.frombuffer(self._names, _NAME), return_inverse=True, return_counts=True)
        rows = Rows(np.repeat(runs.astype(np.int32), sizes), *columns)
        if copies.max() > 1:
            is_twice = np.repeat(copies[runs] > 1, sizes)
            united = self._unite(rows.take(is_twice), sizes[copies[runs] > 1])
            rows = Rows(*map(np.concatenate, zip(rows.take(~is_twice), united, strict=True)))
        return rows.take(np.argsort(rows.runs, kind="stable"))

    def _unite(self, rows: Rows, sizes: Ints) -> Rows:
        """A run is in two batches if an import stopped between noting its rows and writing them, or if the next
        import's log has more of them. A row is then kept once, and is NEW if either batch says so."""
        kinds: dict[tuple[int, int, str, int], int] = {}
        for one_copy in zip(*(np.split(column, np.cumsum(sizes)[:-1]) for column in rows), strict=True):
            earlier: Counter[tuple[int, int, str]] = Counter()  # events that differ only in their action
            for run, item, time_ms, kind in zip(*(column.tolist() for column in one_copy), strict=True):
                row = run, time_ms, self.items.ids[item]
                kinds[*row, earlier[row]] = max(kind, kinds.get((*row, earlier[row]), OLD))
                earlier[row] += 1
        united = sorted(kinds)
        runs, times_ms, ids, _ = zip(*united, strict=True)
        columns = runs, self.items.find(ids), times_ms, [kinds[row] for row in united]
        return Rows(*(np.array(column, old.dtype) for column, old in zip(columns, rows, strict=True)))
