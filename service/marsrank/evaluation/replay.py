"""Feeds a log into a catalogue in time order, as a running service would have received it."""

from bisect import bisect_left
from dataclasses import replace
from itertools import compress

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.timeline import Skips, Timeline
from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, LATEST_MS
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog

EVENTS_AT_ONCE, ITEMS_AT_ONCE = 1 << 20, 1 << 14


class Cursor:
    """Hands out the entries of an array of times, oldest first and each once."""

    def __init__(self, times_ms: Ints, order: Ints | None = None) -> None:
        self._times_ms, self._done = times_ms, 0
        self._order = np.argsort(times_ms, kind="stable").astype(np.int32) if order is None else order

    def before(self, at_ms: int) -> Ints:
        start, self._done = self._done, bisect_left(self._order, at_ms, self._done, key=self._times_ms.item)
        return self._order[start : self._done]


class Replay:
    def __init__(self, timeline: Timeline, catalog: Catalog, only_gaps: bool = False) -> None:
        """With `only_gaps`, the log's attributes yield to those that the catalogue has."""
        self.timeline, self.catalog, self._only_gaps = timeline, catalog, only_gaps
        catalog.note_actions([*timeline.action_names, *timeline.rejecting_actions])
        self.rows: Ints = np.zeros(len(timeline.item_ids), np.int32)  # in the catalogue; 0 until the item exists
        events, skips = timeline.events, timeline.skips
        self._activity = Activity.of_log(timeline.item_ids, events.user, events.item, events.time_ms)
        self._events = Cursor(events.time_ms, self._activity.counted)
        self._skips = []
        if skips is not None:
            weights = _skip_weights(timeline.item_ids, skips)
            self._skips = [(skips, Cursor(skips.time_ms), weights), (skips, Cursor(skips.until_ms), -weights)]
        self._clicked, clicked_ms = _clicks(timeline)
        self._clicks = Cursor(clicked_ms)
        first_ms = np.where(timeline.in_items_file, 0, LATEST_MS - 1)
        for rows in (events, skips):
            if rows is not None:
                np.minimum.at(first_ms, rows.item, rows.time_ms)
        self._items = Cursor(first_ms)

    def advance(self, at_ms: int = LATEST_MS) -> None:
        """Counts all that happened strictly before a time."""
        self.describe(at_ms)
        events = self._events.before(at_ms)
        for start in range(0, len(events), EVENTS_AT_ONCE):
            self.catalog.count(replace(self._activity, counted=events[start : start + EVENTS_AT_ONCE]), self.rows)
        for skips, cursor, weights in self._skips:
            if len(due := cursor.before(at_ms)):
                self.catalog.count_skips(self.rows[skips.item[due]], skips.time_ms[due], weights[due], skips.place[due])
        if len(due := self._clicks.before(at_ms)):
            self.catalog.showings.count_clicks(self.rows[self._clicked[due]])

    def _add(self, items: Ints) -> None:
        ids = [self.timeline.item_ids[item] for item in items.tolist()]
        self.rows[items] = self.catalog.add(ids)
        records = [self.timeline.item_attributes[code] for code in self.timeline.attributes_of_item[items].tolist()]
        is_described = self.timeline.in_items_file[items] | np.array(list(map(bool, records)))
        described = list(compress(ids, is_described)), list(compress(records, is_described))
        self.catalog.items.merge(*described, self._only_gaps)

    def describe(self, at_ms: int = LATEST_MS) -> None:
        """Adds the items that exist before a time, and none of their counts."""
        new = self._items.before(at_ms)
        for start in range(0, len(new), ITEMS_AT_ONCE):
            self._add(new[start : start + ITEMS_AT_ONCE])


def _skip_weights(item_ids: list[str], skips: Skips) -> Floats:
    """A repeat counts in part, as an event's does. A skip that a click takes back lowers no later one."""
    weights, stands = (
        Activity.of_log(item_ids, skips.user, skips.item, skips.time_ms).weights,
        skips.until_ms >= LATEST_MS,
    )
    weights[stands] = Activity.of_log(item_ids, skips.user[stands], skips.item[stands], skips.time_ms[stands]).weights
    return weights


def _clicks(timeline: Timeline) -> tuple[Ints, Ints]:
    """The items and times of the events that were clicks in a reported list, and no repeats."""
    skips, shown = timeline.skips, timeline.impressions
    if skips is None or shown is None:
        return np.zeros(0, np.int32), np.zeros(0, np.int64)
    labelled, taken_back = np.flatnonzero(shown.label), skips.until_ms < LATEST_MS
    users, times_ms = shown.rows.user[labelled], shown.rows.time_ms[labelled]
    newest = skips.newest_before(users, times_ms + 1, 1)[:, 0]
    labelled = labelled[(newest >= 0) & (times_ms - skips.time_ms[newest] <= CLICK_FOLLOWS_WITHIN_MS)]
    of_labels = shown.rows.user[labelled], shown.rows.time_ms[labelled], shown.rows.item[labelled]
    of_skips = skips.user[taken_back], skips.until_ms[taken_back], skips.item[taken_back]
    users, times_ms, items = np.unique(np.hstack((np.stack(of_labels), np.stack(of_skips))), axis=1)
    is_first = Activity.of_log(timeline.item_ids, users, items, times_ms).weights >= 1
    return items[is_first], times_ms[is_first]
