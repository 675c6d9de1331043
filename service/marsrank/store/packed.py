"""Ids and times in their stored form, and kernels that read many users' at once.

An event is linked to the twenty before it. Making a Python string of each would cost more than all the rest of a write.
"""

import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Ints
from marsrank.ranker.kernels import kernel

SECONDS_SIZE, MILLISECONDS_SIZE = 4, 6
ID_END = b"\xff"  # UTF-8 never has this byte

_CACHE_SLOTS = 1 << 20
_SEED = np.uint64(random.SystemRandom().getrandbits(64))  # so that nobody can choose ids whose hashes collide


def pack_ids(ids: Sequence[str]) -> bytes:
    if (joined := "\0".join([*ids, ""])).count("\0") == len(ids):
        return joined.encode().replace(b"\0", ID_END)
    return ID_END.join([*map(str.encode, ids), b""])


def unpack_ids(packed: bytes) -> list[str]:
    if 0 in packed:
        return [one.decode() for one in packed.split(ID_END)[:-1]]
    return packed.replace(ID_END, b"\0").decode().split("\0")[:-1]


class PackedIds:
    def __init__(self, packed: bytes) -> None:
        self._bytes = np.frombuffer(packed, np.uint8)
        self.hashes, self._starts = _hash(self._bytes, packed.count(ID_END), _SEED)

    def take(self, places: Ints) -> bytes:
        return _take(self._bytes, self._starts, np.asarray(places, np.int64)).tobytes()


class RowCache:
    """Items' rows by the hashes of their ids. An id has one slot, which another may take from it."""

    def __init__(self) -> None:
        self._slots = np.zeros((_CACHE_SLOTS, 2), np.int64)  # a hash and a row

    def find(self, ids: PackedIds) -> tuple[Ints, Ints]:
        """The rows, and the places of the ids whose rows it lacks."""
        found = self._slots.take(ids.hashes & (_CACHE_SLOTS - 1), axis=0)
        return found[:, 1].astype(np.int32), np.flatnonzero(found[:, 0] != ids.hashes)

    def keep(self, ids: PackedIds, places: Ints, rows: Ints) -> None:
        hashes = ids.hashes[places]
        self._slots[hashes & (_CACHE_SLOTS - 1)] = np.stack((hashes, rows), axis=1)


def unpack_times(packed: bytes, counts: Ints, sizes: bytes) -> Ints:
    """Several users' times in milliseconds. Each user has a count of them, and one size for all."""
    return _unpack_times(np.frombuffer(packed, np.uint8), counts, np.frombuffer(sizes, np.uint8))


@kernel
def _hash(packed: NDArray[np.uint8], count: int, seed: np.uint64) -> tuple[Ints, Ints]:
    """FNV-1a, folded so that its low bits are good."""
    hashes, starts = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    state, found = seed, 0
    for place, byte in enumerate(packed):
        state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        if byte == 0xFF:
            hashes[found], starts[found + 1] = np.int64(state ^ (state >> np.uint64(32))), place + 1
            state, found = seed, found + 1
    return hashes, starts


@kernel
def _take(packed: NDArray[np.uint8], starts: Ints, places: Ints) -> NDArray[np.uint8]:
    taken, size = np.empty((starts[places + 1] - starts[places]).sum(), np.uint8), 0
    for place in places:
        for byte in range(starts[place], starts[place + 1]):
            taken[size] = packed[byte]
            size += 1
    return taken


@kernel
def _unpack_times(packed: NDArray[np.uint8], counts: Ints, sizes: NDArray[np.uint8]) -> Ints:
    times_ms, event, start = np.empty(counts.sum(), np.int64), 0, 0
    for user, size in enumerate(sizes):
        for _ in range(counts[user]):
            time = 0
            for byte in range(size):
                time |= int(packed[start + byte]) << 8 * byte
            times_ms[event] = time * 1000 if size == SECONDS_SIZE else time
            event, start = event + 1, start + size
    return times_ms
