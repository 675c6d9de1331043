"""A catalogue with a plain model in front of it, so that a test can work out every list by itself."""

from types import SimpleNamespace

import msgspec
import numpy as np

from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.lists.shortlist import Shortlister
from marsrank.ranker.model.features import Feature, FeatureGroup
from marsrank.ranker.model.item_features import ItemFeatures
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import ListRequest
from marsrank.ranker.requests.query import Query

NOW_MS = 1_798_761_600_000


class Shelf:
    def __init__(self, records=(), repeats=False, vectors=(), **model):
        """The attributes in `vectors` are declared as such, and fitted to the records."""
        self.catalog, self.repeats, self._clock_ms = Catalog(), repeats, NOW_MS
        self.items = self.catalog.items
        columns = {name: [record.get(name) for record in dict(records).values()] for name in vectors}
        group = FeatureGroup(features=[Feature.fit(name, "vector", column) for name, column in columns.items()])
        self._features = model["item_features"] = ItemFeatures(group, group.encode({}, 1), np.zeros(0, int), self.items)
        self.post(dict(records))
        plain = {"trained_shares": None, "item_vectors": None, "item_index": None, "known": lambda rows: rows > 0}
        self.model = SimpleNamespace(**plain | model)
        self.lists = Shortlister(self.catalog, self.model)

    def post(self, records):
        self.catalog.add(list(records))
        self.items.merge(list(records), list(records.values()))
        if self._features.group.vectors:
            self._features.refresh(self.items.find(list(records)))

    def buy(self, *baskets, later_ms=1000):
        """Each basket is a new user's."""
        self._clock_ms += later_ms
        events = [[(self._clock_ms, item, "") for item in basket] for basket in baskets]
        self.catalog.count(Activity.of_users((History.of([]), one) for one in events))

    def ask(self, kind, items=(), past=(), top_k=None, features=None, plain=None, earlier=(), at_ms=NOW_MS, **rules):
        events = [(NOW_MS + at, *(one if isinstance(one, tuple) else (one, ""))) for at, one in enumerate(past)]
        request = msgspec.convert(rules, ListRequest)
        history = History.of(events)
        history.earlier = History.of((1 + at, *one) for at, one in enumerate(earlier))
        query = Query(
            None, list(items), at_ms, features, history=history, kind=kind, top_k=top_k, rules=request, plain=plain
        )
        return query, Rules(query, self.catalog, self.repeats, titles=self.lists.titles, alike=self.lists.alike)

    def rank(self, items, **fields):
        """Candidates score in the order given."""
        _, rules = self.ask("rank", items, **fields)
        unknown = {}
        rows = [self.items.rows.get(item) or unknown.setdefault(item, -1 - len(unknown)) for item in items]
        places, scores, _ = rules.pick(
            np.array([*rows, 0], np.int32), 1 / np.arange(1, len(items) + 2, dtype=np.float32)
        )
        return [(items[place], score) for place, score in zip(places.tolist(), scores.tolist(), strict=True)]

    def shortlist(self, interest=None, top_k=10, **fields):
        query, rules = self.ask("recommend", top_k=top_k, **fields)
        events = self.items.find([*query.history.items[::-1][:50], ""]).astype(np.int32)[None]
        users = SimpleNamespace(event_rows=events, event_weights=(events > 0) * np.float32(1), interest=interest)
        [rows] = self.lists.shortlist(users, [query], [rules])
        return rows, rules

    def candidates(self, **fields):
        return self.ids(self.shortlist(**fields)[0])

    def recommend(self, **fields):
        """The score is an item's number of events, plus one."""
        rows, rules = self.shortlist(**fields)
        return self.ids(rows[rules.pick(rows, self.catalog.trend.counts[rows, -1] + 1)[0]])

    def similar(self, *items, top_k=10, **fields):
        query, rules = self.ask("similar", items, top_k=top_k, **fields)
        rows, scores = self.lists.similar(query, rules)
        return self.ids(rows[rules.pick(rows, scores)[0]])

    def plain(self, name, kind="recommend", top_k=10, **fields):
        query, rules = self.ask(kind, top_k=top_k, plain=name, **fields)
        rows, scores = self.lists.plain(query, rules)
        return self.ids(rows[rules.pick(rows, scores)[0]])

    def ids(self, rows):
        return [self.items.ids[row] for row in rows if row]
