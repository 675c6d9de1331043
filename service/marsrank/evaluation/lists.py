"""The plain lists that a model has to beat, in every form. They read the same live catalogue as it does."""

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.ids import ids_at
from marsrank.ranker.lists import plain
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import ListRequest
from marsrank.ranker.requests.query import PlainList, Query
from marsrank.versions.quality import TOP

TRENDING, NEIGHBOURS, BUY_AGAIN = "trending", "neighbours", "buy again"
EMPTY = -1


class PlainLists:
    def __init__(self, catalog: Catalog, leave_seen_out: bool, stored_events: int) -> None:
        self._catalog, self._lists, self._stored_events = catalog, plain.PlainLists(catalog), stored_events
        self._request = ListRequest(exclude_seen=leave_seen_out)
        self._names: dict[str, PlainList] = {TRENDING: "trending", NEIGHBOURS: "neighbours"}
        if not leave_seen_out:
            self._names[BUY_AGAIN] = "buy_again"

    def answer(self, past: Ints) -> dict[str, list[list[int]]]:
        """The forms of each list, for a user whose items are these catalogue rows, newest first."""
        had = ids_at(self._catalog.items.ids, past[: self._stored_events])[::-1]
        history = History(np.arange(len(had)), had, [""] * len(had))
        query = Query(None, [], 0, history=history, kind="recommend", top_k=TOP, rules=self._request)
        rules, lists = Rules(query, self._catalog, repeats=True), {}
        for name, own in self._names.items():
            query.plain = own
            forms = (self._lists.scored(query, rules, form)[0] for form in range(plain.FORMS[own]))
            lists[name] = [[*rows.tolist(), *[EMPTY] * TOP][:TOP] for rows in forms]
        return lists
