"""What a user's reported lists and clicks tell the catalogue."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence

from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, DAY_MS, Event
from marsrank.ranker.catalog.fatigue import Lesson
from marsrank.ranker.catalog.showings import places_of
from marsrank.ranker.requests.request_ids import was_explored, was_rested

# Of an event that was reported as a click: the place of its item, and the id of its list.
Citation = tuple[str, str | None]
_MOST_ITEMS_IN_LESSON = 100
_JUST_HAD_MS = 30 * DAY_MS


def shown_clicks(
    chosen: Sequence[Event], cited: Mapping[Event, Citation], skips: Sequence[Event]
) -> dict[Event, Event]:
    """The events that are clicks in a reported list, each with the row in which its item was shown. `skips` are in
    order, and still have those that the clicks take back."""
    clicks = {}
    for event in chosen:
        recent = skips[bisect_left(skips, (event[0] - CLICK_FOLLOWS_WITHIN_MS,)) : bisect_left(skips, (event[0] + 1,))]
        if own := [skip for skip in recent if skip[1] == event[1]]:
            clicks[event] = own[-1]
        elif recent and event in cited:
            clicks[event] = recent[-1][0], event[1], cited[event][0]
    return clicks


def lesson_of(
    shown_ms: int,
    is_new: bool,
    request_id: str | None,
    clicked: Collection[Event],
    skips: Sequence[Event],
    events: Sequence[Event],
) -> Lesson:
    """Of the list that was shown at a time.

    Two kinds of item are left out, since their clicks would be put down to fatigue: one that was explored, and one that
    the user has just had.
    """
    chosen_ms = {item: time_ms for time_ms, item, _ in events if time_ms < shown_ms}
    rows = [skip for skip in skips if skip[0] == shown_ms][:_MOST_ITEMS_IN_LESSON] + list(clicked)
    places = {
        item: place
        for _, item, place in rows
        if shown_ms - chosen_ms.get(item, 0) > _JUST_HAD_MS and not was_explored(request_id, item)
    }
    index = {item: number for number, item in enumerate(places)}
    passes = [skip for skip in skips if skip[1] in index and chosen_ms.get(skip[1], 0) < skip[0] < shown_ms]
    return Lesson(
        was_rested(request_id),
        is_new,
        places_of(list(places.values())),
        [index[item] for _, item, _ in clicked if item in index],
        [index[item] for _, item, _ in passes],
        places_of([place for _, _, place in passes]),
        [shown_ms - time_ms for time_ms, _, _ in passes],
    )
