"""Asks for the ten best of the whole catalogue at the moments when users chose something, and scores the lists."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from marsrank.arrays import Flags, Floats, Ints
from marsrank.evaluation.lists import EMPTY, PlainLists
from marsrank.evaluation.metrics import list_gains, paired
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.sample import QUERIES_AT_ONCE, Routing, Sample, query_at
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.messages import RecommendRequest
from marsrank.versions.quality import TOP, TopQuality, TopRow

REPEATS, FIRST_TIMES = "repeats", "first times"


@dataclass(frozen=True)
class TopResults:
    users: Ints  # [requests]
    groups: dict[str, Flags]
    chosen: Ints  # [requests], as catalogue rows, like the lists
    versions: Ints  # [versions, requests, TOP]
    lists: dict[str, Ints]  # [requests, TOP]
    catalogue_size: int

    def gains(self, version: int) -> Floats:
        return list_gains(self.versions[version], self.chosen)

    def rows(self) -> list[TopRow]:
        """Of the first version."""
        return [self._row(self.versions[0], group, flags) for group, flags in self.groups.items()]

    def _row(self, answers: Ints, group: str, flags: Flags) -> TopRow:
        chosen, users = self.chosen[flags], self.users[flags]

        def quality(lists: Ints) -> TopQuality:
            gains, shown = list_gains(lists, chosen), np.unique(lists[lists != EMPTY])
            return TopQuality(ndcg=gains.mean(), hit_rate=(gains > 0).mean(), coverage=len(shown) / self.catalogue_size)

        lists = {name: quality(own[flags]) for name, own in self.lists.items()}
        best = max(lists, key=lambda name: lists[name].ndcg)
        lead = paired(list_gains(answers[flags], chosen) - list_gains(self.lists[best][flags], chosen), users)
        return TopRow(
            group=group,
            requests=len(users),
            users=len(np.unique(users)),
            model=quality(answers[flags]),
            lists=lists,
            best_list=best,
            lead=lead,
        )


class TopRequests:
    def __init__(self, replay: Replay, rankers: Sequence[CoreRanker], sample: Sample, routing: Routing) -> None:
        self._timeline, self._catalog = replay.timeline, replay.catalog
        self._rankers, self._sample, self._routing = rankers, sample, routing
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
            queries = [query_at(timeline, timeline.events, row, self._routing) for row in rows]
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
        listed = max(1, int(self._catalog.items.listed.sum()))
        return TopResults(self._sample.users, self._sample.groups(**kinds), chosen, self._versions, lists, listed)
