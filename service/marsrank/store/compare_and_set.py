"""Read, change, compare-and-set, and again where another writer came first."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from time import monotonic

from marsrank.store.backend import Backend
from marsrank.store.errors import Conflict, StoreError, Unreachable
from marsrank.store.stamps import Value, decode, encode, new_stamp, stamp_of

# For each key, the stamp that it must still hold and its new value.
Swaps = dict[bytes, tuple[bytes, bytes]]

FOR_EVER = 0
_SETTLE_S = 60.0


class CompareAndSet:
    def __init__(self, backend: Backend) -> None:
        self.commits: set[asyncio.Task[dict[bytes, StoreError]]] = set()  # under way
        self._backend = backend
        self._retry_turn = asyncio.Lock()

    async def update(
        self,
        keys: list[bytes],
        prepare: Callable[[list[bytes]], Awaitable[Swaps]],
        lifetime_ms: int,
        on_commit: Callable[[list[bytes]], object] = len,
    ) -> None:
        """`prepare` reads some keys and gives their swaps. `on_commit` hears of every key that is written, even if
        other keys fail or the caller is cancelled meanwhile."""

        async def attempt(keys: list[bytes]) -> list[bytes]:
            commit = asyncio.create_task(self._commit(await prepare(keys), lifetime_ms, on_commit))
            self.commits.add(commit)
            commit.add_done_callback(self.commits.discard)
            failures = await asyncio.shield(commit)
            for failure in failures.values():
                if not isinstance(failure, Conflict):
                    raise failure
            return list(failures)

        if conflicts := await attempt(keys):
            # In turns, or n writers on one user would need n squared attempts.
            async with self._retry_turn:
                while conflicts := await attempt(conflicts):
                    await asyncio.sleep(random.random() * 0.002)

    async def edit(self, keys: list[bytes], kind: type[Value], change: Callable[[bytes, Value], object]) -> None:
        """Changes values that never expire, in place. An absent one starts as `kind()`."""

        async def prepare(keys: list[bytes]) -> Swaps:
            swaps = {}
            for key, stored in zip(keys, await self._backend.read(keys), strict=True):
                value = decode(stored, kind, key.decode()) if stored else kind()
                change(key, value)
                swaps[key] = stamp_of(stored), new_stamp() + encode(value)
            return swaps

        await self.update(keys, prepare, FOR_EVER)

    async def put(self, key: bytes, expected: bytes, body: bytes) -> bytes | None:
        """Sets a value that never expires, if the key holds this stamp. Gives the new stamp, or else None."""
        stamp = new_stamp()
        failure = (await self._settle({key: (expected, stamp + body)}, FOR_EVER)).get(key)
        if failure and not isinstance(failure, Conflict):
            raise failure
        return None if failure else stamp

    async def _commit(
        self, swaps: Swaps, lifetime_ms: int, on_commit: Callable[[list[bytes]], object]
    ) -> dict[bytes, StoreError]:
        failures = await self._settle(swaps, lifetime_ms) if swaps else {}
        on_commit([key for key in swaps if key not in failures])
        return failures

    async def _settle(self, swaps: Swaps, lifetime_ms: int) -> dict[bytes, StoreError]:
        """Repeats the swaps that got no answer: only their outcome says whether their events are ours to count."""
        give_up_at = monotonic() + _SETTLE_S
        failures = await self._backend.swap(swaps, lifetime_ms)
        while monotonic() < give_up_at:
            unsure = {key: swaps[key] for key, failure in failures.items() if isinstance(failure, Unreachable)}
            if not unsure:
                break
            await asyncio.sleep(0.1)
            failures = {key: failure for key, failure in failures.items() if key not in unsure}
            failures |= await self._backend.swap(unsure, lifetime_ms)
        return failures
