"""From requests to a graph's inputs. Several requests share each step, padded to one shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.declared import declared_features
from marsrank.ranker.featuriser import HISTORY_INPUTS, MASK, UNKNOWN, Featuriser, Inputs
from marsrank.ranker.history import History
from marsrank.ranker.item_table import ItemTable
from marsrank.ranker.query import Query
from marsrank.ranker.routes import Route

PADDING = [""]  # no item has this id


class ScoreInput(NamedTuple):
    query: Query
    history: History


@dataclass(slots=True)
class Prepared:
    """One request's part of a batch."""

    route: Route
    batch: Inputs
    user: int  # its row in the batch
    events: int  # how many of the history's events the model reads
    candidates: int
    unknown_items: dict[str, None]  # a set that keeps its order
    unknown_candidates: int = 0
    missing_features: list[str] | None = None

    @property
    def idle_days(self) -> float:
        return float(self.batch["ages_days"].item(self.user, 0)) if self.events else 0.0

    def inputs(self, candidates: Ints | None = None, events: Ints | None = None) -> Inputs:
        """A batch of this request alone, or of some of its candidates. Each row of `events` is a history to try."""
        events = np.arange(max(self.events, 1))[None] if events is None else events
        candidates = np.arange(self.candidates) if candidates is None else candidates
        items = np.hstack([events, np.tile(self.batch[MASK].shape[1] + candidates, (len(events), 1))])
        whole = np.zeros((len(events), 1), int)
        return {
            name: array[self.user].take(
                events if name in HISTORY_INPUTS else items if name.startswith("item_") else whole, axis=0
            )
            for name, array in self.batch.items()
        }


def prepare(featuriser: Featuriser, table: ItemTable, route: Route, cases: Sequence[ScoreInput]) -> list[Prepared]:
    queries = [case.query for case in cases]
    newest = slice(None, -featuriser.model_events - 1, -1)
    pasts = [case.history.items[newest] for case in cases]
    length, count = max(1, *map(len, pasts)), max([len(query.items) for query in queries])
    names: list[str] = []
    times_ms = np.zeros((len(cases), length), np.int64)
    actions = np.zeros(times_ms.shape, np.int32) if featuriser.actions else None
    for user, (query, history) in enumerate(cases):
        events = len(pasts[user])
        names += pasts[user] + PADDING * (length - events)
        names += query.items
        names += PADDING * (count - len(query.items))
        times_ms[user, :events] = history.times_ms[newest]
        if actions is not None:
            actions[user, :events] = list(map(featuriser.action_index.get, history.actions[newest], repeat(UNKNOWN)))

    rows = table.rows(names).reshape(len(cases), -1)
    ids, items = table.index.take(rows, mode="clip"), table.features(rows)
    declared = declared_features(featuriser, queries, items, length)
    batch = featuriser.inputs(
        t_now_ms=np.array([query.t_now_ms for query in queries])[:, None],
        times_ms=times_ms,
        actions=actions,
        keys=rows,
        ids=ids,
        items=items,
        trend=table.trend(rows),
        user=declared.user,
        context=declared.context,
    )
    batch[MASK] = (times_ms > 0).astype(np.float32)
    prepared = [
        Prepared(route, batch, user, len(past), len(query.items), {}, 0, missing)
        for user, (past, query, missing) in enumerate(zip(pasts, queries, declared.missing, strict=True))
    ]
    if np.count_nonzero(ids) < sum([one.events + one.candidates for one in prepared]):
        _note_unknown(prepared, names, (ids.ravel() == UNKNOWN).nonzero()[0].tolist(), length)
        _tell_apart(names, rows.ravel())
    return prepared


def _note_unknown(prepared: list[Prepared], names: list[str], places: list[int], length: int) -> None:
    width = len(names) // len(prepared)
    for place in places:
        if name := names[place]:
            one = prepared[place // width]
            one.unknown_items[name] = None
            one.unknown_candidates += place % width >= length


def _tell_apart(names: list[str], keys: Ints) -> None:
    """Items that the catalogue never heard of share row 0. Negative keys keep them distinct."""
    given = {"": 0}
    for place in (keys == 0).nonzero()[0].tolist():
        keys[place] = given.setdefault(names[place], -len(given))
