"""What the change log's entries hold: the format's byte, then a MessagePack array of changes to the catalogue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from marsrank.arrays import Floats, Ints
from marsrank.events import now_ms
from marsrank.ranker.catalog.activity import Activity
from marsrank.store.merge import Added
from marsrank.store.packed import PackedIds
from marsrank.store.runs import NEW, Runs
from marsrank.store.tables import Table


class Counted(Struct, array_like=True, tag=0):
    """New events, each with its user's events before it: an Activity, with an id for every entry."""

    clock_ms: int  # the writer's
    ids: bytes
    times_ms: Ints
    before: Ints
    weights: Floats
    counted: Ints

    @classmethod
    def of(cls, runs: Runs) -> "Counted":
        ids, is_new = PackedIds(runs.ids), runs.row_kinds() == NEW
        found = Activity.of_changes((), runs.sizes, np.arange(len(is_new)), runs.times_ms(), is_new, ids.hashes)
        return cls(now_ms(), ids.take(found.items), found.times_ms, found.before, found.weights, found.counted)

    def activity(self) -> Activity:
        """To be counted with the rows of `ids`."""
        entries = np.arange(len(self.times_ms), dtype=np.int32)
        return Activity((), entries, self.times_ms, self.before, self.weights, self.counted)


class Skipped(Struct, array_like=True, tag=1):
    ids: list[str]
    times_ms: Ints
    weights: Floats  # 1, or -1 for a skip that a click takes back


class Described(Struct, array_like=True, tag=2):
    ids: list[str]
    records: list[dict[str, Any]]
    only_gaps: bool = False


class Deleted(Struct, array_like=True, tag=3):
    ids: list[str]


class Imported(Struct, array_like=True, tag=4):
    """All that an import counted. One entry names it, so it is in the catalogue whole or not at all."""

    clock_ms: int
    table: Table


class LinksCleared(Struct, array_like=True, tag=5):
    pass


Change = Counted | Skipped | Described | Deleted | Imported | LinksCleared


def to_changes(writes: Sequence[Added]) -> list[Change]:
    changes: list[Change] = []
    if runs := [added for added in writes if added.events]:
        changes.append(Counted.of(Runs.of([added.track for added in runs], [added.kinds for added in runs])))
    skips = [skip for added in writes for skip in added.skips]
    withdrawn = [skip for added in writes for skip in added.withdrawn_skips]
    if skips or withdrawn:
        times_ms, ids, _ = zip(*skips, *withdrawn, strict=True)
        weights = np.array([1] * len(skips) + [-1] * len(withdrawn), np.float32)
        changes.append(Skipped(list(ids), np.array(times_ms), weights))
    return changes
