"""A generated shop, with three groups of users whose interests fade quickly, moderately and slowly."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank_train.generated.goods import CATEGORIES, describe

GROUPS = ("quick", "moderate", "slow")
MOST_VISITS = 120


@dataclass(frozen=True)
class GeneratedLog:
    events: list[dict[str, Any]]  # in time order
    items: list[dict[str, str]]

    def write(self, folder: Path) -> tuple[Path, Path]:
        paths = folder / "generated-events.csv", folder / "generated-items.csv"
        for path, rows in zip(paths, (self.events, self.items), strict=True):
            with path.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
                writer.writeheader()
                writer.writerows(rows)
        return paths


@dataclass(frozen=True)
class Shop:
    """An item's logit is its own appeal, the group's taste, and `signal` times the user's interest in its category.

    Each choice adds to that interest, and what it adds halves with every half-life.
    """

    users: int = 2500
    items: int = 240
    days: float = 365
    visits: float = 9  # a user's median
    gap_days: float = 3  # the median between visits
    half_lives_days: tuple[float, float, float] = (1, 7, 30)
    fades_by_position: bool = False  # half-lives then count choices, not days
    signal: float = 2.5
    appeal: float = 0.8
    taste: float = 0.7
    shown: int = 0  # above 0, each visit shows this many items, and rows have a label and its true probability
    seed: int = 0

    def generate(self, until_ms: int) -> GeneratedLog:
        random = np.random.default_rng(self.seed)
        category = np.arange(self.items) % len(CATEGORIES)
        group = np.arange(self.users) % len(GROUPS)
        liked = category % len(GROUPS) == np.arange(len(GROUPS))[:, None]
        base = random.normal(0, self.appeal, self.items) + self.taste * liked
        days_ago = self._visits(random)
        interest, total = np.zeros((self.users, len(CATEGORIES))), np.zeros((self.users, 1))
        events = []
        for visit in range(MOST_VISITS):
            users = np.flatnonzero(np.isfinite(days_ago[:, visit]))
            if visit:
                passed = 1 if self.fades_by_position else days_ago[users, visit - 1] - days_ago[users, visit]
                left = 0.5 ** (passed / np.array(self.half_lives_days)[group[users]])
                interest[users] *= left[:, None]
                total[users] *= left[:, None]
            # Without the divisor, a busy user would be locked into one category for ever.
            pull = self.signal * interest[users] / np.sqrt(np.maximum(total[users], 1))
            items, chosen, probability = self._choose(base[group[users]] + pull[:, category], random)
            np.add.at(interest, (users[:, None], category[items]), chosen)
            total[users] += chosen.sum(axis=1, keepdims=True)
            for (row, place), item in np.ndenumerate(items):
                user = users[row]
                if days_ago[user, visit] <= self.days:
                    timestamp = int(until_ms - days_ago[user, visit] * DAY_MS) // 1000
                    event = {
                        "user_id": f"u{user}",
                        "item_id": f"i{item}",
                        "timestamp": timestamp,
                        "group": GROUPS[group[user]],
                    }
                    outcome = {"label": int(chosen[row, place]), "probability": round(probability.item(row, place), 5)}
                    events.append(event | outcome if self.shown else event)
        events.sort(key=lambda event: event["timestamp"])  # type: ignore[arg-type, return-value]
        return GeneratedLog(events, describe(self.items, self.seed))

    def _visits(self, random: np.random.Generator) -> Floats:
        """[users, MOST_VISITS] in days before the end; NaN for visits that never happen, or have not yet."""
        gaps = random.lognormal(np.log(self.gap_days), 1.4, (self.users, MOST_VISITS))
        gaps[:, 0] = 0
        count = np.ceil(random.lognormal(np.log(self.visits), 1.0, (self.users, 1)))
        first = random.uniform(0, self.days * 1.2, (self.users, 1))
        # The first users, whom examples name, are regulars who are around at the end.
        count[:3, 0] = 40, 8, 3
        first[:3, 0] = [gaps[user, : int(count[user, 0])].sum() + 0.01 for user in range(3)]
        days_ago = first - np.cumsum(gaps, axis=1)
        return np.where((days_ago >= 0) & (np.arange(MOST_VISITS) < count), days_ago, np.nan)

    def _choose(self, logits: Floats, random: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        """The items of each user's rows, whether each is chosen, and the chance that it had."""
        if not self.shown:
            items = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)[:, None]
            return items, np.ones(items.shape), np.ones(items.shape)
        items = np.argsort(random.random(logits.shape), axis=1)[:, : self.shown]
        probability = 1 / (1 + np.exp(2.5 - np.take_along_axis(logits, items, axis=1)))
        return items, (random.random(items.shape) < probability) * 1.0, probability
