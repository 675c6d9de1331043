"""Ids and times in their stored form, and how to read many users' at once.

An event is linked to the twenty before it. Making a Python string of each would cost more than all the rest of a write.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Ints
from marsrank.ranker.ids import hash_ids, hash_json
from marsrank.ranker.kernels import kernel

SECONDS_SIZE, MILLISECONDS_SIZE = 4, 6
ID_END = b"\xff"  # UTF-8 never has this byte
_ESCAPED_IN_JSON = b'"\\' + bytes(range(32))


def pack_ids(ids: Sequence[str]) -> bytes:
    if (joined := "\0".join([*ids, ""])).count("\0") == len(ids):
        return joined.encode().replace(b"\0", ID_END)
    return ID_END.join([*map(str.encode, ids), b""])


def unpack_ids(packed: bytes) -> list[str]:
    if 0 in packed:
        return [one.decode() for one in packed.split(ID_END)[:-1]]
    return packed.replace(ID_END, b"\0").decode().split("\0")[:-1]


def hash_packed_ids(packed: bytes) -> Ints:
    """As `hash_ids`."""
    if len(packed.translate(None, _ESCAPED_IN_JSON)) < len(packed):
        return hash_ids(unpack_ids(packed))
    return hash_json(b'["%b]' % packed.replace(ID_END, b'","')[:-2]) if packed else np.zeros(0, np.int64)


def packed_ids_at(packed: bytes, places: Ints) -> list[str]:
    bounds = np.append(-1, np.flatnonzero(np.frombuffer(packed, np.uint8) == ord(ID_END)))
    spans = zip(bounds[places].tolist(), bounds[places + 1].tolist(), strict=True)
    return [packed[end_before + 1 : end].decode() for end_before, end in spans]


def unpack_times(packed: bytes, counts: Ints, sizes: bytes) -> Ints:
    """Several users' times in milliseconds. Each user has a count of them, and one size for all."""
    return _unpack_times(np.frombuffer(packed, np.uint8), counts, np.frombuffer(sizes, np.uint8))


@kernel
def _unpack_times(packed: NDArray[np.uint8], counts: Ints, sizes: NDArray[np.uint8]) -> Ints:
    events = 0
    for count in counts:  # numba's `sum` would make every start import much of its compiler
        events += count
    times_ms, event, start = np.empty(events, np.int64), 0, 0
    for user, size in enumerate(sizes):
        for _ in range(counts[user]):
            time = 0
            for byte in range(size):
                time |= int(packed[start + byte]) << 8 * byte
            times_ms[event] = time * 1000 if size == SECONDS_SIZE else time
            event, start = event + 1, start + size
    return times_ms
