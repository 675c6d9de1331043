"""The record that holds one user: a stamp, then a MessagePack array. A score request reads nothing else."""

import struct
from collections.abc import Iterable, Sequence, Set
from copy import copy
from itertools import compress, count
from math import gcd

import numpy as np
from msgspec import Raw, Struct, msgpack

from marsrank.events import Event
from marsrank.ranker.requests.history import History
from marsrank.store.changes import Run
from marsrank.store.errors import StoreError
from marsrank.store.packed import ID_END, MILLISECONDS_SIZE, SECONDS_SIZE, pack_ids, unpack_ids, unpack_times
from marsrank.store.stamps import FORMAT, STAMP_SIZE, encode, require_format
from marsrank.store.users.identity import Merge

MOST_EVENTS = 65_535
DAMAGED = "a user's record in the store is damaged; delete the user to replace it"

_SECONDS_END_MS = 1000 << 32
_SPARE_ACTIONS = 16
_NOTHING = Raw(encode([]))


class Track(Struct, array_like=True, gc=False):
    """Distinct events in columns, oldest first. `extend` is their one encoder, and adds to them without decoding.

    A time is 4 bytes of seconds if all of them allow it, and otherwise 6 bytes of milliseconds.
    """

    time_size: int = SECONDS_SIZE
    times: bytes = b""
    ids: bytes = b""
    actions: list[str] = []  # distinct
    action_codes: list[int] = []
    # The times of the oldest and the newest event that the cap has pushed out; 0 if none.
    trimmed_from_ms: int = 0
    trimmed_until_ms: int = 0

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Track":
        track = cls()
        track.replace(events)
        return track

    def __len__(self) -> int:
        return len(self.action_codes)

    def extend(self, events: Sequence[Event]) -> None:
        """Adds one or more events, which are in order and later than all that it has."""
        times_ms, items, actions = zip(*events, strict=True)
        if self.time_size == SECONDS_SIZE and (gcd(1000, *times_ms) < 1000 or times_ms[-1] >= _SECONDS_END_MS):
            times_ms = (*self.history().times_ms.tolist(), *times_ms)
            self.time_size, self.times = MILLISECONDS_SIZE, b""
        if self.time_size == SECONDS_SIZE:
            self.times += struct.pack(f"<{len(times_ms)}I", *[time_ms // 1000 for time_ms in times_ms])
        else:
            self.times += b"".join([time_ms.to_bytes(MILLISECONDS_SIZE, "little") for time_ms in times_ms])
        self.ids += pack_ids(items)
        if not set(self.actions).issuperset(actions):
            self.actions = list(dict.fromkeys([*self.actions, *actions]))
        if len(self.actions) == 1:
            self.action_codes += [0] * len(actions)
        else:
            self.action_codes += map(dict(zip(self.actions, count())).__getitem__, actions)

    def replace(self, events: Sequence[Event]) -> None:
        self.time_size, self.times, self.ids, self.actions, self.action_codes = SECONDS_SIZE, b"", b"", [], []
        if events:
            self.extend(events)

    def trimmed(self, most: int) -> "Track":
        """With the newest events only."""
        if (extra := len(self.action_codes) - most) <= 0:
            return self
        kept = copy(self)
        kept.note_trimmed(self.time_ms(0), self.time_ms(extra - 1))
        kept.times, kept.ids = self.times[extra * self.time_size :], self.ids.split(ID_END, extra)[-1]
        kept.action_codes = self.action_codes[extra:]
        if len(kept.actions) > most + _SPARE_ACTIONS:
            kept.replace(kept.events())
        return kept

    def note_trimmed(self, from_ms: int, until_ms: int) -> None:
        self.trimmed_from_ms = min(self.trimmed_from_ms or from_ms, from_ms)
        self.trimmed_until_ms = max(self.trimmed_until_ms, until_ms)

    def time_ms(self, place: int) -> int:
        """Of the event at a place, with -1 for the newest. 0 if it has none."""
        size = self.time_size
        time = int.from_bytes(self.times[place * size : (place + 1) * size or None], "little")
        return time * 1000 if size == SECONDS_SIZE else time

    def last_ms(self, item_id: str) -> int:
        """Of the item's newest event. 0 if it has none."""
        at = (ID_END + self.ids).rfind(ID_END + item_id.encode() + ID_END)
        return 0 if at < 0 else self.time_ms(self.ids.count(ID_END, 0, at))

    def newest(self, kinds: bytes) -> Run:
        """As many of the newest events as there are kinds."""
        size, older = len(kinds), len(self.action_codes) - len(kinds)
        start = len(self.ids.rsplit(ID_END, size + 1)[0]) + 1 if older else 0
        return Run(self.time_size, self.times[older * self.time_size :], self.ids[start:], kinds)

    def oldest(self, count: int) -> list[Event]:
        ids = self.ids[: len(self.ids) - len(self.ids.split(ID_END, count)[-1])]
        times, codes = self.times[: count * self.time_size], self.action_codes[:count]
        return Track(self.time_size, times, ids, self.actions, codes).events()

    def events(self) -> list[Event]:
        return self.history().events() if self.action_codes else []

    def events_of(self, items: Set[str]) -> list[Event]:
        """Those of these items. It is quicker than `events` if they are few."""
        try:
            ids = unpack_ids(self.ids)
            places = compress(count(), map(items.__contains__, ids))
            return [(self.time_ms(at), ids[at], self.actions[self.action_codes[at]]) for at in places]
        except (ValueError, IndexError):
            raise StoreError(DAMAGED) from None

    def history(self) -> History:
        return histories_of([self])[0]


def histories_of(tracks: Sequence[Track]) -> list[History]:
    """The one decoder. It takes many users at once, since each call into numpy costs as much as a short history."""
    counts = [len(track.action_codes) for track in tracks]
    histories, end = [], 0
    try:
        times, sizes = b"".join([track.times for track in tracks]), bytes([track.time_size for track in tracks])
        times_ms = unpack_times(times, np.array(counts, np.int32), sizes)
        ids = unpack_ids(b"".join([track.ids for track in tracks]))
        for track, size in zip(tracks, counts, strict=True):
            start, end, names = end, end + size, track.actions
            actions = names * size if len(names) == 1 else [names[code] for code in track.action_codes]
            histories.append(History(times_ms[start:end], ids[start:end], actions))
    except (ValueError, IndexError):
        raise StoreError(DAMAGED) from None
    return histories


class Record(Struct, array_like=True, gc=False):
    events: Track
    # Events up to the first time are refused, and those up to the second go where a merge moved the others.
    deleted_until_ms: int = 0
    moved_until_ms: int = 0
    packed_skips: Raw = _NOTHING  # a Track, decoded only when it is needed
    has_rejections: bool = False  # they are in the archive
    split_key: bytes | None = None  # the hash of the visitor that this user was, which keeps them in their arms
    last_merge: int = 0  # the highest number of a merge into this user or out of them
    merging: Merge | None = None

    def has_skips(self) -> bool:
        return len(self.packed_skips) > len(_NOTHING)

    def may_have_skipped(self, events: Iterable[Event]) -> bool:
        """Whether the item of any of these may be among the skips. It does not decode them."""
        packed = bytes(self.packed_skips)
        return any(item.encode() + ID_END in packed for _, item, _ in events)

    def skips(self) -> Track:
        try:
            return checked(_decode_track(self.packed_skips))
        except ValueError:
            raise StoreError(DAMAGED) from None

    def set_skips(self, skips: Track) -> None:
        self.packed_skips = Raw(encode(skips)) if skips or skips.trimmed_from_ms else _NOTHING


_decode_record, _decode_track = msgpack.Decoder(Record).decode, msgpack.Decoder(Track).decode


def unpack(stored: bytes) -> Record:
    if stored[0] != FORMAT:
        require_format(stored[0])
    try:
        record = _decode_record(stored[STAMP_SIZE:])
    except ValueError:
        raise StoreError(DAMAGED) from None
    checked(record.events)
    return record


def checked(track: Track) -> Track:
    """Kernels check no index, and tracks are joined before they are decoded."""
    size, ids = len(track.action_codes), track.ids
    if len(track.times) != size * track.time_size or ids.count(ID_END) != size or ids[-1:] not in ID_END:
        raise StoreError(DAMAGED)
    return track
