"""Packs queries into arrays of catalogue rows, padded to one shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.declared import encode_records
from marsrank.ranker.features import Encoded, FeatureGroup
from marsrank.ranker.kernels import kernel
from marsrank.ranker.query import Query

UNKNOWN_ACTION = 0
_NO_ACTIONS = np.zeros(0, np.int32)


class Vocabulary(NamedTuple):
    """What a version reads from a query."""

    model_events: int
    action_index: Mapping[str, int]  # from 1 on
    user: FeatureGroup
    context: FeatureGroup


@dataclass(slots=True)
class Batch:
    """Padding is 0. Each id that the catalogue lacks has a negative row of its own, which holds for this batch."""

    queries: Sequence[Query]
    t_now_ms: Ints  # int64 [B]
    event_counts: Ints  # int64 [B], how many events the model reads
    event_rows: Ints  # int32 [B, L], newest first; L is at least 1
    times_ms: Ints  # int64 [B, L]
    actions: Ints  # int32 [B, L]
    item_rows: Ints  # int32 [B, N], of the queries' items
    user: Encoded | None  # [B, slots]; None if the version declares none
    context: Encoded | None
    # With no padding: for each query its events, oldest first, and then its items.
    ids: list[str]
    rows: Ints
    ends: Ints  # [B, 2], where each query's events and its items end in `ids`


def pack(queries: Sequence[Query], vocabulary: Vocabulary, row_of: Mapping[str, int]) -> Batch:
    newest = slice(-vocabulary.model_events, None)
    ids: list[str] = []
    sizes: list[int] = []
    for query in queries:
        past = query.history.items
        ids += past[newest]
        ids += query.items
        sizes += query.t_now_ms, len(past), len(query.items)
    rows = np.fromiter(map(row_of.get, ids, repeat(0)), np.int32, len(ids))
    if np.count_nonzero(rows) < len(ids):
        _number_absent(ids, rows)
    actions = _NO_ACTIONS
    if vocabulary.action_index:
        names = [action for query in queries for action in query.history.actions[newest]]
        actions = np.fromiter(map(vocabulary.action_index.get, names, repeat(UNKNOWN_ACTION)), np.int32, len(names))
    times_ms = np.concatenate([query.history.times_ms for query in queries], dtype=np.int64)
    *padded, ends = _pad(np.array(sizes, np.int64), rows, times_ms, actions, vocabulary.model_events)

    user = context = None
    if vocabulary.user.features:
        user = encode_records(vocabulary.user, [query.user_features for query in queries], "user_features")
    if vocabulary.context.features:
        context = encode_records(vocabulary.context, [query.context for query in queries], "context")
    return Batch(queries, *padded, user, context, ids, rows, ends)  # type: ignore[call-arg, arg-type]


def _number_absent(ids: list[str], rows: Ints) -> None:
    numbers: dict[str, int] = {}
    places = np.flatnonzero(rows == 0)
    rows[places] = [numbers.setdefault(ids[place], ~len(numbers)) for place in places.tolist()]


@kernel
def _pad(sizes: Ints, rows: Ints, times_ms: Ints, actions: Ints, model_events: int) -> tuple[Ints, ...]:
    t_now_ms, stored, item_counts = sizes[0::3].copy(), sizes[1::3], sizes[2::3]
    event_counts = np.minimum(stored, model_events)
    shape = len(stored), max(1, event_counts.max())
    event_rows, event_times, event_actions = (
        np.zeros(shape, np.int32),
        np.zeros(shape, np.int64),
        np.zeros(shape, np.int32),
    )
    item_rows, ends = np.zeros((len(stored), item_counts.max()), np.int32), np.empty((len(stored), 2), np.int64)
    row_end = time_end = action_end = 0
    for user, events in enumerate(event_counts):
        row_end += events
        time_end += stored[user]
        action_end += events
        for back in range(events):
            event_rows[user, back] = rows[row_end - 1 - back]
            event_times[user, back] = times_ms[time_end - 1 - back]
            if len(actions):
                event_actions[user, back] = actions[action_end - 1 - back]
        for place in range(item_counts[user]):
            item_rows[user, place] = rows[row_end + place]
        ends[user, 0] = row_end
        row_end += item_counts[user]
        ends[user, 1] = row_end
    return t_now_ms, event_counts, event_rows, event_times, event_actions, item_rows, ends
