"""How events, deletions and merges change what is stored of a user, whatever the backend."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, Event, now_ms
from marsrank.store.changes import Change, Chosen, Skipped
from marsrank.store.users.archive import Archive
from marsrank.store.users.record import Record, Track
from marsrank.store.users.runs import insert


class Posted(Struct, array_like=True, gc=False):
    """What arrives for one user. Each list is in order and has no event twice."""

    events: Sequence[Event]
    skips: Sequence[Event] = ()

    def __or__(self, other: "Posted") -> "Posted":
        return Posted(sorted({*self.events, *other.events}), sorted({*self.skips, *other.skips}))


class UserState(Struct, gc=False):
    """A user's record and archive, read in order to be changed."""

    record: Record
    archive: Archive
    stored: bytes | None = None  # the record as it was read
    stored_archive: bytes | None = None

    def add(self, posted: Posted, max_events: int) -> list[Change]:
        """Gives what is to be counted."""
        record, events, skips = self.record, posted.events, posted.skips
        if refused_until_ms := max(record.deleted_until_ms, record.moved_until_ms):
            events, skips = _after(events, refused_until_ms), _after(skips, refused_until_ms)
        changes: list[Change] = [Chosen(run) for run in insert(record.events, events, self.archive)]
        if skips or record.has_skips():
            track, clicked = record.skips(), []
            if skips and skips[0][0] <= record.events.time_ms(-1):
                was_chosen = _chosen_test([*record.events.events(), *events])
                skips = [skip for skip in skips if not was_chosen(skip)]
            if any(track.last_ms(item) for _, item, _ in events):
                clicked = list(filter(_chosen_test(events), track.events()))
            changes += map(Skipped, insert(track, skips, None, clicked))
            record.set_skips(track.trimmed(max_events))
        self._trim(max_events)
        return changes

    def erase(self, until_ms: int | None) -> int:
        """Deletes the user's events up to a time, or with None all of them, and returns the time."""
        record = self.record
        if until_ms is None:
            # An event that is stamped in whole seconds, just after the deletion, is still taken.
            until_ms = max(now_ms() // 1000 * 1000 - 1, self.newest_ms(), record.moved_until_ms)
        record.deleted_until_ms = until_ms = max(record.deleted_until_ms, until_ms)
        skips = record.skips()
        for track in record.events, skips:
            track.replace(_after(track.events(), until_ms))
            if track.trimmed_until_ms <= until_ms:
                track.trimmed_from_ms = track.trimmed_until_ms = 0
        record.set_skips(skips)
        self.archive = Archive(Track.of(_after(self.archive.track.events(), until_ms)))
        return until_ms

    def take_over(self, source: "UserState", max_events: int) -> None:
        """Copies in another user's events and skips. They have been counted already."""
        record, skips = self.record, self.record.skips()
        for track, theirs in (record.events, source.record.events), (skips, source.record.skips()):
            track.replace(sorted({*track.events(), *_after(theirs.events(), record.deleted_until_ms)}))
            if theirs.trimmed_from_ms:
                track.note_trimmed(theirs.trimmed_from_ms, theirs.trimmed_until_ms)
        if archived := _after(source.archive.track.events(), record.deleted_until_ms):
            self.archive.add(archived)
        record.set_skips(skips.trimmed(max_events))
        self._trim(max_events)

    def give_up(self, moved: "UserState") -> None:
        """Removes what another user has taken over. Events that have arrived since stay."""
        record, skips = self.record, self.record.skips()
        record.moved_until_ms = max(record.moved_until_ms, moved.newest_ms())
        taken = {*moved.record.events.events(), *moved.archive.track.events()}
        kept = {*record.events.events(), *self.archive.track.events()} - taken
        record.events, self.archive = Track.of(sorted(kept)), Archive(Track())
        record.set_skips(Track.of(sorted(set(skips.events()).difference(moved.record.skips().events()))))

    def newest_ms(self) -> int:
        return max(self.record.events.time_ms(-1), self.record.skips().time_ms(-1))

    def _trim(self, max_events: int) -> None:
        track = self.record.events
        if (extra := len(track.action_codes) - max_events) > 0:
            self.archive.add(track.oldest(extra))
            self.record.events = track.trimmed(max_events)


def _after(events: Sequence[Event], time_ms: int) -> Sequence[Event]:
    return events[bisect_left(events, (time_ms + 1,)) :]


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
