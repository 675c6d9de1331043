"""Cuts the newest part of a log into periods, so that each can be scored by a network that has not seen it."""

import numpy as np

from marsrank.arrays import Ints
from marsrank.evaluation.timeline import Timeline
from marsrank_train.config import TrainConfig

# The heads learn from the periods before the last one, which is for validation. They gain from more examples up to
# about this many, so a small log gives them more of its periods, and the sequence network starts from less.
HEAD_EXAMPLES, FEWEST_PERIODS, MOST_PERIODS, PERIOD_SHARE = 90_000, 3, 6, 0.1


def period_starts(timeline: Timeline, config: TrainConfig, predicts_clicks: bool) -> list[int]:
    """Oldest first; validation begins at the last. Each period runs up to the next, and the last to the log's end."""
    times_ms: Ints = timeline.events.time_ms[timeline.targets]
    if predicts_clicks and timeline.skips is not None:
        times_ms = np.concatenate([times_ms, timeline.skips.time_ms])
    before = 1 - config.validation_share
    periods = min(max(round(HEAD_EXAMPLES / (PERIOD_SHARE * len(times_ms))), FEWEST_PERIODS), MOST_PERIODS)
    levels = before - min(PERIOD_SHARE, before / (periods + 2)) * np.arange(periods, -1, -1)
    starts_ms = np.maximum(np.quantile(times_ms, levels, method="higher"), timeline.events.time_ms.min() + 1)
    return list(map(int, np.unique(starts_ms)))
