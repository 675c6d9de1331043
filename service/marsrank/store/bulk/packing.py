"""What `merge` would make of each user of a batch if the store had no record of them, for all of them at once."""

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from marsrank.arrays import Ints
from marsrank.store.bulk.batches import Batch
from marsrank.store.record import HEADER, MILLISECONDS_SIZE, SECONDS_SIZE, fits_seconds, pack_items, pack_slots
from marsrank.store.stamps import STAMP_SIZE

_MOST_ACTIONS = 63  # a user's set of actions is the bits of one integer


def packed_sizes(item_ids: NDArray[np.object_]) -> Ints:
    return np.fromiter(map(len, map(msgpack.Encoder().encode, item_ids)), np.int32, len(item_ids))


def first_records(batch: Batch, item_sizes: Ints, max_events: int) -> list[bytes] | None:
    """Each user's record without its stamp; None if the log has too many kinds of action for this short cut."""
    if len(batch.action_names) > _MOST_ACTIONS:
        return None
    starts, ends = batch.bounds[:-1], batch.bounds[1:]
    counts = np.minimum(ends - starts, max_events)
    cuts = ends - counts
    trimmed_from = np.where(cuts > starts, batch.times_ms[starts], 0)
    trimmed_until = np.where(cuts > starts, batch.times_ms[cuts - 1], 0)
    kept = np.arange(len(batch.times_ms)) >= np.repeat(cuts, ends - starts)
    bounds = np.append(0, np.cumsum(counts))

    action_bits = 1 << batch.actions[kept]
    action_sets = np.bitwise_or.reduceat(action_bits, bounds[:-1])
    codes = np.bitwise_count(np.repeat(action_sets, counts) & (action_bits - 1)).astype(np.int64)
    table_of = {
        bits: msgpack.encode([name for place, name in enumerate(batch.action_names) if bits >> place & 1])
        for bits in np.unique(action_sets).tolist()
    }
    tables = map(table_of.__getitem__, action_sets.tolist())

    times_ms, slot_bounds = batch.times_ms[kept], bounds.tolist()
    in_seconds = np.logical_and.reduceat(fits_seconds(times_ms), bounds[:-1])
    time_sizes = np.where(in_seconds, SECONDS_SIZE, MILLISECONDS_SIZE).tolist()
    slots = {size: pack_slots(times_ms, codes, size) for size in set(time_sizes)}
    items = pack_items(batch.item_ids[batch.items[kept]].tolist())
    item_bounds = np.append(0, np.cumsum(item_sizes[batch.items[kept]]))[bounds].tolist()
    users = zip(counts.tolist(), time_sizes, tables, trimmed_from.tolist(), trimmed_until.tolist(), strict=True)
    return [
        HEADER.pack(b"", count, size, HEADER.size + len(table), 0, oldest, newest)[STAMP_SIZE:]
        + table
        + slots[size][slot_bounds[user] * (size + 1) : slot_bounds[user + 1] * (size + 1)]
        + items[item_bounds[user] : item_bounds[user + 1]]
        for user, (count, size, table, oldest, newest) in enumerate(users)
    ]
