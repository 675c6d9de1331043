"""How events, deletions and merges change a user's record, whatever the backend."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, CLOCK_SLACK_MS, Event, now_ms
from marsrank.store.packed import ID_END
from marsrank.store.record import Record, Track
from marsrank.store.runs import NEW, OLD

_OLD, _NEW = bytes([OLD]), bytes([NEW])


class Posted(Struct, array_like=True, gc=False):
    """What arrives for one user. Each list is in order and has no event twice."""

    events: Sequence[Event]
    skips: Sequence[Event] = ()


class Added(Struct, gc=False):
    """What a write leaves to be counted."""

    events: Sequence[Event]  # the new ones
    track: Track  # these among the user's other events
    kinds: bytes  # OLD or NEW, for each event of the track
    skips: Sequence[Event] = ()
    withdrawn_skips: Sequence[Event] = ()

    @classmethod
    def among(cls, events: Sequence[Event], history: Sequence[Event]) -> "Added":
        """`history` is in order, and has the new events too."""
        return cls(events, Track.of(history), bytes(map(set(events).__contains__, history)))


def add(record: Record, posted: Posted, max_events: int) -> Added:
    events, skips = posted.events, posted.skips
    if record.deleted_until_ms or record.moved_until_ms:
        refused_until_ms = max(record.deleted_until_ms, record.moved_until_ms)
        events, skips = _after(events, refused_until_ms), _after(skips, refused_until_ms)
    added = _insert(record.events, events)
    if skips or record.has_skips():
        track = record.skips()
        was_chosen = _chosen_test([*record.events.history().events(), *events] if skips else events)
        if any(item.encode() + ID_END in track.ids for _, item, _ in events):
            added.withdrawn_skips = _remove(track, was_chosen)
        added.skips = _insert(track, [skip for skip in skips if not was_chosen(skip)]).events
        record.set_skips(track.trimmed(max_events))
    record.events = record.events.trimmed(max_events)
    return added


def counted_events(record: Record, logged: Sequence[Event], until_ms: int) -> list[Event]:
    """The events before a time that the record has had: those that it holds, and a log's that it has pushed out."""
    track = record.events
    start_ms = max(track.trimmed_from_ms, record.deleted_until_ms + 1)
    pushed_out = [event for event in logged if start_ms <= event[0] <= track.trimmed_until_ms]
    return sorted({*pushed_out, *track.history().before(until_ms).events()})


def erase(record: Record, until_ms: int | None) -> int:
    """Deletes the user's events up to a time, or with None all of them, and returns the time."""
    if until_ms is None:
        # An event that is stamped in whole seconds, just after the deletion, is still taken.
        until_ms = max(now_ms() // 1000 * 1000 - 1, newest_ms(record), record.moved_until_ms)
    record.deleted_until_ms = deleted_until_ms = max(record.deleted_until_ms, until_ms)
    skips = record.skips()
    for track in record.events, skips:
        _remove(track, lambda event: event[0] <= deleted_until_ms)
        if track.trimmed_until_ms <= deleted_until_ms:
            track.trimmed_from_ms = track.trimmed_until_ms = 0
    record.set_skips(skips)
    return deleted_until_ms


def take_over(record: Record, source: Record, max_events: int) -> None:
    """Copies in another user's events and skips. They have been counted already."""
    skips = record.skips()
    for track, theirs in (record.events, source.events), (skips, source.skips()):
        _insert(track, _after(theirs.history().events(), record.deleted_until_ms))
        if theirs.trimmed_from_ms:
            track.note_trimmed(theirs.trimmed_from_ms, theirs.trimmed_until_ms)
    record.events = record.events.trimmed(max_events)
    record.set_skips(skips.trimmed(max_events))


def give_up(record: Record, moved: Record) -> None:
    """Removes what another user has taken over. Events that have arrived since stay."""
    record.moved_until_ms = max(record.moved_until_ms, newest_ms(moved))
    skips = record.skips()
    for track, gone in (record.events, moved.events), (skips, moved.skips()):
        _remove(track, set(gone.history().events()).__contains__)
        track.trimmed_from_ms = track.trimmed_until_ms = 0
    record.set_skips(skips)


def newest_ms(record: Record) -> int:
    return max(record.events.time_ms(-1), record.skips().time_ms(-1))


def _after(events: Sequence[Event], time_ms: int) -> Sequence[Event]:
    return events[bisect_left(events, (time_ms + 1,)) :]


def _insert(track: Track, events: Sequence[Event]) -> Added:
    if events and events[0][0] > track.time_ms(-1) and events[0][0] > track.trimmed_until_ms:
        kinds = _OLD * len(track.action_codes) + _NEW * len(events)
        track.extend(events)
        return Added(events, track, kinds)
    held = track.history().events() if events else []
    if not (lacking := sorted(set(events).difference(held))):
        return Added((), track, b"")
    unseen, merged = _outside_trimmed_range(track, held, lacking), sorted(held + lacking)
    track.replace(merged)
    if not unseen:
        return Added((), track, b"")
    # An event from a clock that was ahead is left out: counting it again would take the trend back into the future.
    return Added.among(unseen, merged[: bisect_left(merged, (max(now_ms() + CLOCK_SLACK_MS, unseen[-1][0]) + 1,))])


def _outside_trimmed_range(track: Track, held: list[Event], events: list[Event]) -> list[Event]:
    """An event among those that were pushed out may have been counted, and a count must never double."""
    if not track.trimmed_from_ms:
        return events
    start, end = (track.trimmed_from_ms, "", ""), (track.trimmed_until_ms + 1, "", "")
    if held and held[0][0] == track.trimmed_until_ms:  # the cut fell between events of one instant
        end = held[0]
    return [event for event in events if not start <= event < end]


def _remove(track: Track, is_removed: Callable[[Event], bool]) -> list[Event]:
    kept: list[Event] = []
    removed: list[Event] = []
    for event in track.history().events():
        (removed if is_removed(event) else kept).append(event)
    if removed:
        track.replace(kept)
    return removed


def _chosen_test(events: Iterable[Event]) -> Callable[[Event], bool]:
    """Says of a shown row whether one of these events is its click."""
    times_ms: dict[str, list[int]] = defaultdict(list)
    for time_ms, item, _ in sorted(events):
        times_ms[item].append(time_ms)

    def was_chosen(shown: Event) -> bool:
        chosen_ms = times_ms.get(shown[1], ())
        place = bisect_left(chosen_ms, shown[0])
        return place < len(chosen_ms) and chosen_ms[place] - shown[0] <= CLICK_FOLLOWS_WITHIN_MS

    return was_chosen
