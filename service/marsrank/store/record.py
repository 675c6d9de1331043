"""The packed record that holds one user.

    header   stamp, event count, size of a time, offset of the slots, deleted-until, trimmed-from, trimmed-until
    names    the distinct actions, a msgpack array
    slots    for each event: its time, then its action's place in `names` (1 byte; 2 above 256 names)
    items    for each event: its item id, a msgpack string

A time is 4 bytes of seconds if all of the user's times allow it, and otherwise 6 bytes of milliseconds.
Each column is decoded by one call into C, and an event is appended without decoding any.
"""

import struct
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from msgspec import msgpack

from marsrank.arrays import Flags, Ints
from marsrank.events import Event
from marsrank.ranker.history import History
from marsrank.store.errors import StoreError
from marsrank.store.stamps import FORMAT, require_format

HEADER = struct.Struct("<8sHBIqqq")
MOST_EVENTS = 65_535
SECONDS_SIZE, MILLISECONDS_SIZE = 4, 6

_NAMES_AT = HEADER.size
_BLANK = HEADER.pack(bytes([FORMAT]), 0, SECONDS_SIZE, _NAMES_AT + 1, 0, 0, 0) + b"\x90"
_UNIT_MS = {SECONDS_SIZE: 1000, MILLISECONDS_SIZE: 1}
_SECONDS_END_MS = 1000 << 32
_TIME_MASK, _THOUSAND = np.array((1 << 48) - 1), np.array(1000)
_INT64, _UINT32, _UINT16 = np.dtype("<i8"), np.dtype("<u4"), np.dtype("<u2")
_ARRAY_OF = struct.Struct(">BH")
_encode = msgpack.Encoder().encode
_decode_texts = msgpack.Decoder(list[str]).decode


@dataclass(slots=True)
class Record:
    history: History
    deleted_until_ms: int = 0
    # The times of the oldest and newest event that the cap has pushed out; 0 if none.
    trimmed_from_ms: int = 0
    trimmed_until_ms: int = 0


def unpack(packed: bytes | None) -> Record:
    packed = packed or _BLANK
    if packed[0] != FORMAT:
        require_format(packed[0])
    try:
        _, count, time_size, slots_at, deleted_until, trimmed_from, trimmed_until = HEADER.unpack_from(packed)
        names = _decode_texts(packed[_NAMES_AT:slots_at])
        width = time_size + _code_size(names)
        items_at = slots_at + width * count
        items = _decode_texts(_ARRAY_OF.pack(0xDC, count) + packed[items_at:])
        if time_size == SECONDS_SIZE:
            times_ms = np.ndarray((count,), _UINT32, packed, slots_at, (width,)) * _THOUSAND
        else:  # each reads on into its neighbour
            times_ms = np.ndarray((count,), _INT64, packed, slots_at, (width,)) & _TIME_MASK
        if len(names) == 1:
            actions = names * count
        elif _code_size(names) == 1:
            actions = [names[code] for code in packed[slots_at + time_size : items_at : width]]
        else:
            actions = [names[code] for code in np.ndarray((count,), _UINT16, packed, slots_at + time_size, (width,))]
    except (struct.error, ValueError, TypeError, IndexError):
        raise StoreError("a user's record in the store is damaged; delete the user to replace it") from None
    return Record(History(times_ms, items, actions), deleted_until, trimmed_from, trimmed_until)


def pack(record: Record, stamp: bytes) -> bytes:
    history = record.history
    names = sorted(set(history.actions))
    code_of = dict(zip(names, range(len(names)), strict=True))
    codes = np.fromiter(map(code_of.__getitem__, history.actions), np.int64) if len(names) > 1 else 0
    table = _encode(names)
    marks = record.deleted_until_ms, record.trimmed_from_ms, record.trimmed_until_ms
    time_size = SECONDS_SIZE if np.all(fits_seconds(history.times_ms)) else MILLISECONDS_SIZE
    header = HEADER.pack(stamp, len(history), time_size, _NAMES_AT + len(table), *marks)
    slots = pack_slots(history.times_ms, codes, time_size, _code_size(names))
    return b"".join((header, table, slots, pack_items(history.items)))


def fits_seconds(times_ms: Ints | int) -> Flags | bool:
    return (times_ms % 1000 == 0) & (times_ms < _SECONDS_END_MS)


def pack_slots(times_ms: Ints, action_codes: Ints | int, time_size: int, code_size: int = 1) -> bytes:
    slots = (times_ms // _UNIT_MS[time_size] | action_codes << 8 * time_size).astype(_INT64, copy=False)
    return slots.view(np.uint8).reshape(-1, 8)[:, : time_size + code_size].tobytes()


def pack_items(items: list[str]) -> bytes:
    array_header = 1 if len(items) < 16 else 3 if len(items) < 65_536 else 5
    return _encode(items)[array_header:]


def append(packed: bytes | None, event: Event, stamp: bytes, max_events: int) -> bytes | None:
    """The record with one more event, or None unless the event is plainly newer than all that the record knows."""
    packed = packed or _BLANK
    if packed[0] != FORMAT or len(packed) < _NAMES_AT:
        return None
    time_ms, item, action = event
    _, count, time_size, slots_at, deleted_until, trimmed_from, trimmed_until = HEADER.unpack_from(packed)
    if time_size != MILLISECONDS_SIZE and not fits_seconds(time_ms):
        if count:
            return None
        time_size = MILLISECONDS_SIZE
    width, unit_ms = time_size + 1, _UNIT_MS.get(time_size, 0)
    items_at = kept_items_at = slots_at + width * count
    newest_ms = int.from_bytes(packed[items_at - width : items_at - 1], "little") * unit_ms if count else deleted_until
    table, code = _intern(packed[_NAMES_AT:slots_at], action)
    if time_ms <= newest_ms or count > max_events or not table or not unit_ms:
        return None
    if count < max_events:
        count += 1
    else:
        trimmed_until = int.from_bytes(packed[slots_at : slots_at + time_size], "little") * unit_ms
        trimmed_from = trimmed_from if 0 < trimmed_from < trimmed_until else trimmed_until
        slots_at += width
        kept_items_at += _text_size(packed, items_at)
    header = HEADER.pack(stamp, count, time_size, _NAMES_AT + len(table), deleted_until, trimmed_from, trimmed_until)
    slot = (time_ms // unit_ms | code << 8 * time_size).to_bytes(width, "little")
    return b"".join((header, table, packed[slots_at:items_at], slot, packed[kept_items_at:], _encode(item)))


@lru_cache(maxsize=512)
def _intern(table: bytes, action: str) -> tuple[bytes, int]:
    """The table of names with the action in it, and the action's place. No table: repack the record."""
    try:
        names = _decode_texts(table)
    except ValueError:
        return b"", 0
    if action in names and _code_size(names) == 1:
        return table, names.index(action)
    if len(names) < 16:  # only repacking drops the names that no event uses any more
        return _encode([*names, action]), len(names)
    return b"", 0


def _code_size(names: list[str]) -> int:
    return 1 if len(names) <= 256 else 2


def _text_size(packed: bytes, at: int) -> int:
    """The bytes that the msgpack string at this offset takes."""
    if packed[at] < 0xC0:
        return packed[at] - 0xA0 + 1
    length_size = 1 << (packed[at] - 0xD9)
    return 1 + length_size + int.from_bytes(packed[at + 1 : at + 1 + length_size])
