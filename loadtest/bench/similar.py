"""Similar items on held-out baskets, beside item-to-item cosine over baskets.

Takes the folder of a split whose baskets share one time. `validation` holds out the last tenth of train.csv.gz, and is
where settings are chosen. `test` holds out later.csv.gz. No model takes part, so nothing is trained.
`pages` takes any split, and counts how many product pages one item is on.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadtest.bench.measuring import print_table
from loadtest.bench.splits import events_of
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.lists.candidates import Candidates
from marsrank.ranker.lists.popular import Popular
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.lists.similar import Similar
from marsrank.ranker.lists.titles import Titles
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import STORED_EVENTS

TOP, PAGES = 10, 200
DISCOUNTS = 1 / np.log2(2 + np.arange(TOP))
RANKERS = ("cosine", "marsrank", "marsrank, with the user")


class Basket(NamedTuple):
    at_ms: int
    user: str
    items: list[str]


class Shop:
    """Both rankers, fed the same baskets."""

    def __init__(self, item_ids: list[str]) -> None:
        self.catalog, self.histories = Catalog(), defaultdict(lambda: History.of([]))
        popular = Popular(self.catalog, None)
        self.similar = Similar(
            self.catalog, popular, Candidates(self.catalog, popular), Titles(self.catalog.items), None
        )
        self.item_ids, self.index = item_ids, {item: number for number, item in enumerate(item_ids)}
        # How many baskets hold both items. It is sparse, since a grocer has tens of thousands of them.
        self.together: list[Counter[int]] = [Counter() for _ in item_ids]
        self.baskets = np.zeros(len(item_ids))

    def add(self, basket: Basket) -> None:
        events, history = [(basket.at_ms, item, "") for item in basket.items], self.histories[basket.user]
        self.catalog.count(Activity.of_users([(history, events)]))
        self.histories[basket.user] = (history + History.of(events))[-STORED_EVENTS:]
        places = [self.index[item] for item in basket.items]
        self.baskets[places] += 1
        for place in places:
            self.together[place].update(places)

    def by_cosine(self, given: list[str]) -> list[str]:
        places, sizes = [self.index[item] for item in given], np.sqrt(np.maximum(self.baskets, 1))
        scores = np.zeros(len(sizes))
        for place in places:
            scores[list(self.together[place])] += np.array(list(self.together[place].values())) / sizes[place]
        scores /= sizes
        scores[places] = -1
        return [self.item_ids[place] for place in np.argsort(-scores, kind="stable")[:TOP]]

    def by_marsrank(self, given: list[str], at_ms: int, user: str | None) -> list[str]:
        query = Query(user, given, at_ms, history=self.histories[user], kind="similar", top_k=TOP)
        rules = Rules(query, self.catalog, repeats=True)
        rows, scores = self.similar.scored(query, rules)
        return [self.catalog.items.ids[row] for row in rows[rules.pick(rows, scores)[0]]]


def baskets_of(path: Path) -> list[Basket]:
    items = defaultdict(set)
    for event in events_of(path):
        items[event["timestamp"] * 1000, event["user_id"]].add(event["item_id"])
    return [Basket(*key, sorted(items[key])) for key in sorted(items)]


def split(folder: Path, part: str) -> tuple[list[Basket], list[Basket]]:
    baskets = baskets_of(folder / "train.csv.gz")
    if part == "test":
        return baskets, baskets_of(folder / "later.csv.gz")
    return baskets[: len(baskets) * 9 // 10], baskets[len(baskets) * 9 // 10 :]


def questions(basket: Basket) -> Iterator[tuple[str, list[str], set[str]]]:
    """The page, the items that it shows, and the rest of the basket."""
    items = random.Random(f"{basket.user} {basket.at_ms}").sample(basket.items, len(basket.items))
    if len(items) > 1:
        yield "one product", items[:1], set(items[1:])
        yield "half a basket", items[: len(items) // 2], set(items[len(items) // 2 :])


def ndcg(found: list[str], wanted: set[str]) -> float:
    return sum(DISCOUNTS[place] for place, item in enumerate(found) if item in wanted) / DISCOUNTS[: len(wanted)].sum()


def measure(shop: Shop, held_out: list[Basket], live: bool) -> Iterator[list[str]]:
    """If `live`, both rankers are given each day's baskets once the day is over."""
    gains = defaultdict(list)
    for _, day in groupby(held_out, key=lambda basket: basket.at_ms // DAY_MS):
        baskets = list(day)
        for basket in baskets:
            for page, given, wanted in questions(basket):
                lists = shop.by_cosine(given), *(shop.by_marsrank(given, basket.at_ms, u) for u in (None, basket.user))
                gains[page].append([(ndcg(found, wanted), not wanted.isdisjoint(found)) for found in lists])
        for basket in baskets if live else ():
            shop.add(basket)
    for page, rows in gains.items():
        means = np.mean(rows, axis=0)
        for column, name in enumerate(("NDCG@10", "hit rate")):
            cosine, *ours = means[:, column]
            cells = [f"{cosine:.4f}", *(f"{value:.4f} ({value / cosine - 1:+.0%})" for value in ours)]
            yield [page, "daily" if live else "never", str(len(rows)), name, *cells]


def most_pages(folder: Path) -> None:
    """On how many pages of the most chosen items the commonest item is."""
    events = sorted(
        {(one["user_id"], one["timestamp"] * 1000, one["item_id"]) for one in events_of(folder / "train.csv.gz")}
    )
    users, times_ms, items = map(np.array, zip(*events, strict=True))
    (item_ids, items), users = np.unique(items, return_inverse=True), np.unique(users, return_inverse=True)[1]
    shop = Shop([])
    shop.catalog.count(Activity.of_log(item_ids.tolist(), users, items, times_ms))
    leading = item_ids[np.argsort(-np.bincount(items), kind="stable")[:PAGES]].tolist()
    pages = Counter(other for item in leading for other in shop.by_marsrank([item], int(times_ms.max()), None))
    print(f"The commonest item is on {max(pages.values())} of the pages of the {len(leading)} most chosen")


def main(_: Path, folder: str, part: str = "validation") -> None:
    if part == "pages":
        most_pages(Path(folder))
        return
    earlier, held_out = split(Path(folder), part)
    shop = Shop(sorted({item for basket in earlier + held_out for item in basket.items}))
    for basket in earlier:
        shop.add(basket)
    rows = [*measure(shop, held_out, live=False), *measure(shop, held_out, live=True)]
    print_table(("given", "updated", "baskets", "measure", *RANKERS), rows)
