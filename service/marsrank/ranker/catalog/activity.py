"""Events on their way into the trend and the links, each with the same user's events before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS, Event
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.requests.history import History

# An event is linked to this many before it, or to more if they are all in its basket.
LINKED_EVENTS, LINKED_IN_BASKET = 20, 60
# A user who has an item again counts in full only after this long. So nobody can flood the trend or the links.
REPEAT_COUNTS_AFTER_MS = 14 * DAY_MS
# The rows of a changed history: counted before and still there, added, and removed.
OLD, NEW, GONE = range(3)


@dataclass(frozen=True)
class Activity:
    """Runs of entries, one user's at a time and oldest first. Entries that are not `counted` are only context."""

    item_ids: Sequence[str]  # distinct
    items: Ints  # int32 [entries], places in item_ids
    times_ms: Ints  # int64 [entries]
    before: Ints  # uint8 [entries], how many entries of the same run precede it, up to LINKED_IN_BASKET
    weights: Floats  # float32 [entries]; a negative one takes back what was counted earlier
    counted: Ints  # int32, the entries to count, in the order in which they are counted

    @classmethod
    def of_log(cls, item_ids: Sequence[str], users: Ints, items: Ints, times_ms: Ints) -> "Activity":
        """Whole histories that were never counted: distinct events, ordered by user and then as a history is."""
        items, times_ms = np.ascontiguousarray(items, np.int32), np.ascontiguousarray(times_ms, np.int64)
        before, weights = _of_log(np.ascontiguousarray(users, np.int32), items, times_ms, len(item_ids))
        return cls(item_ids, items, times_ms, before, weights, _by_time(times_ms))

    @classmethod
    def of_changes(
        cls, sizes: Ints, rows: Ints, times_ms: Ints, kinds: Ints, gaps_ms: Floats, is_linked: bool = True
    ) -> "Activity":
        """Histories of these sizes, one after another, each with its changes. To be counted with `rows`.

        A late event changes what precedes the events after it. Those are taken back and counted again, so the order
        of arrival does not matter. `gaps_ms` is the time to the item's nearest event that the history leaves out.
        """
        last_entry = np.zeros(rows.max(initial=0) + 1, np.int32)
        given = np.asarray(sizes, np.int32), np.asarray(rows, np.int32), times_ms, kinds, gaps_ms
        return cls((), *_of_changes(*given, is_linked, last_entry))

    @classmethod
    def of_users(cls, changes: Iterable[tuple[History, Sequence[Event]]]) -> "Activity":
        """For each user, the history that was counted so far and distinct events that it lacks."""
        runs = [sorted([*zip(old.events(), repeat(OLD)), *zip(new, repeat(NEW))]) for old, new in changes]
        places: dict[str, int] = {}
        found = [(places.setdefault(item, len(places)), ms, kind) for run in runs for (ms, item, _), kind in run]
        items, times_ms, kinds = np.array(found, np.int64).reshape(-1, 3).T.copy()
        sizes, gaps_ms = np.array(list(map(len, runs))), np.full(len(items), np.inf, np.float32)
        activity = cls.of_changes(sizes, items, times_ms, kinds.astype(np.uint8), gaps_ms).in_order_of_time()
        return replace(activity, item_ids=list(places), items=items[activity.items].astype(np.int32))

    def in_order_of_time(self) -> "Activity":
        return replace(self, counted=self.counted[_by_time(self.times_ms[self.counted])])

    def part(self, start: int, stop: int) -> "Activity":
        """Some of the counted entries. Counting the parts in order gives what counting the whole does."""
        return replace(self, counted=self.counted[start:stop])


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


@inner_kernel
def _weigh(start: int, stop: int, items: Ints, times_ms: Ints, last_entry: Ints, before: Ints, weights: Floats) -> None:
    """Lowers the weights of one history's repeats. `last_entry` is by item, and counts entries from 1."""
    for entry in range(start, stop):
        last = last_entry[items[entry]] - 1
        if last >= start:
            weights[entry] = min(weights[entry], (times_ms[entry] - times_ms[last]) / REPEAT_COUNTS_AFTER_MS)
        before[entry], last_entry[items[entry]] = min(entry - start, LINKED_IN_BASKET), entry + 1


@kernel
def _of_log(users: Ints, items: Ints, times_ms: Ints, item_count: int) -> tuple[Ints, Floats]:
    before, weights = np.empty(len(users), np.uint8), np.ones(len(users), np.float32)
    last_entry, start = np.zeros(item_count, np.int32), 0
    for stop in range(1, len(users) + 1):
        if stop == len(users) or users[stop] != users[start]:
            _weigh(start, stop, items, times_ms, last_entry, before, weights)
            start = stop
    return before, weights


@kernel
def _of_changes(
    sizes: Ints, rows: Ints, row_times_ms: Ints, kinds: Ints, gaps_ms: Floats, is_linked: bool, last_entry: Ints
) -> tuple[Ints, Ints, Ints, Floats, Ints]:
    """An activity's arrays. Each history is in it as it is now, and then, if counts must be taken back, as it was."""
    most = 2 * len(rows)
    sources, items, counted = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int32)
    times_ms, before, weights = np.empty(most, np.int64), np.empty(most, np.uint8), np.empty(most, np.float32)
    entries = counts = end = 0
    for size in sizes:
        begin, end = end, end + size
        takes_back = has_changed = False
        for kind in kinds[begin:end]:
            has_changed |= kind != OLD
            takes_back |= has_changed and kind != NEW
        now = was = entries
        for absent in (GONE, NEW):
            if absent == NEW and not takes_back:
                break
            was = entries
            for row in range(begin, end):
                if kinds[row] != absent:
                    sources[entries], items[entries], times_ms[entries] = row, rows[row], row_times_ms[row]
                    weights[entries] = min(gaps_ms[row] / REPEAT_COUNTS_AFTER_MS, 1.0)
                    entries += 1
            _weigh(was, entries, items, times_ms, last_entry, before, weights)
        changed = -1
        for row in range(begin, end):
            is_counted = kinds[row] != OLD
            if is_counted:
                changed = row
            elif changed >= 0:
                reach = LINKED_IN_BASKET if row_times_ms[row] == row_times_ms[changed] else LINKED_EVENTS
                is_counted = weights[now] != weights[was] or (is_linked and row - changed <= reach)
            if is_counted and kinds[row] != GONE:
                counted[counts] = now
                counts += 1
            if is_counted and kinds[row] != NEW:
                counted[counts], weights[was] = was, -weights[was]
                counts += 1
            now, was = now + (kinds[row] != GONE), was + (kinds[row] != NEW)
    return sources[:entries], times_ms[:entries], before[:entries], weights[:entries], counted[:counts]
