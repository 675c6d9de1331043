"""How events and deletions change a user's record, whatever the backend."""

from collections.abc import Sequence

from marsrank.events import Event, now_ms
from marsrank.ranker.history import History
from marsrank.store.errors import StoreError
from marsrank.store.record import Record, append, pack, unpack
from marsrank.store.stamps import require_format

_MOST_APPENDS = 12  # beyond this, one repacking is cheaper


def merge(
    max_events: int, stored: bytes | None, events: Sequence[Event], stamp: bytes
) -> tuple[bytes, Sequence[Event]] | None:
    """The new record and the events that it had never seen, or None if nothing changes."""
    if len(events) <= _MOST_APPENDS:
        packed = stored
        for event in sorted(events) if len(events) > 1 else events:
            if not (packed := append(packed, event, stamp, max_events)):
                break
        if packed and events:
            return packed, events
    return _merge_anywhere(max_events, unpack(stored), events, stamp)


def _merge_anywhere(
    max_events: int, record: Record, events: Sequence[Event], stamp: bytes
) -> tuple[bytes, Sequence[Event]] | None:
    offered = {event for event in events if event[0] > record.deleted_until_ms}
    if not offered:
        return None
    history = record.history
    untouched = int(history.times_ms.searchsorted(min(offered)[0]))
    held = history[untouched:].events()
    added = offered.difference(held)
    if not added:
        return None
    unseen = _outside_trimmed_range(record, added)
    if not unseen and len(history) >= max_events and max(added) < history[:1].events()[0]:
        return None
    merged = history[:untouched] + History.of([*held, *added])
    if len(merged) > max_events:
        oldest_ms, newest_ms = int(merged.times_ms[0]), int(merged.times_ms[-max_events - 1])
        record.trimmed_from_ms = min(record.trimmed_from_ms or oldest_ms, oldest_ms)
        record.trimmed_until_ms = max(record.trimmed_until_ms, newest_ms)
    record.history = merged[-max_events:]
    return pack(record, stamp), unseen


def _outside_trimmed_range(record: Record, events: set[Event]) -> list[Event]:
    """An event among those that were pushed out may have been counted, and a count must never double."""
    if not record.trimmed_from_ms:
        return list(events)
    start = (record.trimmed_from_ms, "", "")
    end = (record.trimmed_until_ms + 1, "", "")
    oldest_kept = record.history[:1].events()[0]
    if oldest_kept[0] == record.trimmed_until_ms:  # the cut fell between events of one instant
        end = oldest_kept
    return [event for event in events if not start <= event < end]


def tombstone(stored: bytes | None, stamp: bytes) -> bytes:
    """A record that refuses every event so far, and takes one stamped in whole seconds just after the deletion."""
    until_ms = now_ms() // 1000 * 1000 - 1
    if stored:
        require_format(stored[0])
    try:
        record = unpack(stored)
        until_ms = max(until_ms, record.deleted_until_ms, *record.history.times_ms[-1:].tolist())
    except StoreError:
        pass  # a damaged record can be deleted too
    return pack(Record(History.of(()), until_ms), stamp)
