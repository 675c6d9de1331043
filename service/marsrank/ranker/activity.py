"""Events on their way into the trend and the links, each with the same user's events before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS, Event
from marsrank.ranker.history import History
from marsrank.ranker.kernels import kernel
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
    def of_users(cls, changes: Iterable[tuple[History, Sequence[Event]]]) -> "Activity":
        """For each user, the history that was counted so far and distinct events that it lacks.

        A late event changes what precedes the events after it. Those are taken back and counted again, so the order
        of arrival does not matter.
        """
        runs = _Runs()
        for history, events in changes:
            if not events:
                continue
            events = sorted(events)
            times_ms = history.times_ms.tolist()
            kept = len(times_ms)
            while kept and (times_ms[kept - 1], history.items[kept - 1], history.actions[kept - 1]) > events[0]:
                kept -= 1
            if kept < len(times_ms):
                events = sorted(history[kept:].events() + events)
            new_times_ms, new_items, _ = zip(*events, strict=True)
            runs.add([*history.items[:kept], *new_items], [*times_ms[:kept], *new_times_ms], kept, 1)
            if kept < len(times_ms):
                runs.add(history.items, times_ms, kept, -1)

        places = dict(zip(dict.fromkeys(runs.items), count(), strict=False))
        items = np.fromiter(map(places.__getitem__, runs.items), np.int32, len(runs.items))
        times, counted = np.array(runs.times_ms, np.int64), np.array(runs.counted, np.int32)
        before, weights = np.zeros(len(items), np.uint8), np.zeros(len(items), np.float32)
        before[counted] = runs.before
        weights[counted] = _weights(np.array(runs.gaps_ms, np.float32)) * np.array(runs.signs, np.float32)
        return cls(list(places), items, times, before, weights, counted[_by_time(times[counted])])

    def part(self, start: int, stop: int) -> "Activity":
        """Some of the counted entries. Counting the parts in order gives what counting the whole does."""
        return replace(self, counted=self.counted[start:stop])


class _Runs:
    def __init__(self) -> None:
        self.items: list[str] = []
        self.times_ms: list[int] = []
        # For each counted entry:
        self.counted: list[int] = []
        self.before: list[int] = []
        self.gaps_ms: list[int] = []
        self.signs: list[int] = []

    def add(self, items: list[str], times_ms: list[int], first_counted: int, sign: int) -> None:
        start = max(0, first_counted - LINKED_EVENTS)
        while start and first_counted - start < LINKED_IN_BASKET and times_ms[start - 1] == times_ms[first_counted]:
            start -= 1
        offset = len(self.items) - start
        self.items += items[start:]
        self.times_ms += times_ms[start:]
        for place in range(first_counted, len(items)):
            earlier, gap_ms = items[max(0, place - STORED_EVENTS) : place], REPEAT_COUNTS_AFTER_MS
            if items[place] in earlier:
                gap_ms = times_ms[place] - times_ms[place - 1 - earlier[::-1].index(items[place])]
            self.counted.append(offset + place)
            self.before.append(min(place - start, LINKED_IN_BASKET))
            self.gaps_ms.append(gap_ms)
            self.signs.append(sign)


def _weights(gaps_ms: Floats) -> Floats:
    """From the time since the user last had the item."""
    gaps_ms /= np.float32(REPEAT_COUNTS_AFTER_MS)
    return np.minimum(gaps_ms, 1, out=gaps_ms)


def _by_time(times_ms: Ints) -> Ints:
    return np.argsort(times_ms, kind="stable").astype(np.int32)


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
