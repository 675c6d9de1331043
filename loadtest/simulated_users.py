"""Simulated users who see nothing but a service's lists. Each wants some items, and clicks those that they notice."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marsrank import Client

PLACES = 10


@dataclass(frozen=True)
class Market:
    wants: Mapping[str, set[str]]  # by user
    launches: list[tuple[int, dict[str, Any]]]  # new items as they are posted, each with its time, oldest first
    start_s: int
    end_s: int


def chance_of_a_look(place: int) -> float:
    return 0.8 / (place + 1) ** 0.5


def visit(client: Client, market: Market, visits_each: int, seed: int = 0, **rules: Any) -> Counter[str]:
    """Counts `clicks`, `clicks on new items` and `explored places`, and the showings of each item by its id."""
    chance, counts = random.Random(seed), Counter[str]()
    wants, waiting = {user: set(items) for user, items in market.wants.items()}, market.launches[::-1]
    new = {item["item_id"] for _, item in waiting}
    client.set_items([{"item_id": item, "available": False} for item in sorted(new)])
    visits = [(chance.randint(market.start_s, market.end_s), user) for user in sorted(wants) * visits_each]
    for at, user in sorted(visits):
        while waiting and waiting[-1][0] <= at:
            client.set_items([waiting.pop()[1] | {"available": True}])
        answer = client.recommend(user, PLACES, at=at, exclude_seen=True, **rules)
        noticed = {one.item_id for place, one in enumerate(answer.ranked) if chance.random() < chance_of_a_look(place)}
        clicked = noticed & wants[user]
        wants[user] -= clicked
        client.report(user, answer, sorted(clicked))
        counts.update(one.item_id for one in answer.ranked)
        counts["clicks"] += len(clicked)
        counts["clicks on new items"] += len(clicked & new)
        counts["explored places"] += sum(one.explored for one in answer.ranked)
    return counts
