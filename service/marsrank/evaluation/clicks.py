"""Scores labelled rows at the moments when they were shown, beside each item's live click rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from marsrank.arrays import Flags, Floats, Ints
from marsrank.evaluation.metrics import auc, calibration_error, log_losses, paired, slate_ndcg
from marsrank.evaluation.replay import Cursor
from marsrank.evaluation.sample import QUERIES_AT_ONCE, Routing, Sample, query_at
from marsrank.evaluation.timeline import Impressions, Timeline
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.query import Query
from marsrank.versions.quality import ClickQuality, ClickRow

MOST_SLATES, MOST_ROWS, LONGEST_SLATE = 20_000, 200_000, 500
# An item's click rate starts from this many rows at the rate of all items.
PRIOR_ROWS = 20


@dataclass(frozen=True)
class ClickResults:
    """One entry for each labelled row."""

    users: Ints
    groups: dict[str, Flags]
    slates: Ints
    labels: Flags
    versions: Floats  # [versions, rows]
    click_rates: Floats

    def gains(self, version: int) -> Floats:
        return -log_losses(self.versions[version], self.labels)

    def rows(self, probabilities: bool) -> list[ClickRow]:
        """Of the first version. `probabilities` says whether its scores are click rates, and not only an order."""
        lead = self.gains(0) + log_losses(self.click_rates, self.labels) if probabilities else None
        return [
            ClickRow(
                group=group,
                rows=int(flags.sum()),
                users=len(np.unique(self.users[flags])),
                model=self._quality(self.versions[0], flags, probabilities),
                click_rates=self._quality(self.click_rates, flags, True),
                lead=None if lead is None else paired(lead[flags], self.users[flags]),
            )
            for group, flags in self.groups.items()
        ]

    def _quality(self, scores: Floats, flags: Flags, probabilities: bool) -> ClickQuality:
        scores, labels = scores[flags], self.labels[flags]
        return ClickQuality(
            log_loss=float(log_losses(scores, labels).mean()) if probabilities else None,
            auc=auc(scores, labels),
            calibration_error=calibration_error(scores, labels) if probabilities else None,
            slate_ndcg=slate_ndcg(scores, labels, self.slates[flags]),
        )


def later_slates(shown: Impressions, start_ms: int) -> Ints:
    """The first row of each."""
    return np.flatnonzero(np.append(True, shown.request[1:] != shown.request[:-1]) & (shown.rows.time_ms >= start_ms))


class ClickRequests:
    def __init__(
        self, timeline: Timeline, shown: Impressions, rankers: Sequence[CoreRanker], start_ms: int, routing: Routing
    ) -> None:
        self._timeline, self._shown, self._rankers, self._routing = timeline, shown, rankers, routing
        slates = later_slates(shown, start_ms)
        size = min(MOST_SLATES, MOST_ROWS * len(slates) // max(1, int((shown.rows.time_ms >= start_ms).sum())))
        self._sample = Sample.draw(timeline, shown.rows, slates, max(size, 1), routing)
        self.due = self._sample.by_time()
        ends = shown.request.searchsorted(shown.request[self._sample.rows], "right")
        self._sizes = np.minimum(ends - self._sample.rows, LONGEST_SLATE)
        self._starts = np.append(0, np.cumsum(self._sizes))
        self._rows = np.arange(self._starts[-1]) + np.repeat(self._sample.rows - self._starts[:-1], self._sizes)
        self._scores, self._rates = np.zeros((len(rankers), len(self._rows))), np.zeros(len(self._rows))
        self._earlier = Cursor(shown.rows.time_ms)
        self._counts = np.zeros((len(timeline.item_ids), 2))  # not clicked, and clicked
        self._totals = np.ones(2)

    def ask(self, at_ms: int) -> None:
        earlier, shown = self._earlier.before(at_ms), self._shown
        np.add.at(self._counts, (shown.rows.item[earlier], shown.label[earlier]), 1)
        self._totals += np.bincount(shown.label[earlier], minlength=2)
        due = self.due.get(at_ms, [])
        for start in range(0, len(due), QUERIES_AT_ONCE):
            spans = [slice(*self._starts[place : place + 2]) for place in due[start : start + QUERIES_AT_ONCE]]
            queries = [slate_query(self._timeline, shown, self._rows[span], self._routing) for span in spans]
            for scores, ranker in zip(self._scores, self._rankers, strict=True):
                for span, result in zip(spans, ranker.answer(queries), strict=True):
                    scores[span] = result.scores
            for span in spans:
                counts = self._counts[shown.rows.item[self._rows[span]]] + PRIOR_ROWS * self._totals / sum(self._totals)
                self._rates[span] = counts[:, 1] / counts.sum(axis=1)

    def results(self) -> ClickResults:
        slates = np.repeat(np.arange(len(self._sample)), self._sizes)
        rows, labels = self._sample.take(slates), self._shown.label[self._rows] > 0
        return ClickResults(rows.users, rows.groups(), slates, labels, self._scores, self._rates)


def slate_query(timeline: Timeline, shown: Impressions, rows: Ints, routing: Routing) -> Query:
    return replace(
        query_at(timeline, shown.rows, rows.item(0), routing),
        items=[timeline.item_ids[item] for item in shown.rows.item[rows].tolist()],
        item_features=list(map(shown.rows.record, rows.tolist())) if shown.rows.features else None,
    )
