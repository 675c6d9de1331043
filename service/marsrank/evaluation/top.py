"""Asks for the ten best of the whole catalogue at the moments when users chose something, and scores the lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from marsrank.arrays import Flags, Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.evaluation.arms import ReplayedArm
from marsrank.evaluation.lists import EMPTY, PlainLists
from marsrank.evaluation.metrics import list_gains, paired
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.sample import QUERIES_AT_ONCE, Routing, Sample, query_at
from marsrank.evaluation.variety import variety_of
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.messages import BadRequestError, RecommendRequest
from marsrank.ranker.requests.query import Query
from marsrank.versions.quality import ALL, TOP, ArmQuality, ShelfQuality, TopQuality, TopRow

REPEATS, FIRST_TIMES = "repeats", "first times"


class ScoredLists(NamedTuple):
    """One ranker's lists, and what each of them comes to."""

    rows: Ints  # [requests, TOP]
    gains: Floats  # [requests]
    earned: Floats | None
    variety: Floats


@dataclass(frozen=True)
class TopResults:
    users: Ints  # [requests]
    groups: dict[str, Flags]
    chosen: Ints  # [requests], as catalogue rows, like the lists
    values: Floats | None  # [requests], what those choices earned
    versions: Ints  # [versions, requests, TOP]
    lists: dict[str, Ints]  # [requests, TOP]
    arms: Sequence["ArmLists"]
    items: ItemTable

    def gains(self, version: int) -> Floats:
        return list_gains(self.versions[version], self.chosen)

    def rows(self) -> list[TopRow]:
        """Of the first version."""
        model, lists = self._scored(self.versions[0]), {name: self._scored(own) for name, own in self.lists.items()}
        return [self._row(model, lists, group, flags) for group, flags in self.groups.items()]

    def shelf(self) -> ShelfQuality | None:
        """Each arm beside the first version's lists with no rules."""
        if not self.arms or (flags := self.groups.get(ALL)) is None:
            return None
        no_rules, users = self._scored(self.versions[0]), self.users[flags]
        arms = []
        for one in self.arms:
            arms.append(row := ArmQuality(arm=one.arm.arm.name, ranker=one.arm.ranker, warnings=list(one.warnings)))
            if one.arm.is_measurable:
                own = self._scored(one.rows)
                row.quality = self._quality(own, flags)
                row.ndcg_lead = paired((own.gains - no_rules.gains)[flags], users)
                if own.earned is not None and no_rules.earned is not None:
                    row.value_lead = paired((own.earned - no_rules.earned)[flags], users)
        name = self.arms[0].arm.shelf
        return ShelfQuality(name=name, requests=len(users), no_rules=self._quality(no_rules, flags), arms=arms)

    def _scored(self, rows: Ints) -> ScoredLists:
        gains = list_gains(rows, self.chosen)
        earned = None if self.values is None else self.values * (gains > 0)
        return ScoredLists(rows, gains, earned, variety_of(self.items, rows))

    def _quality(self, lists: ScoredLists, flags: Flags) -> TopQuality:
        rows, gains, variety = lists.rows[flags], lists.gains[flags], lists.variety[flags & ~np.isnan(lists.variety)]
        return TopQuality(
            ndcg=gains.mean(),
            hit_rate=(gains > 0).mean(),
            coverage=len(np.unique(rows[rows != EMPTY])) / max(1, int(self.items.listed.sum())),
            value=None if lists.earned is None else lists.earned[flags].mean(),
            variety=variety.mean() if len(variety) else None,
        )

    def _row(self, model: ScoredLists, rivals: dict[str, ScoredLists], group: str, flags: Flags) -> TopRow:
        users, lists = self.users[flags], {name: self._quality(own, flags) for name, own in rivals.items()}
        best = max(lists, key=lambda name: lists[name].ndcg)
        return TopRow(
            group=group,
            requests=len(users),
            users=len(np.unique(users)),
            model=self._quality(model, flags),
            lists=lists,
            best_list=best,
            lead=paired((model.gains - rivals[best].gains)[flags], users),
        )


