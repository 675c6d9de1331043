"""Every signal, by name. A version's card lists those that it reads, each with the scale that it was trained with.

So a new row, or another scale, only changes the versions that are trained afterwards. What a name stands for must never
change: a signal that is worked out in another way needs a new name.
"""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np


class Family(IntEnum):
    """Signals that are worked out together. Training lists them in this order."""

    # Of a candidate. A signal x reaches a model as about log2(1 + scale · x) / 4, so a large scale shows a small x.
    TREND = auto()
    LINKS = auto()
    REPEATS = auto()
    HABITS = auto()
    CONTENT = auto()
    VECTOR = auto()
    OWN_TREND = auto()
    LIFE = auto()
    OWN_LIFE = auto()
    NEWCOMERS = auto()
    SKIP_TREND = auto()
    SKIPPED = auto()
    # Of a user. A signal x reaches a model as scale · x.
    HISTORY = auto()  # the only family that the sequence network reads
    CLICKS = auto()


USER_FAMILIES = Family.HISTORY, Family.CLICKS
CLICK_FAMILIES = Family.SKIP_TREND, Family.SKIPPED, Family.CLICKS  # only a model of clicks is trained with these
# A family has a block of columns to itself, but for these, which follow another's in the same block.
_IN_BLOCK_OF = {Family.HABITS: Family.REPEATS, Family.CLICKS: Family.HISTORY}
# These are 0 without a history.
PERSONAL_FAMILIES = (
    Family.LINKS,
    Family.REPEATS,
    Family.HABITS,
    Family.CONTENT,
    Family.VECTOR,
    Family.OWN_TREND,
    Family.OWN_LIFE,
)


class Signal(NamedTuple):
    family: Family
    scale: float


# The names of half-lives. The signals of one series stay together, since kernels count on from the first.
TREND_SPANS = "1h", "8h", "2d", "14d", "120d", "ever"
CLICK_SPANS = "1m", "10m", "1h", "8h", "2d", "14d", "ever"

SIGNALS = {
    **{f"trend_{span}": Signal(Family.TREND, 4) for span in TREND_SPANS},  # the item's decayed events
    "has_events": Signal(Family.TREND, 4),
    # Sums over the history: even (all), by MARS's weight, by its fastest rate alone (fast), or by 1 / position (place).
    "near_all": Signal(Family.LINKS, 512),
    "near_mars": Signal(Family.LINKS, 512),
    "near_fast": Signal(Family.LINKS, 512),
    "near_place": Signal(Family.LINKS, 512),
    "near_last": Signal(Family.LINKS, 512),  # with the newest event
    "near_best": Signal(Family.LINKS, 512),  # the strongest with any event
    "near_hop": Signal(Family.LINKS, 512),  # with the strongest neighbours of the newest events
    "fresh_all": Signal(Family.LINKS, 512),
    "fresh_place": Signal(Family.LINKS, 512),
    "linked": Signal(Family.LINKS, 4),  # how many events have a link to the item
    "follows_last": Signal(Family.LINKS, 256),
    "follows_mars": Signal(Family.LINKS, 256),
    "follows_place": Signal(Family.LINKS, 256),
    "had_all": Signal(Family.REPEATS, 4),  # the user's events on this very item
    "had_mars": Signal(Family.REPEATS, 4),
    "had_place": Signal(Family.REPEATS, 4),  # 1 / the position of the newest
    "had_lately": Signal(Family.REPEATS, 32),  # the log's typical age / that of the newest
    "had_in_visit": Signal(Family.REPEATS, 4),  # each by the user's idle time / its age
    "had_action": Signal(Family.REPEATS, 32),  # the worth of the best action
    "habit_by_moment": Signal(Family.HABITS, 32),  # the moments with the item, the newer the more
    "habit_interval": Signal(Family.HABITS, 1),  # the mean number of days between them
    "habit_overdue": Signal(Family.HABITS, 8),  # the age of the newest / that interval
    "habit_wanted": Signal(Family.HABITS, 4),  # its events with an action to predict, where only some are
    "habit_wanted_lately": Signal(Family.HABITS, 32),
    "category_all": Signal(Family.CONTENT, 32),  # how much of the history shares the item's categories
    "category_place": Signal(Family.CONTENT, 32),
    "words": Signal(Family.CONTENT, 32),  # and its other tokens, such as a brand or a title's words
    **{f"vector_{kind}": Signal(Family.VECTOR, 8) for kind in ("all", "place", "best")},  # cosines of declared vectors
    # The mean trend of the user's own items, which says whether they go for new or for lasting ones.
    "own_trend_8h": Signal(Family.OWN_TREND, 4),
    "own_trend_14d": Signal(Family.OWN_TREND, 4),
    "own_trend_ever": Signal(Family.OWN_TREND, 4),
    "item_age": Signal(Family.LIFE, 1),  # days since its first event
    "own_item_age": Signal(Family.OWN_LIFE, 1),  # the same of the user's items when chosen, as a geometric mean
    "own_item_youth": Signal(Family.OWN_LIFE, 32),  # about the share of those that were in their first week
    # The item's first choices / as many as an item with its events usually has. It is 1 where that is not known.
    **{f"first_lift_{span}": Signal(Family.NEWCOMERS, 32) for span in ("14d", "120d")},
    **{f"skip_trend_{span}": Signal(Family.SKIP_TREND, 4) for span in TREND_SPANS},  # the item's decayed skips
    "skipped": Signal(Family.SKIPPED, 4),  # how often this user skipped it
    # Logarithms: of the newest, the mean and the oldest age that a network reads, and of two counts.
    "idle": Signal(Family.HISTORY, 0.25),
    "mean_age": Signal(Family.HISTORY, 0.25),
    "span": Signal(Family.HISTORY, 0.25),
    "length": Signal(Family.HISTORY, 0.5),
    "moments": Signal(Family.HISTORY, 0.5),  # distinct times
    "repeat_share": Signal(Family.HISTORY, 1),  # 0 for a log with no repeats
    **{f"choices_{span}": Signal(Family.CLICKS, 0.5) for span in CLICK_SPANS},  # logarithms of decayed counts
    **{f"skips_{span}": Signal(Family.CLICKS, 0.5) for span in CLICK_SPANS},
    "skips_in_a_row": Signal(Family.CLICKS, 0.5),  # since the last choice
    "skipped_lately": Signal(Family.CLICKS, 0.25),
    "hour_sine": Signal(Family.CLICKS, 1),  # of the time of day in UTC
    "hour_cosine": Signal(Family.CLICKS, 1),
}


