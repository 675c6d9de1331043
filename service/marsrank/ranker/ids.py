"""Finds the rows of many ids at once.

Making a Python string of each id and looking it up in a dict costs more than scoring it. So ids are hashed where they
lie in JSON text, and found in a table of those hashes. Hashes have 64 bits and a secret seed: among a million items,
the chance that any two share one is 1 in 37 million.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
import orjson

from marsrank.arrays import Ints
from marsrank.events import MAX_ID_LENGTH
from marsrank.ranker.kernels import kernel

_SEED = secrets.randbits(63)
_QUOTE, _BACKSLASH, _SPACE, _COMMA, _OPEN, _CLOSE, _TILDE = b'"\\ ,[]~'


class JsonIds(Sequence[str]):
    """A JSON array of ids that is only decoded if somebody asks for them."""

    __slots__ = ("_text", "hashes")

    def __init__(self, text: bytes, hashes: Ints) -> None:
        self._text, self.hashes = text, hashes

    @classmethod
    def of(cls, text: bytes) -> "JsonIds | None":
        """Takes valid JSON. None unless it is an array of one or more ids in plain ASCII, with no escapes."""
        hashes = _hash_texts(text, _SEED, True)
        return cls(text, hashes) if len(hashes) else None

    def __len__(self) -> int:
        return len(self.hashes)

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> list[str]: ...
    def __getitem__(self, place: Any) -> Any:
        return orjson.loads(self._text)[place]

    def take(self, places: Ints) -> list[str]:
        ids: list[str] = orjson.loads(_some_texts(self._text, places.astype(np.int64, copy=False)).data)
        return ids


def ids_at(ids: Sequence[str], places: Ints) -> list[str]:
    return ids.take(places) if isinstance(ids, JsonIds) else list(map(ids.__getitem__, places.tolist()))


def hash_ids(ids: list[str]) -> Ints:
    return _hash_texts(orjson.dumps(ids), _SEED, False)


class IdIndex:
    """An open-addressed table of (hash, row). The hash 0 marks an empty slot."""

    def __init__(self, expected: int) -> None:
        self.slots, self._count = _empty_slots(expected), 0

    def add(self, ids: list[str], first_row: int) -> None:
        """Gives consecutive rows to ids that it does not have yet."""
        self._count += len(ids)
        if 3 * self._count > 2 * len(self.slots):
            used = self.slots[self.slots[:, 0] != 0]
            self.slots = _empty_slots(self._count)
            _insert(self.slots, used[:, 0].copy(), used[:, 1].copy())
        _insert(self.slots, hash_ids(ids), np.arange(first_row, first_row + len(ids)))


def _empty_slots(entries: int) -> Ints:
    return np.zeros((1 << (2 * entries).bit_length(), 2), np.int64)


@kernel
def find_rows(slots: Ints, hashes: Ints) -> Ints:
    """Each distinct id that the table lacks gets a negative row of its own."""
    rows, absent = np.empty(len(hashes), np.int32), 0
    for place, key in enumerate(hashes):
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


@kernel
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
def _mix(value: Any) -> Any:
    """SplitMix64's finaliser, which maps no two values to one."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _hash_texts(json: bytes, seed: int, only_plain: bool) -> Ints:
    """Hashes each text of a JSON array as it is spelled. With `only_plain`, gives none unless all are plain ids."""
    hashes, count, at, end = np.empty(len(json) // 3, np.int64), 0, np.uint64(1), np.uint64(len(json))
    one = np.uint64(1)
    if json[0] != _OPEN:
        return hashes[:0]
    while at < end:
        byte = json[at]
        at += one
        if byte != _QUOTE:
            if byte > _SPACE and byte != _COMMA and byte != _CLOSE:
                return hashes[:0]
            continue
        state, word, start, is_escaped = np.uint64(seed), np.uint64(0), at, False
        while json[at] != _QUOTE or is_escaped:
            byte = json[at]
            is_escaped = byte == _BACKSLASH and not is_escaped
            if only_plain and (is_escaped or byte < _SPACE or byte > _TILDE):
                return hashes[:0]
            # No byte is 0, so a word's highest byte says that it is full.
            if word >> np.uint64(56):
                state, word = _mix(state ^ word), np.uint64(0)
            word = (word << np.uint64(8)) | np.uint64(byte)
            at += one
        if only_plain and (at == start or at - start > MAX_ID_LENGTH):
            return hashes[:0]
        hashes[count] = np.int64(_mix(state ^ word)) or 1
        count += 1
        at += one
    return hashes[:count]


@kernel
def _some_texts(json: bytes, places: Ints) -> Ints:
    """The JSON array of some texts of one that has no escapes."""
    quotes, count = np.empty(len(json) + 1, np.int32), 0
    for at in range(len(json)):
        quotes[count] = at
        count += json[at] == _QUOTE
    size = 2
    for place in places:
        size += quotes[2 * place + 1] - quotes[2 * place] + 2
    chosen, size = np.empty(size, np.uint8), 1
    for place in places:
        for at in range(quotes[2 * place], quotes[2 * place + 1] + 1):
            chosen[size] = json[at]
            size += 1
        chosen[size] = _COMMA
        size += 1
    size = max(size, 2)
    chosen[0], chosen[size - 1] = _OPEN, _CLOSE
    return chosen[:size]
