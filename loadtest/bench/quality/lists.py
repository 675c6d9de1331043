"""Lists that need no training: live trending items, and live neighbours of the user's newest items."""

from collections.abc import Iterator

import numpy as np

from loadtest.bench.quality.live import TREND_HALF_LIVES_DAYS, LiveCounts
from loadtest.bench.quality.protocol import Answers, Split, best

HISTORY = 50


def rankers(split: Split) -> Iterator[tuple[str, Answers]]:
    live, answers = LiveCounts(split), []
    for request in split.requests:
        live.advance(request.known, request.at_s)
        past = split.item[split.past(request)][::-1]
        trending = live.trend[TREND_HALF_LIVES_DAYS.index(14.0)]
        tie_break = 1e-9 * trending / trending.max()
        [neighbours] = live.near(past[:HISTORY], 1 / np.arange(1, len(past[:HISTORY]) + 1)[None])
        again = np.bincount(past, 1 + 1e-3 / np.arange(1, len(past) + 1), len(trending))
        allowed = split.allowed(request)
        answers.append([best(scores, allowed) for scores in (*live.trend, neighbours + tie_break, again + tie_break)])
    names = [*(f"trending, {days:.3g} days" for days in TREND_HALF_LIVES_DAYS), "neighbours"]
    for place, name in enumerate(names + ["buy again"] * split.repeats):
        yield name, iter([one[place] for one in answers])