def default_signals(predicts_clicks: bool, has_vectors: bool = False, repeats: bool = False) -> dict[str, float]:
    """What a new version is trained with: names and scales."""
    rows = sorted(SIGNALS.items(), key=lambda row: row[1].family)
    applies = dict.fromkeys(CLICK_FAMILIES, predicts_clicks) | {Family.VECTOR: has_vectors, Family.HABITS: repeats}
    return {name: float(scale) for name, (family, scale) in rows if applies.get(family, True)}


def columns(*names: str) -> tuple[int, ...]:
    """Where kernels write these signals, counted from the start of their block. Nothing that is saved depends on it."""
    return tuple(_names_in(_block_of(name)).index(name) for name in names)


def _block_of(name: str) -> Family:
    family = SIGNALS[name].family
    return _IN_BLOCK_OF.get(family, family)


def _names_in(block: Family) -> list[str]:
    return sorted([name for name in SIGNALS if _block_of(name) == block], key=lambda name: SIGNALS[name].family)


class ListedSignals:
    """Those of a version's signals that are of a user, or of a candidate, in the order of its graphs' input.

    Kernels write whole families side by side, as raw values. For a version of this release, those are its columns.
    """

    def __init__(self, listed: Mapping[str, float], of_user: bool) -> None:
        self.names = [name for name in listed if (SIGNALS[name].family in USER_FAMILIES) == of_user]
        self.families = {SIGNALS[name].family for name in self.names}
        self.scales = np.array([listed[name] for name in self.names], np.float32)
        self.block_starts: dict[Family, int] = {}
        raw: list[str] = []
        for block in sorted(set(map(_block_of, self.names))):
            self.block_starts[block] = len(raw)
            raw += [name for name in _names_in(block) if SIGNALS[name].family in {block, *self.families}]
        self.raw_width, self.raw_columns = len(raw), np.array(list(map(raw.index, self.names)), np.int64)
        self.is_raw = raw == self.names

    def __len__(self) -> int:
        return len(self.names)

    def places(self, *families: Family) -> list[int]:
        return [place for place, name in enumerate(self.names) if SIGNALS[name].family in families]
