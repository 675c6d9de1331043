"""What every ranker is asked, and how its answers are judged.

Every frozen request with a history asks for the ten best of all items that exist by then. A ranker knows every
event strictly before the request. Items that the user had are left out, unless the training log has repeats.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from loadtest.bench.splits import events_of, requests_of, rows_of

TOP = 10
TIERS = {"1-4": 1, "5-9": 5, "10-29": 10, "30-99": 30, "100+": 100}


class Request(NamedTuple):
    user: int
    at_s: int
    positive: int
    known: int  # how many of the split's events came before it


@dataclass(frozen=True)
class Split:
    """All events in time order. Items are numbered as they first appear, so those that exist are always a prefix."""

    folder: Path
    user_ids: list[str]
    item_ids: list[str]
    user: np.ndarray
    item: np.ndarray
    time_s: np.ndarray
    action: np.ndarray
    trained: int  # how many events are open to training
    requests: list[Request]

    @classmethod
    def read(cls, folder: Path) -> "Split":
        train, later = events_of(folder / "train.csv.gz"), events_of(folder / "later.csv.gz")
        events = sorted(train, key=lambda event: event["timestamp"]) + later
        users: dict[str, int] = {}
        items: dict[str, int] = {}
        user = np.array([users.setdefault(event["user_id"], len(users)) for event in events])
        item = np.array([items.setdefault(event["item_id"], len(items)) for event in events])
        time_s = np.array([event["timestamp"] for event in events])
        action = np.array([event.get("action", "") for event in events])
        requests = [
            Request(users[one["user_id"]], one["at"], items[one["positive"]], int(np.searchsorted(time_s, one["at"])))
            for one in requests_of(folder)
            if one["history_length"]
        ]
        return cls(folder, list(users), list(items), user, item, time_s, action, len(train), requests)

    @cached_property
    def repeats(self) -> bool:
        pairs = self.user[: self.trained] * len(self.item_ids) + self.item[: self.trained]
        return len(np.unique(pairs)) < 0.99 * self.trained

    @cached_property
    def categories(self) -> list[list[str]]:
        path = self.folder / "items.csv.gz"
        named = {row["item_id"]: row.get("category") for row in rows_of(path)} if path.exists() else {}
        return [named[item].split("|") if named.get(item) else [] for item in self.item_ids]

    @cached_property
    def events_of_user(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.user, kind="stable"), np.cumsum(np.bincount(self.user))[:-1])

    @cached_property
    def _item_counts(self) -> np.ndarray:
        return np.maximum.accumulate(self.item) + 1

    def past(self, request: Request) -> np.ndarray:
        """The user's events before the request, oldest first."""
        own = self.events_of_user[request.user]
        return own[: np.searchsorted(own, request.known)]

    def allowed(self, request: Request) -> np.ndarray:
        """Flags of the items that may be recommended."""
        allowed = np.arange(len(self.item_ids)) < self._item_counts[request.known - 1]
        if not self.repeats:
            allowed[self.item[self.past(request)]] = False
        return allowed


# A ranker answers the split's requests in order, each with its best items, best first.
Answers = Iterator[Sequence[int]]


def best(scores: np.ndarray, allowed: np.ndarray, count: int = TOP) -> np.ndarray:
    items = np.flatnonzero(allowed)
    if len(items) > count:
        items = items[np.argpartition(-scores[items], count)[:count]]
    return items[np.argsort(-scores[items], kind="stable")]


def gain(top: Sequence[int], positive: int) -> float:
    listed = list(top)
    return 1 / math.log2(2 + listed.index(positive)) if positive in listed else 0.0


def judge(split: Split, answers: Answers) -> dict[str, float]:
    found: dict[str, list[float]] = defaultdict(list)
    shown: set[int] = set()
    for request, top in zip(split.requests, answers, strict=True):
        past, earned = split.item[split.past(request)], gain(top, request.positive)
        shown.update(top)
        found["ndcg@10"].append(earned)
        found["hit@10"].append(earned > 0)
        found[[name for name, least in TIERS.items() if len(past) >= least][-1]].append(earned)
        if split.repeats:
            found["repeats" if request.positive in past else "first times"].append(earned)
    figures = {name: fmean(values) for name, values in found.items()}
    figures["standard error"] = float(np.std(found["ndcg@10"])) / math.sqrt(len(split.requests))
    figures["coverage"] = len(shown) / len(split.item_ids)
    return {name: round(value, 4) for name, value in figures.items()}
