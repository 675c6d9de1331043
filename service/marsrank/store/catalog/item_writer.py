"""Writes changes of items to the change log, in entries of a bounded size, and each once."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, NamedTuple

from marsrank.errors import MarsrankError
from marsrank.ranker.spelling import feature_name
from marsrank.store.backends.backend import Backend, Write
from marsrank.store.changes import Change, Described, ItemsDeleted
from marsrank.store.compare_and_set import edit, put
from marsrank.store.errors import Conflict
from marsrank.store.keys import Keys
from marsrank.store.stamps import decode, encode, new_stamp, stamp_of

MOST_ATTRIBUTES = 1000
ITEMS_IN_ENTRY, BYTES_IN_ENTRY = 500, 256 * 1024
_RECEIPT_LIFETIME_MS = 600_000
Timeout = Callable[[], AbstractAsyncContextManager[None]]


class TooManyAttributes(MarsrankError):
    pass


class Delivery(NamedTuple):
    """Changes that may be sent again after a failure, such as a Kafka partition's messages."""

    name: str  # the same in each try
    numbers: Sequence[int]  # one for each change, rising


class ItemWriter:
    """Each entry is written together with a receipt, which says how far its delivery has come."""

    def __init__(self, backend: Backend, keys: Keys) -> None:
        self._backend, self._keys = backend, keys
        self._attributes: set[str] = set()

    async def describe(
        self,
        ids: list[str],
        records: list[dict[str, Any]],
        only_gaps: bool = False,
        delivery: Delivery | None = None,
        timeout: Timeout = nullcontext,
    ) -> None:
        name, numbers = delivery or Delivery(os.urandom(12).hex(), range(len(ids)))
        async with timeout():
            await self._register(set(map(feature_name, set().union(*records))))
            (receipt,) = await self._backend.read([self._keys.receipt(name)]) if delivery else [None]
            stamp, done = stamp_of(receipt), decode(receipt, int, "a receipt") if receipt else -1
            if receipt:  # the last try may not have reached the replica
                stamp = await self._append(name, stamp, done)
        for part in _parts(records, bisect_right(numbers, done)):
            async with timeout():
                change = Described(ids[part], records[part], only_gaps)
                stamp = await self._append(name, stamp, numbers[part.stop - 1], change)

    async def delete(self, ids: list[str]) -> None:
        await self._append(os.urandom(12).hex(), b"", 0, ItemsDeleted(ids))

    async def _append(self, name: str, expected: bytes, done: int, change: Change | None = None) -> bytes:
        stamp, packed = new_stamp(), encode([change]) if change else b""
        receipt = self._keys.receipt(name), expected, stamp + encode(done), _RECEIPT_LIFETIME_MS
        if not await put(self._backend, [Write(*receipt, self._keys.changes, packed)]):
            raise Conflict("an earlier try of these changes has only now reached the store")
        return stamp

    async def _register(self, names: set[str]) -> None:
        """Each name costs every worker a column, so the namespace has a limit, which all writers share."""

        def register(_: bytes, known: set[str]) -> None:
            known |= names
            if len(known) > MOST_ATTRIBUTES:
                raise TooManyAttributes(
                    f"a namespace's items have at most {MOST_ATTRIBUTES:,} attribute names, and these would make "
                    f"{len(known):,}; put what varies in a value, not in a name"
                )

        if not names <= self._attributes:
            await edit(self._backend, [self._keys.attributes], set[str], register)
            self._attributes |= names


def _parts(records: Sequence[dict[str, Any]], start: int) -> Iterator[slice]:
    size = 0
    for stop in range(start + 1, len(records) + 1):
        size += len(encode(records[stop - 1]))
        if size >= BYTES_IN_ENTRY or stop in (start + ITEMS_IN_ENTRY, len(records)):
            yield slice(start, stop)
            start, size = stop, 0
