"""What is remembered of a user beside their history: the events that the cap has pushed out, and rejections."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from marsrank.events import Event
from marsrank.ranker.catalog.activity import LINKED_IN_BASKET
from marsrank.store.stamps import decode
from marsrank.store.users.record import Track, checked

MOST_ITEMS = 10_000
MOST_EVENTS = 4 * MOST_ITEMS
_THIN_EVERY = 256


class Archive(Struct, array_like=True, gc=False):
    """The newest of those events in full, and before them each item's first event and the last one of each action."""

    track: Track
    thinned_size: int = 0
    is_full: bool = False  # it has forgotten items
    rejections: Track | None = None  # the last one of each item

    @classmethod
    def unpack(cls, stored: bytes | None) -> "Archive":
        archive = decode(stored, cls, "a user's archive") if stored else cls(Track())
        for track in filter(None, (archive.track, archive.rejections)):
            checked(track)
        return archive

    def add(self, events: Sequence[Event]) -> None:
        """Takes one or more events, in order."""
        has_grown = len(self.track) + len(events) > self.thinned_size + _THIN_EVERY
        if events[0][0] > self.track.time_ms(-1) and not has_grown:
            self.track.extend(events)
        else:
            self.replace(sorted({*self.track.events(), *events}))

    def rejected(self) -> list[Event]:
        return self.rejections.events() if self.rejections else []

    def set_rejected(self, rows: Iterable[Event]) -> None:
        last = sorted({row[1]: row for row in sorted(rows)}.values())[-MOST_ITEMS:]
        self.rejections = Track.of(last) if last else None

    def replace(self, events: Sequence[Event]) -> None:
        last = {(event[1], event[2]): event for event in events}
        first = {event[1]: event for event in reversed(events)}  # the item that was had last comes first
        items = set(list(first)[:MOST_ITEMS])
        wanted = {*first.values(), *last.values(), *events[-LINKED_IN_BASKET:]}
        kept = [event for event in events if event in wanted and event[1] in items][-MOST_EVENTS:]
        self.is_full |= len(kept) < len(wanted)
        self.track.replace(kept)
        self.thinned_size = len(kept)
