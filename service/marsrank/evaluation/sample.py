"""Chooses the rows to ask about, and sorts them into the groups that results are given for."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.evaluation.timeline import Timeline, TimelineRows
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import ROUTES, TIER_STARTS, TIERS, Route, route_for
from marsrank.versions.quality import ALL, WARM

# A rare route gets extra rows, up to this many of the LOOKED_AT that are drawn, so that it can have its own verdict.
LEAST_A_ROUTE, LOOKED_AT = 600, 50_000
QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class Routing:
    dense_from: int
    stored_events: int


@dataclass(frozen=True)
class Sample:
    rows: Ints
    users: Ints
    times_ms: Ints
    history_lengths: Ints
    routes: Ints  # places in ROUTES
    extra: Flags  # drawn only to fill its route, and left out of every other group

    @classmethod
    def draw(cls, timeline: Timeline, table: TimelineRows, rows: Ints, size: int, routing: Routing) -> "Sample":
        """The same rows for the same log, whichever version is measured."""
        rows = np.random.default_rng(0).choice(rows, min(len(rows), max(size, LOOKED_AT)), replace=False)
        users, times_ms = table.user[rows], table.time_ms[rows]
        lengths = np.minimum(timeline.events.counts_before(users, times_ms), routing.stored_events)
        routes = np.array([ROUTES.index(route_for(length, routing.dense_from)) for length in lengths.tolist()], int)
        extra = np.arange(len(rows)) >= size
        kept = ~extra
        for route in range(len(ROUTES)):
            kept[np.flatnonzero(routes == route)[:LEAST_A_ROUTE]] = True
        return cls(rows, users, times_ms, lengths, routes, extra).take(np.flatnonzero(kept))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Ints) -> "Sample":
        return Sample(*(column[places] for column in vars(self).values()))

    def by_time(self) -> dict[int, list[int]]:
        places = defaultdict(list)
        for place, time_ms in enumerate(self.times_ms.tolist()):
            places[time_ms].append(place)
        return places

    def tiers(self) -> Ints:
        return np.searchsorted(TIER_STARTS, self.history_lengths, side="right") - 1

    def groups(self, **more: Flags) -> dict[str, Flags]:
        """Only those that have a row."""
        tiers = self.tiers()
        groups = {ALL: ~self.extra, WARM: ~self.extra & (tiers > 0)}
        groups |= {route_group(route): self.routes == number for number, route in enumerate(ROUTES)}
        groups |= {tier_group(tier): ~self.extra & (tiers == number) for number, tier in enumerate(TIERS) if number}
        groups |= {name: ~self.extra & flags for name, flags in more.items()}
        return {name: flags for name, flags in groups.items() if flags.any()}


def route_group(route: Route) -> str:
    return f"{route} route"


def tier_group(tier: str) -> str:
    return f"{tier} events"


def query_at(timeline: Timeline, table: TimelineRows, row: int, routing: Routing, whole: bool = False) -> Query:
    """What a caller would have sent at the moment of a row, less the candidates. Rules may need the `whole` past."""
    user, at_ms, values = table.user.item(row), table.time_ms.item(row), table.record(row) or None
    # A version takes the names that it declares from each record, and passes over the rest.
    history = timeline.history(user, at_ms, routing.stored_events, with_earlier=whole or not timeline.repeats)
    return Query(None, [], at_ms, user_features=values, context=values, history=history)


def later_events(timeline: Timeline, start_ms: int) -> Ints:
    return np.flatnonzero(timeline.targets & (timeline.events.time_ms >= start_ms))
