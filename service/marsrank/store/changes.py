"""What the change log's entries hold: the format's byte, then a MessagePack array of changes to the catalogue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from marsrank.arrays import Floats, Ints
from marsrank.events import now_ms
from marsrank.ranker.activity import Activity
from marsrank.store.merge import Added, context_of
from marsrank.store.tables import Table


class Counted(Struct, array_like=True, tag=0):
    """New events, each with its user's events before it."""

    clock_ms: int  # the writer's
    activity: Activity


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
    if users := [(context_of(added.history), added.events) for added in writes if added.events]:
        changes.append(Counted(now_ms(), Activity.of_users(users)))
    skips = [skip for added in writes for skip in added.skips]
    withdrawn = [skip for added in writes for skip in added.withdrawn_skips]
    if skips or withdrawn:
        times_ms, ids, _ = zip(*skips, *withdrawn, strict=True)
        weights = np.array([1] * len(skips) + [-1] * len(withdrawn), np.float32)
        changes.append(Skipped(list(ids), np.array(times_ms), weights))
    return changes
