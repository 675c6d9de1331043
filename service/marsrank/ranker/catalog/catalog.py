"""All that a worker knows of items, whatever the model: attributes, trend, links and showings, by one set of rows."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import action_names
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.fatigue import Fatigue
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.catalog.links import Links
from marsrank.ranker.catalog.showings import Showings
from marsrank.ranker.catalog.trend import Trend

MOST_ACTIONS = 10_000


class Catalog:
    """Rows are only ever added, and row 0 stands for every item never heard of. To be rid of rows, a worker loads a
    new catalogue from a snapshot that leaves them out."""

    def __init__(self) -> None:
        self.items = ItemTable()
        self.trend = Trend()
        self.skips = Trend()  # rows that were shown and not chosen
        self.links = Links()
        self.showings, self.fatigue = Showings(), Fatigue()
        self.actions: set[str] = set()  # that events have had, as `action_name` spells them

    def add(self, ids: Sequence[str]) -> Ints:
        """The items' rows; an item that has none gets an empty one. Call it before `items.merge`."""
        rows = self.items.add(ids)
        if new_ids := self.items.ids[self.links.size :]:
            self.trend.add_items(len(new_ids))
            self.skips.add_items(len(new_ids))
            self.links.add_items(new_ids)
            self.showings.reserve(self.links.size)
        return rows

    def delete(self, ids: Sequence[str]) -> None:
        """The items lose their attributes and their links, and are in no list."""
        rows = self.add(ids)
        self.items.delete(ids)
        self.links.drop(rows, self.items.deleted)

    def has_room(self, size: int) -> bool:
        return size <= len(self.trend.counts) and self.links.has_room(size) and self.items.rows.has_room(size)

    def reserve(self, size: int) -> None:
        """Makes room for this many rows. It may run on a thread beside readers, but not beside a change."""
        for table in self.items.rows, self.trend, self.skips, self.links, self.showings:
            table.reserve(size)

    def count(self, activity: Activity, rows: Ints | None = None) -> None:
        """Adds events to the trend and the links. `rows` are those of the activity's ids, if they are at hand."""
        rows = self.add(activity.item_ids) if rows is None else rows
        self.trend.count(activity, rows)
        self.links.count(activity, self.linkable(rows))
        if self.items.has_only_shown:
            self.items.vouch_for(rows[activity.items[activity.counted]])

    def count_skips(self, rows: Ints, times_ms: Ints, weights: Floats, places: Ints) -> None:
        if len(rows):
            self.skips.count_events(rows, times_ms, weights)
            self.showings.count_skips(rows, times_ms, weights, places)
            self.hide_only_shown(rows)

    def hide_only_shown(self, shown: Ints) -> None:
        """Anyone can report that an id was shown, which does not make it an item."""
        self.items.note_only_shown(shown[self.trend.first_ms[shown] == 0])

    def note_actions(self, actions: Iterable[str]) -> None:
        if len(self.actions) < MOST_ACTIONS:
            self.actions.update(islice(action_names(actions), MOST_ACTIONS))

    def linkable(self, rows: Ints) -> Ints:
        """The same rows, with 0 for a deleted item."""
        return np.where(self.items.deleted[rows], 0, rows) if self.items.has_deleted else rows

    def rewind(self, to_ms: int) -> None:
        """Brings what was counted under a clock that was ahead back to this time."""
        self.trend.rewind(to_ms)
        self.skips.rewind(to_ms)
        self.links.rewind(to_ms)
        self.showings.newest_ms = min(self.showings.newest_ms, to_ms)
