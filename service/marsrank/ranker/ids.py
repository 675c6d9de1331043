"""Finds the rows of many ids at once.

In a large catalogue, a look-up in a dict costs more than scoring the item, and its entry 75 bytes. So a list of ids is
written as JSON in one call, hashed where it lies in that text, and found in a table of those hashes. Hashes have 64
bits and a secret seed: among a million items, the chance that any two share one is 1 in 37 million.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, overload

import numpy as np
import orjson
from msgspec import Raw

from marsrank.arrays import Ints
from marsrank.events import MAX_ID_LENGTH
from marsrank.ranker.kernels import AHEAD, inner_kernel, kernel, prefetch, trailing_zeros

SEED = secrets.randbits(63)
_QUOTE, _BACKSLASH, _SPACE, _COMMA, _CLOSE = b'"\\ ,]'
_EACH_BYTE, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_PADDING = b" " * 8  # so that no word reaches past the end of a text
_NO_BOUNDS = np.zeros((0, 2), np.int32)


class JsonIds(Sequence[str]):
    """A request's candidates, still as JSON. Making a text of each would add a sixth to the cost of scoring many."""

    __slots__ = ("_bounds", "_json", "hashes")

    def __init__(self, json: bytes, hashes: Ints, bounds: Ints) -> None:
        self._json, self.hashes, self._bounds = json, hashes, bounds

    @classmethod
    def of(cls, given: Raw) -> "JsonIds | None":
        """Takes valid JSON. None unless it is an array of one or more ids in ASCII, with no escapes."""
        json = b"".join((given, _PADDING))
        if not (json.startswith(b"[") and json.isascii()) or _BACKSLASH in json:
            return None
        hashes = _hash_texts(json, SEED, bounds := np.empty((len(json) // 3, 2), np.int32))
        return cls(json, hashes, bounds) if len(hashes) else None

    def __len__(self) -> int:
        return len(self.hashes)

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> list[str]: ...
    def __getitem__(self, place: Any) -> Any:
        return orjson.loads(self._json)[place]

    def take(self, places: Ints) -> list[str]:
        if 5 * len(places) > len(self.hashes):
            return ids_at(self[:], places)
        return [self._json[start:stop].decode() for start, stop in self._bounds.take(places, axis=0).tolist()]


def ids_at(ids: Sequence[str], places: Ints) -> list[str]:
    return ids.take(places) if type(ids) is JsonIds else list(map(ids.__getitem__, places.tolist()))


def hash_ids(ids: Sequence[str]) -> Ints:
    return hash_json(orjson.dumps(ids if isinstance(ids, list) else list(ids)))


def hash_json(json: bytes) -> Ints:
    """Of an array of ids, spelled as orjson would."""
    return _hash_texts(json + _PADDING, SEED, _NO_BOUNDS)


class IdIndex(Mapping[str, int]):
    """Numbers ids from 1, in an open-addressed table of (hash, row). The hash 0 marks an empty slot."""

    def __init__(self) -> None:
        self.ids = [""]  # by row
        self.slots: Ints = np.zeros((64, 2), np.int64)

    def __getitem__(self, one: str) -> int:
        if not (row := int(self.find([one])[0])):
            raise KeyError(one)
        return row

    def __iter__(self) -> Iterator[str]:
        return islice(self.ids, 1, None)

    def __len__(self) -> int:
        return len(self.ids) - 1

    def find(self, ids: Sequence[str]) -> Ints:
        """Their rows, with 0 for an id that has none."""
        rows: Ints = np.maximum(find_rows(self.slots, hash_ids(ids)), 0, dtype=np.int64)
        return rows

    def add(self, ids: Sequence[str]) -> Ints:
        """Their rows. Those that have none get the next ones."""
        return self.add_hashed(hash_ids(ids), partial(ids_at, ids))

    def add_hashed(self, hashes: Ints, ids_of: Callable[[Ints], list[str]]) -> Ints:
        """As `add`. `ids_of` is asked only for the places of new ids."""
        rows = find_rows(self.slots, hashes).astype(np.int64)
        if len(absent := np.flatnonzero(rows < 0)):
            rows[absent] = len(self) - rows[absent]
            new = absent[np.unique(rows[absent], return_index=True)[1]]
            self.reserve(len(self.ids) + len(new))
            _insert(self.slots, hashes[new], rows[new])
            self.ids += ids_of(new)
        return rows

    def has_room(self, size: int) -> bool:
        return 3 * size <= 2 * len(self.slots)

    def reserve(self, size: int) -> None:
        """Makes room for this many rows. The old table is only read, so this may run beside its readers."""
        if not self.has_room(size):
            used, slots = self.slots[self.slots[:, 0] != 0], np.zeros((1 << (2 * size).bit_length(), 2), np.int64)
            _insert(slots, used[:, 0].copy(), used[:, 1].copy())
            self.slots = slots


@kernel
def find_rows(slots: Ints, hashes: Ints) -> Ints:
    """Each distinct id that the table lacks gets a negative row of its own: -1, -2 and so on, as they come."""
    rows, absent = np.empty(len(hashes), np.int32), 0
    for place, key in enumerate(hashes):
        prefetch(slots, 2 * ((hashes[min(place + 2 * AHEAD, len(hashes) - 1)] >> 1) & (len(slots) - 1)))
        rows[place] = slots[_slot_of(slots, key), 1]
        absent += rows[place] == 0
    if absent:
        size = 2
        while size < 2 * absent:
            size *= 2
        numbered, count = np.zeros((size, 2), np.int64), 0
        for place, key in enumerate(hashes):
            if not rows[place]:
                slot = _slot_of(numbered, key)
                if not numbered[slot, 0]:
                    count += 1
                    numbered[slot, 0], numbered[slot, 1] = key, -count
                rows[place] = numbered[slot, 1]
    return rows


@inner_kernel
def _slot_of(slots: Ints, key: int) -> int:
    last = len(slots) - 1
    slot = (key >> 1) & last
    while slots[slot, 0] != key and slots[slot, 0] != 0:
        slot = (slot + 1) & last
    return slot


@kernel
def _insert(slots: Ints, hashes: Ints, rows: Ints) -> None:
    for place, key in enumerate(hashes):
        slot = _slot_of(slots, key)
        slots[slot, 0], slots[slot, 1] = key, rows[place]


@kernel
def mix(value: Any) -> Any:
    """SplitMix64's finaliser, which maps no two values to one."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inner_kernel
def _word_at(text: bytes, at: Any) -> Any:
    """Eight bytes, the first in the lowest place. This compiles to one load."""
    word = np.uint64(0)
    for place in range(8):
        word |= np.uint64(text[at + np.uint64(place)]) << np.uint64(8 * place)
    return word


@inner_kernel
def _find_byte(word: Any, byte: int) -> Any:
    """A word whose lowest bit is in the first such byte; 0 if there is none."""
    differences = word ^ (_EACH_BYTE * np.uint64(byte))
    return (differences - _EACH_BYTE) & ~differences & _HIGH_BITS


@kernel
def _hash_texts(json: bytes, seed: int, bounds: Ints) -> Ints:
    """Hashes each text of a padded JSON array as it is spelled, eight bytes at a time.

    If `bounds` has room, it is told where each text lies, and there are no hashes unless all values are ids.
    """
    hashes, count, end = np.empty(len(json) // 3, np.int64), 0, np.uint64(len(json) - len(_PADDING))
    one, eight, at = np.uint64(1), np.uint64(8), np.uint64(1)
    while at < end:
        byte, at = json[at], at + one
        if byte != _QUOTE:
            if byte > _SPACE and byte != _COMMA and byte != _CLOSE:
                return hashes[:0]
            continue
        state, start = np.uint64(seed), at
        while at < end:
            word = _word_at(json, at)
            stops = _find_byte(word, _QUOTE) | _find_byte(word, _BACKSLASH)
            if stops:
                size = np.uint64(trailing_zeros(stops)) // eight
                word &= (one << (size * eight)) - one
                at += size
            else:
                at += eight
            state = mix(state ^ word)
            if stops and json[at] == _QUOTE:
                break
            if stops:  # the backslash, and the byte that it escapes
                state = mix(state ^ (_word_at(json, at) & np.uint64(0xFFFF)))
                at += np.uint64(2)
        if len(bounds):
            if not 0 < at - start <= MAX_ID_LENGTH:
                return hashes[:0]
            bounds[count, 0], bounds[count, 1] = start, at
        hashes[count] = np.int64(state) or 1
        count += 1
        at += one
    return hashes[:count]
