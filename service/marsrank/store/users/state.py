"""How events, deletions and merges change what is stored of a user, whatever the backend."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import chain, filterfalse
from types import MappingProxyType

from msgspec import Struct

from marsrank.events import CLICK_FOLLOWS_WITHIN_MS, Event, now_ms
from marsrank.ranker.catalog.activity import REPEAT_COUNTS_AFTER_MS
from marsrank.ranker.requests.request_ids import was_rested
from marsrank.store.changes import ActionsUsed, Change, Chosen, Clicked, Skipped, Taught
from marsrank.store.users.archive import Archive
from marsrank.store.users.identity import Merge, Move
from marsrank.store.users.record import Record, Track
from marsrank.store.users.reports import Citation, lesson_of, shown_clicks
from marsrank.store.users.runs import insert

_MOST_LESSONS_A_WRITE = 20
_VISIT_MS, _ARMS_KEPT_FOR_MS = 3_600_000, 30 * 86_400_000


class Posted(Struct, array_like=True, gc=False):
    """What arrives for one user. Each list is in order and has no row twice."""

    events: Sequence[Event]
    skips: Sequence[Event] = ()  # each with its place for an action
    rejections: Sequence[Event] = ()
    cited: Mapping[Event, Citation] = MappingProxyType({})  # the events that were reported as clicks
    # By its time, the id of each list that the skips are from. An import has none, and teaches fatigue nothing.
    lists: Mapping[int, str | None] | None = None

    def __or__(self, other: "Posted") -> "Posted":
        events, rejections = sorted({*self.events, *other.events}), sorted({*self.rejections, *other.rejections})
        lists = self.lists if other.lists is None else {**(self.lists or {}), **other.lists}
        return Posted(
            events, distinct_skips([*self.skips, *other.skips]), rejections, {**self.cited, **other.cited}, lists
        )

    def times_ms(self) -> set[int]:
        return {row[0] for row in chain(self.events, self.skips, self.rejections)}

    def at(self, times_ms: Container[int]) -> "Posted":
        """Only the rows of these times."""
        parts = self.events, self.skips, self.rejections
        events, skips, rejections = ([row for row in rows if row[0] in times_ms] for rows in parts)
        lists = self.lists and {ms: request_id for ms, request_id in self.lists.items() if ms in times_ms}
        return Posted(events, skips, rejections, self.cited, lists)


def distinct_skips(skips: Iterable[Event]) -> list[Event]:
    """In order. An item that is shown in two places at one moment was shown once."""
    return list({skip[:2]: skip for skip in sorted(skips)}.values())


class UserState(Struct, gc=False):
    """A user's record and archive, read in order to be changed."""

    record: Record
    archive: Archive
    stored: bytes | None = None  # the record as it was read
    stored_archive: bytes | None = None

    def add(self, posted: Posted, max_events: int) -> list[Change]:
        """Gives what is to be counted."""
        record, events, rejections, actions = self.record, posted.events, posted.rejections, self.record.events.actions
        changes: list[Change] = []
        if posted.skips or (record.has_skips() and (posted.cited or record.may_have_skipped(events))):
            changes = self._add_reports(posted, max_events)
        # An earlier release took a negative action for interest.
        mistaken = {row for row in rejections if row[2]}.intersection(record.events.events()) if rejections else ()
        for run in insert(record.events, events, self.archive, mistaken):
            changes.append(Chosen(run))
        rejected = self.archive.rejections
        if rejections:
            self._set_rejected([*self.archive.rejected(), *rejections])
        has_changed = changes or rejected != self.archive.rejections
        may_be_new = has_changed and (rejections or record.events.actions != actions)
        if may_be_new and (new := {row[2] for row in chain(events, rejections)}.difference(actions, [""])):
            changes.append(ActionsUsed(sorted(new)))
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
        rejected = _after(self.archive.rejected(), until_ms)
        self.archive = Archive(Track.of(_after(self.archive.track.events(), until_ms)))
        self._set_rejected(rejected)
        if not self.newest_ms():
            record.split_key = None
        return until_ms

    def start_merge(self, own_hash: bytes, target: Record, target_hash: bytes) -> Merge:
        """Settles which rows go to the target. Gives the merge that the user is now in, which may be an earlier one."""
        record = self.record
        if not record.merging:
            # The clock keeps the numbers rising when a record has expired.
            record.last_merge = max(now_ms(), record.last_merge + 1, target.last_merge + 1)
            move = Move(record.last_merge, target_hash, target.deleted_until_ms, self.newest_ms())
            record.merging = Merge(own_hash, move)
        return record.merging

    def take_over(self, source: "UserState", merge: Merge, max_events: int) -> Merge | None:
        """Copies in a merge's rows, which have been counted already, but none from before this user's deletion. Gives
        the merge that the user is now in: this one, an earlier one that must end first, or None if it is too late."""
        record, skips, move = self.record, self.record.skips(), merge.move
        if record.merging != merge and record.last_merge >= move.number:
            return None
        if record.merging not in (None, merge):
            return record.merging

        def taken(rows: Sequence[Event]) -> list[Event]:
            return list(filter(move.takes, _after(rows, record.deleted_until_ms)))

        record.last_merge, record.merging = move.number, merge
        # An account that was in use before this visit has arms already, and the visitor goes back to them.
        visit_ms = min([now_ms() - _VISIT_MS, *source._times_ms()])
        if not record.split_key and not any(0 < visit_ms - ms <= _ARMS_KEPT_FOR_MS for ms in self._times_ms()):
            record.split_key = source.record.split_key or merge.source
        for track, theirs in (record.events, source.record.events), (skips, source.record.skips()):
            track.replace(sorted({*track.events(), *taken(theirs.events())}))
            if theirs.trimmed_from_ms:
                track.note_trimmed(theirs.trimmed_from_ms, theirs.trimmed_until_ms)
        if archived := taken(source.archive.track.events()):
            self.archive.add(archived)
        self._set_rejected([*self.archive.rejected(), *taken(source.archive.rejected())])
        record.set_skips(skips.trimmed(max_events))
        self._trim(max_events)
        return merge

    def give_up(self, copied: "UserState", merge: Merge, max_events: int) -> int | None:
        """Removes what another user has taken over, and returns how many events of the history that is. It does nothing
        and returns None if the copy is out of date. Newer rows stay."""
        record, rows, move = self.record, self._rows(), merge.move
        is_copied = not any(any(map(move.takes, new - old)) for old, new in zip(copied._rows(), rows, strict=True))
        if not is_copied or record.merging != merge:
            return None
        moved = sum(map(move.takes, record.events.events()))
        record.merging, record.moved_until_ms = None, max(record.moved_until_ms, move.until_ms)
        events, skips, rejected = (sorted(filterfalse(move.takes, kind)) for kind in rows)
        record.events, self.archive = Track.of(events), Archive(Track())
        record.set_skips(Track.of(skips))
        self._set_rejected(rejected)
        self._trim(max_events)
        return moved

    def leave(self, merge: Merge) -> None:
        if self.record.merging == merge:
            self.record.merging = None

    def newest_ms(self) -> int:
        tracks = self.record.events, self.record.skips(), self.archive.rejections or Track()
        return max(track.time_ms(-1) for track in tracks)

    def _rows(self) -> tuple[set[Event], set[Event], set[Event]]:
        """Events, skips and rejections."""
        events = {*self.record.events.events(), *self.archive.track.events()}
        return events, set(self.record.skips().events()), set(self.archive.rejected())

    def _times_ms(self) -> list[int]:
        return [row[0] for track in (self.record.events, self.record.skips()) for row in track.events()]

    def _add_reports(self, posted: Posted, max_events: int) -> list[Change]:
        """Adds skips, and takes back those that events are the clicks of. The history lacks the events as yet."""
        history, track, changes = self.record.events, self.record.skips(), list[Change]()
        events, skips, known_until_ms = posted.events, posted.skips, track.time_ms(-1)
        newest_skip_ms = max(known_until_ms, skips[-1][0] if skips else 0)
        clicks, taken_back = dict[Event, Event](), list[Event]()
        if events and events[0][0] <= newest_skip_ms + CLICK_FOLLOWS_WITHIN_MS:
            held = track.events()
            taken_back = list(filter(_chosen_test(events), held))
            clicks = shown_clicks(_first_times(history, events), posted.cited, sorted({*held, *skips}))
        if skips and skips[0][0] <= max(history.time_ms(-1), events[-1][0] if events else 0):
            was_chosen = _chosen_test([*history.events(), *events])
            skips = [skip for skip in skips if not was_chosen(skip)]
        changes += map(Skipped, insert(track, skips, None, taken_back))
        if clicks:
            changes.append(Clicked([item for _, item, _ in clicks]))
        if posted.lists is not None:
            # A list that fatigue has ordered teaches nothing until it has a click.
            new = {ms: cited for ms, cited in posted.lists.items() if ms > known_until_ms and not was_rested(cited)}
            cited = {shown[0]: posted.cited.get(event, ("", None))[1] for event, shown in clicks.items()}
            for shown_ms, request_id in list((cited | new).items())[-_MOST_LESSONS_A_WRITE:]:
                clicked = [shown for shown in clicks.values() if shown[0] == shown_ms]
                given = shown_ms in new, request_id or posted.lists.get(shown_ms), clicked
                if clicked:
                    rows = track.events(), history.events()
                else:
                    items = {item for _, item, _ in skips}
                    rows = track.events_of(items), history.events_of(items)
                if (lesson := lesson_of(shown_ms, *given, *rows)).places:
                    changes.append(Taught(lesson))
        self.record.set_skips(track.trimmed(max_events))
        return changes

    def _set_rejected(self, rows: Iterable[Event]) -> None:
        self.archive.set_rejected(rows)
        self.record.has_rejections = self.archive.rejections is not None

    def _trim(self, max_events: int) -> None:
        track = self.record.events
        if (extra := len(track.action_codes) - max_events) > 0:
            self.archive.add(track.oldest(extra))
            self.record.events = track.trimmed(max_events)


def _after(events: Sequence[Event], time_ms: int) -> Sequence[Event]:
    return events[bisect_left(events, (time_ms + 1,)) :]


def _first_times(history: Track, events: Sequence[Event]) -> list[Event]:
    """The events that are new, and no repeat of a recent one."""
    last_ms, found = {item: time_ms for time_ms, item, _ in history.events()}, []
    for event in events:
        if event[0] - last_ms.get(event[1], 0) >= REPEAT_COUNTS_AFTER_MS and event[0] > history.trimmed_until_ms:
            found.append(event)
        last_ms[event[1]] = max(event[0], last_ms.get(event[1], 0))
    return found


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
