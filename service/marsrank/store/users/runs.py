"""Adds rows to a user's track, and picks out the run that the catalogue needs to count them."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from itertools import compress

from marsrank.events import Event
from marsrank.ranker.catalog.activity import GONE, LINKED_EVENTS, LINKED_IN_BASKET, NEW, OLD, REPEAT_COUNTS_AFTER_MS
from marsrank.ranker.catalog.showings import places_of
from marsrank.store.changes import Run
from marsrank.store.users.archive import Archive
from marsrank.store.users.record import Track

_OLD, _NEW = bytes([OLD]), bytes([NEW])
# Up to this many rows, searching the packed track for each is quicker than decoding it.
_FEW_ROWS = 32


def insert(track: Track, rows: Sequence[Event], archive: Archive | None, gone: Collection[Event] = ()) -> list[Run]:
    """Adds distinct rows that are in order, and removes those that are gone. The runs have all that is to be counted.

    Events come with their archive. Skips have none, and are linked to nothing.
    """
    held, reach = len(track.action_codes), LINKED_EVENTS if archive else 0
    is_newest = bool(rows) and rows[0][0] > max(track.time_ms(-1), track.trimmed_until_ms)
    has_context = held >= reach or not track.trimmed_from_ms
    if not (is_newest and has_context and not gone and (len(rows) <= _FEW_ROWS or not held)):
        return _insert_anywhere(track, rows, archive, gone) if rows or gone else []
    repeats = []
    for place, (time_ms, item, _) in enumerate(rows if held else (), min(held, reach)):
        last_ms = track.last_ms(item) or (archive.track.last_ms(item) if archive and track.trimmed_from_ms else 0)
        if time_ms - last_ms < REPEAT_COUNTS_AFTER_MS:
            repeats.append((place, time_ms - last_ms))
    track.extend(rows)
    run = track.newest(_OLD * min(held, reach) + _NEW * len(rows))
    run.repeats, run.places = tuple(repeats), b"" if archive else places_of([row[2] for row in rows])
    return [run]


def _insert_anywhere(
    track: Track, rows: Sequence[Event], archive: Archive | None, gone: Collection[Event]
) -> list[Run]:
    held = track.events()
    # A showing is the same one with or without its place.
    had = {*held} if archive else {row[:2] for row in held}
    if not (lacking := [row for row in rows if (row if archive else row[:2]) not in had]) and not gone:
        return []
    track.replace(sorted({*held, *lacking}.difference(gone)))
    # A row among those that were pushed out may have been counted, and a count must never double.
    start, end = (track.trimmed_from_ms, "", ""), (track.trimmed_until_ms + 1, "", "")
    if held and held[0][0] == track.trimmed_until_ms:  # the cut fell between rows of one instant
        end = held[0]
    older, later = lacking[: bisect_left(lacking, start)], lacking[bisect_left(lacking, end) :]
    known, runs = {*held, *(archive.track.events() if archive else ())}, []
    # Without a whole archive, nothing could tell that a still older row repeats an item.
    if older and archive and not archive.is_full:
        first_ms = {item: time_ms for time_ms, item, _ in sorted(known, reverse=True)}
        runs.append(Track.of(older).newest(_NEW * len(older)))
        runs[0].repeats = tuple(
            (place, abs(first_ms[item] - time_ms)) for place, (time_ms, item, _) in enumerate(older) if item in first_ms
        )
    if kinds := dict.fromkeys(set(later) - known, NEW) | dict.fromkeys(gone, GONE):
        merged = sorted(known.union(kinds))
        runs.append(_affected(merged, bytes([kinds.get(row, OLD) for row in merged]), is_linked=bool(archive)))
    return runs


def _affected(rows: list[Event], kinds: bytes, is_linked: bool) -> Run:
    """A changed row affects the rows that are linked back to it, and the next one that repeats its item."""
    times_ms, is_included = [row[0] for row in rows], bytearray(len(rows))
    changed_ms: dict[str, int] = {}
    for place, (time_ms, item, _) in enumerate(rows):
        is_repeat = time_ms - changed_ms.pop(item, 0) < REPEAT_COUNTS_AFTER_MS
        if kinds[place] != OLD:
            changed_ms[item] = time_ms
        elif not is_repeat:
            continue
        start, stop = place, place + 1
        if is_linked:
            start = max(0, min(place - LINKED_EVENTS, max(bisect_left(times_ms, time_ms), place - LINKED_IN_BASKET)))
        if is_linked and kinds[place] != OLD:
            basket_stop = min(bisect_right(times_ms, time_ms), stop + LINKED_IN_BASKET)
            stop = min(len(rows), max(stop + LINKED_EVENTS, basket_stop))
        is_included[start:stop] = b"\1" * (stop - start)
    left_out_ms: dict[str, int] = {}
    included, repeats = list[Event](), []
    for row, is_in in zip(rows, is_included, strict=True):
        if not is_in:
            left_out_ms[row[1]] = row[0]
            continue
        if (gap_ms := row[0] - left_out_ms.get(row[1], 0)) < REPEAT_COUNTS_AFTER_MS:
            repeats.append((len(included), gap_ms))
        included.append(row)
    run = Track.of(included).newest(bytes(compress(kinds, is_included)))
    run.repeats, run.places = tuple(repeats), b"" if is_linked else places_of([row[2] for row in included])
    return run
