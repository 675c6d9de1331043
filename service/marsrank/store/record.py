"""The record that holds one user: a stamp, then a MessagePack array. A score request reads nothing else."""

from collections.abc import Sequence
from math import gcd

import numpy as np
from msgspec import Raw, Struct, msgpack

from marsrank.arrays import Ints
from marsrank.events import Event
from marsrank.ranker.history import History
from marsrank.store.errors import StoreError
from marsrank.store.stamps import FORMAT, STAMP_SIZE, encode, require_format

MOST_EVENTS = 65_535
DAMAGED = "a user's record in the store is damaged; delete the user to replace it"
SECONDS_SIZE, MILLISECONDS_SIZE = 4, 6

_SECONDS_END_MS = 1000 << 32
_SPARE_ACTIONS = 16
_INT64, _UINT32 = np.dtype("<i8"), np.dtype("<u4")
_THOUSAND, _SIX_BYTES = np.array(1000), np.array((1 << 48) - 1)
_NOTHING = Raw(encode([]))


class Track(Struct, array_like=True, gc=False):
    """Distinct events in columns, oldest first. `extend` is their one encoder, and adds to them without decoding.

    A time is 4 bytes of seconds if all of them allow it, and otherwise 6 bytes of milliseconds.
    """

    time_size: int = SECONDS_SIZE
    times: bytes = b""
    items: list[str] = []
    actions: list[str] = []  # distinct
    action_codes: list[int] = []
    # The times of the oldest and the newest event that the cap has pushed out; 0 if none.
    trimmed_from_ms: int = 0
    trimmed_until_ms: int = 0

    def extend(self, events: Sequence[Event]) -> None:
        """Adds one or more events, which are in order and later than all that it has."""
        times_ms, items, actions = zip(*events, strict=True)
        if self.time_size == SECONDS_SIZE and (gcd(1000, *times_ms) < 1000 or times_ms[-1] >= _SECONDS_END_MS):
            times_ms = (*self.times_ms().tolist(), *times_ms)
            self.time_size, self.times = MILLISECONDS_SIZE, b""
        size, unit_ms = self.time_size, self._unit_ms()
        self.times += b"".join([(time_ms // unit_ms).to_bytes(size, "little") for time_ms in times_ms])
        self.items = [*self.items, *items]  # a new list, since a History may share the old one
        codes = {action: code for code, action in enumerate(self.actions)}
        self.action_codes += [codes.setdefault(action, len(codes)) for action in actions]
        self.actions = list(codes)

    def replace(self, events: Sequence[Event]) -> None:
        self.time_size, self.times, self.items, self.actions, self.action_codes = SECONDS_SIZE, b"", [], [], []
        if events:
            self.extend(events)

    def trim(self, most: int) -> None:
        """Keeps the newest events."""
        if (extra := len(self.items) - most) > 0:
            self.note_trimmed(self.time_ms(0), self.time_ms(extra - 1))
            self.times, self.items = self.times[extra * self.time_size :], self.items[extra:]
            del self.action_codes[:extra]
            if len(self.actions) > len(self.items) + _SPARE_ACTIONS:
                self.replace(self.history().events())

    def note_trimmed(self, from_ms: int, until_ms: int) -> None:
        self.trimmed_from_ms = min(self.trimmed_from_ms or from_ms, from_ms)
        self.trimmed_until_ms = max(self.trimmed_until_ms, until_ms)

    def time_ms(self, place: int) -> int:
        start = place * self.time_size
        return int.from_bytes(self.times[start : start + self.time_size], "little") * self._unit_ms()

    def newest_ms(self) -> int:
        return self.time_ms(len(self.items) - 1) if self.items else 0

    def times_ms(self) -> Ints:
        times_ms: Ints
        if self.time_size == SECONDS_SIZE:
            times_ms = np.frombuffer(self.times, _UINT32) * _THOUSAND
        else:  # each reads on into its neighbour, whose two bytes the mask removes
            times_ms = np.ndarray((len(self.items),), _INT64, self.times + b"\0\0", 0, (self.time_size,)) & _SIX_BYTES
        return times_ms

    def history(self) -> History:
        names = self.actions
        actions = names * len(self.items) if len(names) == 1 else [names[code] for code in self.action_codes]
        return History(self.times_ms(), self.items, actions)

    def _unit_ms(self) -> int:
        return 1000 if self.time_size == SECONDS_SIZE else 1


class Record(Struct, array_like=True, gc=False):
    events: Track
    # Events up to these times are refused: they were deleted, or a merge moved them to another user.
    deleted_until_ms: int = 0
    moved_until_ms: int = 0
    packed_skips: Raw = _NOTHING  # a Track, decoded only when it is needed

    def has_skips(self) -> bool:
        return len(self.packed_skips) > len(_NOTHING)

    def skips(self) -> Track:
        try:
            return _decode_track(self.packed_skips)
        except ValueError:
            raise StoreError(DAMAGED) from None

    def set_skips(self, skips: Track) -> None:
        self.packed_skips = Raw(encode(skips)) if skips.items or skips.trimmed_from_ms else _NOTHING


_decode_record, _decode_track = msgpack.Decoder(Record).decode, msgpack.Decoder(Track).decode


def unpack(stored: bytes) -> Record:
    """A record of the current format."""
    if stored[0] != FORMAT:
        require_format(stored[0])
    try:
        record = _decode_record(stored[STAMP_SIZE:])
    except ValueError:
        raise StoreError(DAMAGED) from None
    if len(record.events.times) != len(record.events.items) * record.events.time_size:
        raise StoreError(DAMAGED)
    return record
