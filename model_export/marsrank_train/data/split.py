"""Cuts the newest part of a log into periods, so that each can be scored by a network that has not seen it."""

import numpy as np

from marsrank.arrays import Ints
from marsrank.evaluation.timeline import Timeline
from marsrank_train.config import TrainConfig

# The heads learn from the periods before the last one, which is for validation.
EARLIER_PERIODS, PERIOD_SHARE = 3, 0.1


def period_starts(timeline: Timeline, config: TrainConfig, predicts_clicks: bool) -> list[int]:
    """Oldest first; validation begins at the last. Each period runs up to the next, and the last to the log's end."""
    times_ms: Ints = timeline.events.time_ms[timeline.targets]
    if predicts_clicks and timeline.skips is not None:
        times_ms = np.concatenate([times_ms, timeline.skips.time_ms])
    before = 1 - config.validation_share
    levels = before - min(PERIOD_SHARE, before / (EARLIER_PERIODS + 2)) * np.arange(EARLIER_PERIODS, -1, -1)
    starts_ms = np.maximum(np.quantile(times_ms, levels, method="higher"), timeline.events.time_ms.min() + 1)
    return list(map(int, np.unique(starts_ms)))
