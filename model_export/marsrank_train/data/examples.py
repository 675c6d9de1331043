"""An example is one user at one moment, with the history before it and what was chosen or shown then."""

from dataclasses import dataclass

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.errors import MarsrankError
from marsrank_train.config import TrainConfig
from marsrank_train.data.timeline import Impressions, Rows, Timeline

# Longer requests are cut into several examples, so that one of them cannot widen a whole batch.
MOST_SHOWN = 32
CHUNK = 1 << 20


@dataclass(frozen=True)
class Examples:
    rows: Rows
    row: Ints  # each example's first row
    shown: Ints | None  # how many rows it has, in a labelled log
    history_end: Ints  # one past its newest event in the timeline
    history_length: Ints  # as the store would hold it

    def __len__(self) -> int:
        return len(self.row)

    def time_ms(self, examples: Ints | slice = slice(None)) -> Ints:
        return self.rows.time_ms[self.row[examples]]

    def user(self, examples: Ints) -> Ints:
        return self.rows.user[self.row[examples]]


def find_examples(timeline: Timeline, config: TrainConfig) -> Examples:
    events, shown = timeline.events, None
    if timeline.impressions:
        rows, row = timeline.impressions.rows, _request_starts(timeline.impressions)
        shown = np.diff(row, append=len(rows))
    else:
        rows, row = events, np.flatnonzero(_is_target(timeline, config)).astype(np.int32)

    user_start = np.searchsorted(events.user, np.arange(max(events.user[-1], rows.user[-1]) + 2))
    end, length = np.empty(len(row), np.int32), np.empty(len(row), np.int16)
    for start in range(0, len(row), CHUNK):
        part = slice(start, start + CHUNK)
        user = rows.user[row[part]]
        end[part] = _first_at_or_after(events.time_ms, user_start[user], user_start[user + 1], rows.time_ms[row[part]])
        length[part] = np.minimum(end[part] - user_start[user], config.stored_events)
    return Examples(rows, row, shown, end, length)


def _is_target(timeline: Timeline, config: TrainConfig) -> Flags:
    for action in config.positive_actions:
        if action not in timeline.action_names:
            known = ", ".join(repr(name) for name in timeline.action_names[:20] if name) or "none"
            raise MarsrankError(f"--positive-actions names {action!r}, but the log's actions are: {known}")
    wanted = [not config.positive_actions or name in config.positive_actions for name in timeline.action_names]
    return np.array(wanted)[timeline.action]


def _request_starts(impressions: Impressions) -> Ints:
    position = np.arange(len(impressions.request))
    starts = np.diff(impressions.request, prepend=-1) != 0
    first = np.maximum.accumulate(np.where(starts, position, 0))
    return np.flatnonzero((position - first) % MOST_SHOWN == 0)


def _first_at_or_after(times_ms: Ints, low: Ints, high: Ints, at_ms: Ints) -> Ints:
    """A binary search in each of many sorted ranges."""
    while (open_range := low < high).any():
        middle = (low + high) // 2
        before = open_range & (times_ms.take(middle, mode="clip") < at_ms)
        low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
    return low
