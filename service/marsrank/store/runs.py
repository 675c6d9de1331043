"""Many users' rows that wait to be counted, still packed. Live writes and imports both pass through this form."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from marsrank.arrays import Ints
from marsrank.store.packed import unpack_times
from marsrank.store.record import Track

# The kinds of row. OLD events have been counted, and are there because they come before or after NEW ones.
OLD, NEW, SKIP, WITHDRAWN_SKIP = range(4)


class Runs(Struct, array_like=True):
    """A run is some rows of one user, in order."""

    sizes: Ints  # [runs]
    time_sizes: bytes  # [runs]
    times: bytes
    ids: bytes
    kinds: bytes  # [rows]

    @classmethod
    def of(cls, tracks: Sequence[Track], kinds: Sequence[bytes]) -> "Runs":
        sizes, time_sizes = np.array(list(map(len, kinds)), np.int32), bytes([track.time_size for track in tracks])
        times, ids = b"".join([track.times for track in tracks]), b"".join([track.ids for track in tracks])
        return cls(sizes, time_sizes, times, ids, b"".join(kinds))

    def times_ms(self) -> Ints:
        return unpack_times(self.times, self.sizes, self.time_sizes)

    def row_kinds(self) -> Ints:
        return np.frombuffer(self.kinds, np.uint8)
