"""Which items give up their rows: deleted ones, and ids of which nothing is known but a few old events."""

import numpy as np

from marsrank.arrays import Flags
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS

FADING_RATE, FADED_BELOW = HALF_LIVES_DAYS.index(120.0), 0.5
# Every worker must load a new catalogue to be rid of rows, so it waits until it is rid of this many, and this share.
LEAST_ROWS, LEAST_SHARE = 1000, 0.2


def forgettable(catalog: Catalog, in_models: Flags, most_bare_items: int) -> Flags | None:
    """By row; None if they are too few to be worth it. An id is bare if it was never posted and no model knows it."""
    size, trend, skips = catalog.links.size, catalog.trend, catalog.skips
    in_models, deleted = with_room(in_models, size)[:size], catalog.items.deleted[:size]
    bare = np.flatnonzero(~(catalog.items.posted[:size] | deleted | in_models))[1:]
    at_ms = max(trend.newest_ms, skips.newest_ms)
    counts = sum(one.counts[bare, FADING_RATE] * one.left(at_ms)[FADING_RATE] for one in (trend, skips))
    strengths, gone = np.asarray(counts), deleted.copy()
    gone[bare[strengths < FADED_BELOW]] = True
    if (extra := len(bare) - most_bare_items) > 0:
        gone[bare[np.argpartition(strengths, extra - 1)[:extra]]] = True
    return gone if np.count_nonzero(gone & ~in_models) >= max(LEAST_ROWS, LEAST_SHARE * size) else None
