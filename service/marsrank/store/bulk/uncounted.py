"""The events that an import is about to write, in the form in which it counts them at its end."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from marsrank.arrays import Flags, Ints
from marsrank.events import Event
from marsrank.ranker.activity import Activity
from marsrank.ranker.items import ItemTable
from marsrank.store.merge import Added, context_of

# The kinds of row. OLD ones have been counted, and are there because they come before or after NEW ones.
OLD, NEW, SKIP, WITHDRAWN_SKIP = range(4)


class Uncounted(Struct, array_like=True):
    """The rows of some users, one user after another. A user's OLD and NEW rows are in the order of their history."""

    user_hashes: bytes  # 16 bytes a user
    sizes: Ints  # [users]
    ids: list[str]  # distinct
    items: Ints  # [rows], places in ids
    times_ms: Ints  # [rows]
    kinds: bytes  # [rows]

    @classmethod
    def of(cls, writes: Mapping[bytes, Added]) -> "Uncounted":
        """`writes` are by the user's hash."""
        hashes, sizes, kinds = bytearray(), [], bytearray()
        rows: list[Event] = []
        for user_hash, (history, new, skips, withdrawn) in writes.items():
            start = len(rows)
            if new and history.items:
                merged, is_new = sorted([*context_of(history).events(), *new]), set(new).__contains__
                rows += merged
                kinds += bytes(map(is_new, merged))
            else:
                rows += new
                kinds += bytes([NEW]) * len(new)
            if skips or withdrawn:
                rows += [*skips, *withdrawn]
                kinds += bytes([SKIP] * len(skips) + [WITHDRAWN_SKIP] * len(withdrawn))
            if len(rows) > start:
                hashes += user_hash
                sizes.append(len(rows) - start)
        places: dict[str, int] = defaultdict(count().__next__)
        items = np.fromiter(map(places.__getitem__, map(itemgetter(1), rows)), np.int32, len(rows))
        times_ms = np.fromiter(map(itemgetter(0), rows), np.int64, len(rows))
        return cls(bytes(hashes), np.array(sizes, np.int32), list(places), items, times_ms, bytes(kinds))


class Rows(NamedTuple):
    users: Ints
    items: Ints  # rows of an ItemTable
    times_ms: Ints
    kinds: Ints

    def take(self, chosen: Flags | Ints) -> "Rows":
        return Rows(*(column[chosen] for column in self))


class UncountedRows:
    """Gathers batches into one log."""

    def __init__(self) -> None:
        self.items = ItemTable()
        self._hashes = bytearray()
        self._parts: list[tuple[Ints, Ints, Ints, Ints]] = []

    def add(self, batch: Uncounted) -> None:
        rows = self.items.add(batch.ids).astype(np.int32)
        self._hashes += batch.user_hashes
        self._parts.append((batch.sizes, rows[batch.items], batch.times_ms, np.frombuffer(batch.kinds, np.uint8)))

    def take(self) -> Rows:
        """All rows, with users in the order of their hashes, so that how they were batched makes no difference."""
        sizes, *columns = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        self._parts.clear()
        _, users, batches = np.unique(np.frombuffer(self._hashes, "S16"), return_inverse=True, return_counts=True)
        rows = Rows(np.repeat(users.astype(np.int32), sizes), *columns)
        if batches.max() > 1:
            is_twice = np.repeat(batches[users] > 1, sizes)
            united = self._unite(rows.take(is_twice), sizes[batches[users] > 1])
            rows = Rows(*map(np.concatenate, zip(rows.take(~is_twice), united, strict=True)))
        return rows.take(np.argsort(rows.users, kind="stable"))

    def _unite(self, rows: Rows, sizes: Ints) -> Rows:
        """A user is in two batches if an import stopped between noting their rows and writing them, or if the next
        import's log has more of them. A row is then kept once, and is NEW if either batch says so."""
        kinds: dict[tuple[int, int, str, int, int], int] = {}
        for batch in zip(*(np.split(column, np.cumsum(sizes)[:-1]) for column in rows), strict=True):
            earlier: Counter[tuple[int, int, str, int]] = Counter()  # events that differ only in their action
            for user, item, time_ms, kind in zip(*(column.tolist() for column in batch), strict=True):
                row = user, time_ms, self.items.ids[item], max(kind, NEW)
                kinds[*row, earlier[row]] = max(kind, kinds.get((*row, earlier[row]), OLD))
                earlier[row] += 1
        united = sorted(kinds)
        users, times_ms, ids, _, _ = zip(*united, strict=True)
        columns = users, self.items.find(ids), times_ms, [kinds[row] for row in united]
        return Rows(*(np.array(column, old.dtype) for column, old in zip(columns, rows, strict=True)))


def activities(rows: Rows, item_ids: Sequence[str]) -> tuple[Activity, Activity]:
    """What to take back and what to count. A NEW event changes what precedes the OLD ones after it, so those are taken
    back and counted again, and the order in which files are imported does not matter."""
    rows = rows.take(rows.kinds <= NEW) if (rows.kinds > NEW).any() else rows
    is_old = rows.kinds == OLD
    # Users are in rising order, so the highest one with a NEW row so far is this one only from their first NEW row on.
    is_counted = np.maximum.accumulate(np.where(is_old, np.int32(-1), rows.users)) == rows.users
    return _activity(rows.take(is_old), is_counted[is_old], item_ids), _activity(rows, is_counted, item_ids)


def _activity(rows: Rows, is_counted: Flags, item_ids: Sequence[str]) -> Activity:
    whole = Activity.of_log(item_ids, rows.users, rows.items, rows.times_ms)
    return replace(whole, counted=whole.counted[is_counted[whole.counted]])
