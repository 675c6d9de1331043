"""What is remembered of the events that the cap has pushed out of a user's history."""

from collections.abc import Sequence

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

    @classmethod
    def unpack(cls, stored: bytes | None) -> "Archive":
        archive = decode(stored, cls, "a user's archive") if stored else cls(Track())
        checked(archive.track)
        return archive

    def add(self, events: Sequence[Event]) -> None:
        """Takes one or more events, in order."""
        has_grown = len(self.track) + len(events) > self.thinned_size + _THIN_EVERY
        if events[0][0] > self.track.time_ms(-1) and not has_grown:
            self.track.extend(events)
        else:
            self.replace(sorted({*self.track.events(), *events}))

    def replace(self, events: Sequence[Event]) -> None:
        last = {(event[1], event[2]): event for event in events}
        first = {event[1]: event for event in reversed(events)}  # the item that was had last comes first
        items = set(list(first)[:MOST_ITEMS])
        wanted = {*first.values(), *last.values(), *events[-LINKED_IN_BASKET:]}
        kept = [event for event in events if event in wanted and event[1] in items][-MOST_EVENTS:]
        self.is_full |= len(kept) < len(wanted)
        self.track.replace(kept)
        self.thinned_size = len(kept)
