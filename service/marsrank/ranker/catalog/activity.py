"""Events on their way into the trend and the links, each with the same user's events before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS, Event
from marsrank.ranker.kernels import kernel
from marsrank.ranker.requests.history import History
from marsrank.ranker.routes import STORED_EVENTS

# An event is linked to this many before it, or to more if they are all in its basket.
LINKED_EVENTS, LINKED_IN_BASKET = 20, 60
# A user who has an item again counts in full only after this long. So nobody can flood the trend or the links.
REPEAT_COUNTS_AFTER_MS = 14 * DAY_MS


@dataclass(frozen=True)
class Activity:
    """Runs of entries, one user's at a time and oldest first. Entries that are not `counted` are only context."""

    item_ids: Sequence[str]  # distinct
    items: Ints  # int32 [entries], places in item_ids
    times_ms: Ints  # int64 [entries]
    before: Ints  # uint8 [entries], how many entries of the same run precede it, up to LINKED_IN_BASKET
    weights: Floats  # float32 [entries]; a negative one takes back what was counted earlier
    counted: Ints  # int32, the entries to count, in order of time

    @classmethod
    def of_log(cls, item_ids: Sequence[str], users: Ints, items: Ints, times_ms: Ints) -> "Activity":
        """Whole histories that were never counted: distinct events, ordered by user and then as a history is."""
        items, times_ms = np.ascontiguousarray(items, np.int32), np.ascontiguousarray(times_ms, np.int64)
        before, gaps_ms = _runs(np.ascontiguousarray(users, np.int32), items, times_ms, len(item_ids))
        return cls(item_ids, items, times_ms, before, _weights(gaps_ms), _by_time(times_ms))

    @classmethod
    def of_changes(
        cls, item_ids: Sequence[str], sizes: Ints, items: Ints, times_ms: Ints, is_new: Flags, keys: Ints | None = None
    ) -> "Activity":
        """Histories of these sizes, one after another, in which all but the new events have been counted.

        A late event changes what precedes the events after it. Those are taken back and counted again, so the order
        of arrival does not matter. If an item has several numbers in `items`, `keys` must tell which are the same.
        """
        keys = np.asarray(items if keys is None else keys, np.int64)
        sources, before, gaps_ms, counted = _changed_runs(np.asarray(sizes, np.int32), keys, times_ms, is_new)
        items, times_ms = np.asarray(items[sources], np.int32), times_ms[sources]
        return cls(item_ids, items, times_ms, before, _weights(gaps_ms), counted[_by_time(times_ms[counted])])

    @classmethod
    def of_users(cls, changes: Iterable[tuple[History, Sequence[Event]]]) -> "Activity":
        """For each user, the history that was counted so far and distinct events that it lacks."""
        runs = [sorted([*zip(old.events(), repeat(False)), *zip(new, repeat(True))]) for old, new in changes]
        places: dict[str, int] = {}
        rows = [(places.setdefault(item, len(places)), ms, is_new) for run in runs for (ms, item, _), is_new in run]
        items, times_ms, is_new = np.array(rows, np.int64).reshape(-1, 3).T.copy()
        return cls.of_changes(list(places), np.array(list(map(len, runs))), items, times_ms, is_new > 0)

    def part(self, start: int, stop: int) -> "Activity":
        """Some of the counted entries. Counting the parts in order gives what counting the whole does."""
        return replace(self, counted=self.counted[start:stop])


def _weights(gaps_ms: Floats) -> Floats:
    """From the time since the user last had the item."""
    gaps_ms /= np.float32(REPEAT_COUNTS_AFTER_MS)
    return np.minimum(gaps_ms, 1, out=gaps_ms)


def _by_time(times_ms: Ints) -> Ints:
    """A stable order. For a whole log, sorting keys that end in their place is several times quicker than `argsort`."""
    bits = len(times_ms).bit_length()
    if bits < 12 or np.ptp(times_ms) >> (63 - bits):
        return np.argsort(times_ms, kind="stable").astype(np.int32)
    keys: Ints = (times_ms - times_ms.min()) << bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    keys &= (1 << bits) - 1
    return keys.astype(np.int32)


@kernel
def _runs(users: Ints, items: Ints, times_ms: Ints, item_count: int) -> tuple[Ints, Floats]:
    before, gaps_ms = np.empty(len(users), np.uint8), np.empty(len(users), np.float32)
    last_entry, start = np.full(item_count, -1, np.int64), 0
    for entry in range(len(users)):
        if users[entry] != users[start]:
            start = entry
        last = last_entry[items[entry]]
        is_repeat = last >= max(start, entry - STORED_EVENTS)
        gaps_ms[entry] = times_ms[entry] - times_ms[last] if is_repeat else REPEAT_COUNTS_AFTER_MS
        before[entry], last_entry[items[entry]] = min(entry - start, LINKED_IN_BASKET), entry
    return before, gaps_ms


@kernel
def _changed_runs(sizes: Ints, keys: Ints, times_ms: Ints, is_new: Flags) -> tuple[Ints, Ints, Floats, Ints]:
    """Each entry's place in the input, `before`, and its gap with the sign of its weight; then the counted entries."""
    sources, counted = np.empty(2 * len(keys), np.int32), np.empty(2 * len(keys), np.int32)
    before, gaps_ms = np.zeros(2 * len(keys), np.uint8), np.zeros(2 * len(keys), np.float32)
    run = np.empty(len(keys), np.int32)
    entries = counts = end = 0
    for size in sizes:
        begin, end = end, end + size
        first = 0
        while first < size and not is_new[begin + first]:
            first += 1
        for sign in 1, -1:  # the history as it is now, and then as it was
            length = 0
            for event in range(begin, end):
                run[length] = event
                length += sign > 0 or not is_new[event]
            if length <= first:
                break
            start = max(0, first - LINKED_EVENTS)
            while start and first - start < LINKED_IN_BASKET and times_ms[run[start - 1]] == times_ms[run[first]]:
                start -= 1
            for place in range(start, length):
                sources[entries] = event = run[place]
                if place >= first:
                    gap_ms = REPEAT_COUNTS_AFTER_MS
                    for back in range(place - 1, max(0, place - STORED_EVENTS) - 1, -1):
                        if keys[run[back]] == keys[event]:
                            gap_ms = min(gap_ms, times_ms[event] - times_ms[run[back]])
                            break
                    before[entries], gaps_ms[entries] = min(place - start, LINKED_IN_BASKET), sign * float(gap_ms)
                    counted[counts] = entries
                    counts += 1
                entries += 1
    return sources[:entries], before[:entries], gaps_ms[:entries], counted[:counts]