class ArmLists:
    """What one arm of a shelf answers."""

    def __init__(self, arm: ReplayedArm, ranker: CoreRanker, requests: int) -> None:
        self.arm, self._ranker = arm, ranker
        self.rows = np.full((requests, TOP), EMPTY)
        self.warnings: dict[str, None] = {}

    def ask(self, baskets: list[list[int]], queries: list[Query], leave_seen_out: bool) -> None:
        if not self.arm.is_measurable:
            return
        try:
            results = self._ranker.answer([self.arm.query(query, leave_seen_out) for query in queries])
        except BadRequestError as error:
            cause = f"the shelf {self.arm.shelf!r} cannot be measured: {error}"
            raise MarsrankError(f"{cause} (a replay takes the items' attributes from --items)") from None
        for places, result in zip(baskets, results, strict=True):
            self.rows[places, : len(result.items)] = self._ranker.catalog.items.find(result.items)
            self.warnings |= dict.fromkeys(result.warnings or ())


class TopRequests:
    def __init__(
        self, replay: Replay, rankers: Sequence[CoreRanker], sample: Sample, routing: Routing, arms: Sequence[ArmLists]
    ) -> None:
        self._timeline, self._catalog = replay.timeline, replay.catalog
        self._rankers, self._sample, self._routing, self._arms = rankers, sample, routing, arms
        self.due = sample.by_time()
        self._plain = PlainLists(replay.catalog, not self._timeline.repeats, routing.stored_events)
        self._rules = RecommendRequest(exclude_seen=not self._timeline.repeats, fatigue=False, explore=0)
        self._chosen = [self._timeline.item_ids[item] for item in self._timeline.events.item[sample.rows].tolist()]
        self._versions = np.full((len(rankers), len(sample), TOP), EMPTY)
        self._forms: dict[str, Ints] = {}  # [forms, requests, TOP]
        self._is_repeat = np.zeros(len(sample), bool)

    def ask(self, at_ms: int) -> None:
        """The events of a basket are answered by one list."""
        timeline, find = self._timeline, self._catalog.items.find
        of_user: dict[int, list[int]] = {}
        for place in self.due.get(at_ms, ()):
            of_user.setdefault(self._sample.users.item(place), []).append(place)
        baskets = list(of_user.values())
        for start in range(0, len(baskets), QUERIES_AT_ONCE):
            part = baskets[start : start + QUERIES_AT_ONCE]
            rows = [self._sample.rows.item(places[0]) for places in part]
            queries = [query_at(timeline, timeline.events, row, self._routing, bool(self._arms)) for row in rows]
            for arm in self._arms:
                arm.ask(part, queries, not timeline.repeats)
            queries = [replace(query, kind="recommend", top_k=TOP, rules=self._rules) for query in queries]
            for lists, ranker in zip(self._versions, self._rankers, strict=True):
                for places, result in zip(part, ranker.answer(queries), strict=True):
                    lists[places, : len(result.items)] = find(result.items)
            for places, query in zip(part, queries, strict=True):
                self._is_repeat[places] = [self._chosen[place] in query.history.items for place in places]
                for name, forms in self._plain.answer(find(query.history.items[::-1])).items():
                    if name not in self._forms:
                        self._forms[name] = np.full((len(forms), len(self._sample), TOP), EMPTY)
                    self._forms[name][:, places] = np.array(forms)[:, None]

    def results(self) -> TopResults:
        chosen, warm = self._catalog.items.find(self._chosen), self._sample.history_lengths > 0
        lists = {}
        for name, forms in self._forms.items():
            # Chosen in hindsight, and for new users apart, so that the model meets the list at its best.
            gains = list_gains(forms, chosen)
            for_warm, for_cold = (forms[gains[:, flags].sum(axis=1).argmax()] for flags in (warm, ~warm))
            lists[name] = np.where(warm[:, None], for_warm, for_cold)
        kinds = {REPEATS: self._is_repeat, FIRST_TIMES: warm & ~self._is_repeat} if self._timeline.repeats else {}
        sample, items, earned = self._sample, self._catalog.items, self._timeline.value
        values = None if earned is None else earned[sample.rows].astype(np.float64)
        return TopResults(
            sample.users, sample.groups(**kinds), chosen, values, self._versions, lists, self._arms, items
        )
