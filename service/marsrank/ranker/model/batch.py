"""Packs queries into arrays of catalogue rows, padded to one shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.ids import IdIndex, JsonIds, find_rows, hash_ids
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.declared import encode_records
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.requests.query import Query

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
    user: Encoded | None  # [B, slots]; None if the version declares none
    context: Encoded | None
    rows: Ints  # of all events and items, with no padding
    t_now_ms: Ints  # int64 [B]
    event_counts: Ints  # int64 [B], how many events the model reads
    event_rows: Ints  # int32 [B, L], newest first; L is at least 1
    times_ms: Ints  # int64 [B, L]
    actions: Ints  # int32 [B, L]
    item_rows: Ints  # int32 [B, N], of the queries' items


def pack(queries: Sequence[Query], vocabulary: Vocabulary, index: IdIndex) -> Batch:
    newest = slice(-vocabulary.model_events, None)
    ids: list[str] = []
    sizes: list[int] = []
    hashed: list[tuple[int, Ints]] = []  # each with its place among the ids
    for query in queries:
        past, items = query.history.items, query.items
        ids += past[newest]
        if type(items) is JsonIds:
            hashed.append((len(ids), items.hashes))
        else:
            ids += items
        sizes += query.t_now_ms, len(past), len(items)
    hashes, parts, start = hash_ids(ids), list[Ints](), 0
    for stop, own in hashed:
        parts += hashes[start:stop], own
        start = stop
    rows = find_rows(index.slots, np.concatenate((*parts, hashes[start:])) if parts else hashes)
    actions = _NO_ACTIONS
    if vocabulary.action_index:
        names = [action for query in queries for action in query.history.actions[newest]]
        actions = np.fromiter(map(vocabulary.action_index.get, names, repeat(UNKNOWN_ACTION)), np.int32, len(names))
    times_ms = np.concatenate([query.history.times_ms for query in queries], dtype=np.int64)
    padded: Any = _pad(np.array(sizes, np.int64), rows, times_ms, actions, vocabulary.model_events)

    user = context = None
    if vocabulary.user.features:
        user = encode_records(vocabulary.user, [query.user_features for query in queries], "user_features")
    if vocabulary.context.features:
        context = encode_records(vocabulary.context, [query.context for query in queries], "context")
    return Batch(queries, user, context, rows, *padded)


@kernel
def _pad(sizes: Ints, rows: Ints, times_ms: Ints, actions: Ints, model_events: int) -> tuple[Ints, ...]:
    """`rows` has each query's events, oldest first, and then its items."""
    t_now_ms, stored, listed = sizes[0::3].copy(), sizes[1::3], sizes[2::3]
    users, event_counts, length, width = len(stored), np.empty(len(stored), np.int64), 1, 0
    for user in range(users):
        event_counts[user] = min(stored[user], model_events)
        length, width = max(length, event_counts[user]), max(width, listed[user])
    event_rows, event_times = np.zeros((users, length), np.int32), np.zeros((users, length), np.int64)
    event_actions, item_rows = np.zeros((users, length), np.int32), np.zeros((users, width), np.int32)
    row_end = time_end = action_end = 0
    for user in range(users):
        row_end += event_counts[user]
        time_end += stored[user]
        action_end += event_counts[user]
        for back in range(event_counts[user]):
            event_rows[user, back] = rows[row_end - 1 - back]
            event_times[user, back] = times_ms[time_end - 1 - back]
            if len(actions):
                event_actions[user, back] = actions[action_end - 1 - back]
        for place in range(listed[user]):
            item_rows[user, place] = rows[row_end + place]
        row_end += listed[user]
    return t_now_ms, event_counts, event_rows, event_times, event_actions, item_rows
