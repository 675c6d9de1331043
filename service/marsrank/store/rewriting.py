"""Read, change, compare-and-set, and again where another writer came first."""

import asyncio
import random
from collections.abc import Callable, Mapping
from time import monotonic
from typing import TypeVar

from marsrank.store.backend import Backend
from marsrank.store.errors import Conflict, StoreError, Unreachable
from marsrank.store.stamps import STAMP_SIZE, new_stamp

Wish = TypeVar("Wish")
Outcome = TypeVar("Outcome")

_SETTLE_S = 60.0


class Rewriter:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._retry_turn = asyncio.Lock()

    async def rewrite(
        self,
        wishes: Mapping[bytes, Wish],
        change: Callable[[bytes | None, Wish, bytes], tuple[bytes, Outcome] | None],
        lifetime_ms: int,
        landed: list[Outcome],
        abandoned: Callable[[], bool] = lambda: False,
    ) -> None:
        """Gives each key the value of `change(stored, wish, stamp)`, unless that is None. The outcome of each value
        that lands goes into `landed`, even if other keys then fail."""

        async def attempt(keys: list[bytes]) -> list[bytes]:
            stored = await self._backend.read(keys) if not abandoned() else []
            if abandoned():
                return []
            stamp, changes, outcomes = new_stamp(), {}, {}
            for key, old in zip(keys, stored, strict=True):
                if changed := change(old, wishes[key], stamp):
                    new, outcomes[key] = changed
                    changes[key] = old[:STAMP_SIZE] if old else b"", new
            failures = await self._settle(changes, lifetime_ms) if changes else {}
            for key in failures:
                del outcomes[key]
            landed.extend(outcomes.values())
            for failure in failures.values():
                if not isinstance(failure, Conflict):
                    raise failure
            return list(failures)

        keys = await attempt(list(wishes))
        if keys:
            # In turns, or n writers on one user would need n squared attempts.
            async with self._retry_turn:
                while keys := await attempt(keys):
                    await asyncio.sleep(random.random() * 0.002)

    async def _settle(self, changes: dict[bytes, tuple[bytes, bytes]], lifetime_ms: int) -> dict[bytes, StoreError]:
        """Repeats the swaps that got no answer: only their outcome says whether their events are ours to count."""
        give_up_at = monotonic() + _SETTLE_S
        failures = await self._backend.swap(changes, lifetime_ms)
        while monotonic() < give_up_at:
            unsure = {key: changes[key] for key, failure in failures.items() if isinstance(failure, Unreachable)}
            if not unsure:
                break
            await asyncio.sleep(0.1)
            failures = {key: failure for key, failure in failures.items() if key not in unsure}
            failures |= await self._backend.swap(unsure, lifetime_ms)
        return failures
