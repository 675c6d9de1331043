"""Compares a retrained version with the active one, on rows that neither has seen."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from marsrank.arrays import Flags
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.timeline import Timeline
from marsrank.evaluation.verdicts import LEAST_ROWS, LEAST_USERS
from marsrank.events import CLICK_FOLLOWS_WITHIN_MS
from marsrank.versions.quality import Succession

REQUESTS = 10_000


def compare_with_active(new: Path, active: Path, timeline: Timeline, start_ms: int, by_clicks: bool) -> Succession:
    """A version that ranks choices is judged by those that no list prompted, if there are enough. A click is always
    on an item that the serving version chose to show, so clicks favour that version over an equally good one."""
    later, is_on_clicks = timeline.targets & (timeline.events.time_ms >= start_ms), False
    if not by_clicks:
        unprompted = later & ~_were_shown(timeline)
        if unprompted.sum() >= LEAST_ROWS and len(np.unique(timeline.events.user[unprompted])) >= LEAST_USERS:
            timeline = replace(timeline, targets=unprompted)
        else:
            is_on_clicks = bool(unprompted.sum() < later.sum())
    measured = measure([new, active], timeline, start_ms, REQUESTS, with_clicks=by_clicks)
    return Succession(
        against=active.name, from_ms=start_ms, comparison=measured.comparison("It"), is_on_clicks=is_on_clicks
    )


def _were_shown(timeline: Timeline) -> Flags:
    """For each event, whether a list had shown its user that item in the hour before."""
    events, found = timeline.events, np.zeros(len(timeline.events), bool)
    if timeline.impressions is None:
        return found
    shown, items = timeline.impressions.rows, len(timeline.item_ids)
    pairs = np.concatenate([rows.user.astype(np.int64) * items + rows.item for rows in (shown, events)])
    times_ms = np.concatenate([shown.time_ms, events.time_ms])
    order = np.lexsort((times_ms, pairs))  # stable, so a showing stays before an event of its own moment
    is_event = order >= len(shown)
    last_shown = order[np.maximum.accumulate(np.where(is_event, 0, np.arange(len(order))))]
    is_recent = (pairs[last_shown] == pairs[order]) & (
        times_ms[order] - times_ms[last_shown] <= CLICK_FOLLOWS_WITHIN_MS
    )
    found[order[is_event] - len(shown)] = (is_recent & (last_shown < len(shown)))[is_event]
    return found
