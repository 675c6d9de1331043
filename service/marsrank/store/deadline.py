"""A timeout that counts the time spent waiting for the store, and not the time that this process was busy."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any


class Deadline:
    """One ticking timer serves all waits. A late tick means that the event loop was held up and could not have seen
    an answer, so it counts for an eighth of the deadline at most."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._tick_s = min(seconds / 20, 0.025)
        self._waits: deque[tuple[float, asyncio.Future[Any], Callable[[], object]]] = deque()
        self._counted_s = 0.0
        self._ticked_at = 0.0

    def watch(self, future: asyncio.Future[Any], expire: Callable[[], object]) -> None:
        """Calls `expire` if the future is not done in time."""
        if not self._waits:
            self._ticked_at = monotonic()
            future.get_loop().call_later(self._tick_s, self._tick)
        self._waits.append((self._now() + self._seconds, future, expire))

    def _now(self) -> float:
        return self._counted_s + min(monotonic() - self._ticked_at, self._seconds / 8)

    def _tick(self) -> None:
        self._counted_s, self._ticked_at = self._now(), monotonic()
        while self._waits:
            due, future, expire = self._waits[0]
            if not future.done():
                if due > self._counted_s:
                    future.get_loop().call_later(self._tick_s, self._tick)
                    return
                expire()
            self._waits.popleft()
