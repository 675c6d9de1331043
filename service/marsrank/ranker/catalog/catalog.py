"""All that a worker knows of items, whatever the model: attributes, trend, links and skips, under one set of rows."""

from collections.abc import Sequence

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.catalog.links import Links
from marsrank.ranker.catalog.trend import Trend


class Catalog:
    """Rows are only ever added, and row 0 stands for every item never heard of. To be rid of rows, a worker loads a
    new catalogue from a snapshot that leaves them out."""

    def __init__(self) -> None:
        self.items = ItemTable()
        self.trend = Trend()
        self.skips = Trend()  # rows that were shown and not chosen
        self.links = Links()

    def add(self, ids: Sequence[str]) -> Ints:
        """The items' rows; an item that has none gets an empty one. Call it before `items.merge`."""
        rows = self.items.add(ids)
        if new_ids := self.items.ids[self.links.size :]:
            self.trend.add_items(len(new_ids))
            self.skips.add_items(len(new_ids))
            self.links.add_items(new_ids)
        return rows

    def delete(self, ids: Sequence[str]) -> None:
        """The items lose their attributes and their links, and are in no list."""
        rows = self.add(ids)
        self.items.delete(ids)
        self.links.drop(rows, self.items.deleted)

    def has_room(self, size: int) -> bool:
        return size <= len(self.trend.counts) and self.links.has_room(size)

    def reserve(self, size: int) -> None:
        """Makes room for this many rows. It may run on a thread beside readers, but not beside a change."""
        for table in self.trend, self.skips, self.links:
            table.reserve(size)

    def count(self, activity: Activity, rows: Ints | None = None) -> None:
        """Adds events to the trend and the links. `rows` are those of the activity's ids, if they are at hand."""
        rows = self.add(activity.item_ids) if rows is None else rows
        self.trend.count(activity, rows)
        self.links.count(activity, self.linkable(rows))

    def linkable(self, rows: Ints) -> Ints:
        """The same rows, with 0 for a deleted item."""
        return np.where(self.items.deleted[rows], 0, rows) if self.items.has_deleted else rows

    def rewind(self, to_ms: int) -> None:
        """Brings what was counted under a clock that was ahead back to this time."""
        self.trend.rewind(to_ms)
        self.skips.rewind(to_ms)
        self.links.rewind(to_ms)
