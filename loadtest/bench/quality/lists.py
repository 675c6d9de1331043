"""Lists that need no training: live trending items, live neighbours of the user's items, and those items again."""

from collections.abc import Iterator

import numpy as np

from loadtest.bench.quality.live import HISTORY, HISTORY_WEIGHTS, TREND_HALF_LIVES_DAYS, LiveCounts, history_weights
from loadtest.bench.quality.protocol import Answers, Split, best


def rankers(split: Split) -> Iterator[tuple[str, Answers]]:
    names = [f"trending, {days:.3g} days" for days in TREND_HALF_LIVES_DAYS]
    names += [f"neighbours, {weight}" for weight in HISTORY_WEIGHTS]
    names += ["buy again, by count", "buy again, by recency"] * split.repeats
    live, answers = LiveCounts(split), []
    for request in split.requests:
        live.advance(request.known, request.at_s)
        events = split.past(request)[::-1]
        had, trending = split.item[events], live.trend[TREND_HALF_LIVES_DAYS.index(14.0)]
        neighbours = live.near(had[:HISTORY], history_weights(request.at_s - split.time_s[events[:HISTORY]]))
        recency = np.zeros(len(trending))
        recency[had[::-1]] = np.arange(1, len(had) + 1) / len(had)
        again = np.bincount(had, minlength=len(trending)) + recency / 2, recency
        personal = np.vstack([neighbours, *again]) + 1e-9 * trending / trending.max()
        allowed = split.allowed(request)
        answers.append([best(scores, allowed) for scores in (*live.trend, *personal)])
    for place, name in enumerate(names):
        yield name, iter([one[place] for one in answers])
