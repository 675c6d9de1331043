"""A timeout that counts the time spent waiting for the store, and not the time that this process was busy."""

import asyncio
from collections import deque
from collections.abc import Callable
from copy import copy
from time import monotonic
from typing import cast


class Deadline:
    """One ticking timer serves all waits. A late tick means that the event loop was held up and could not have seen
    an answer, so it counts for an eighth of the deadline at most."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waits: deque[tuple[float, Callable[[], bool], Callable[[], object]]] = deque()
        self._counted_s = 0.0
        self._ticked_at = 0.0

    def watch(self, done: Callable[[], bool], expire: Callable[[], object]) -> None:
        """Calls `expire` unless `done` turns true in time."""
        waits = self._waits
        if not waits:
            self._ticked_at = monotonic()
            self._schedule(self._seconds)
        elif waits[-1][1]():
            waits.pop()  # frees a finished call's buffers now, not at the next tick
        waits.append((self._now() + self._seconds, done, expire))

    def limit(self, late: Exception) -> "Limit":
        """Like `asyncio.timeout`, but it raises a copy of this error."""
        return Limit(self, late)

    def _now(self) -> float:
        return self._counted_s + min(monotonic() - self._ticked_at, self._seconds / 8)

    def _schedule(self, left_s: float) -> None:
        asyncio.get_running_loop().call_later(max(0.001, min(left_s, self._seconds / 10)), self._tick)

    def _tick(self) -> None:
        self._counted_s, self._ticked_at = self._now(), monotonic()
        expired = []
        while self._waits:
            due, done, expire = self._waits[0]
            if not done():
                if due > self._counted_s:
                    self._schedule(due - self._counted_s)
                    break
                expired.append(expire)
            self._waits.popleft()
        for expire in expired:
            expire()


class Limit:
    """Cancels its task as `asyncio.Timeout` does, at a third of the cost. Each write has several."""

    def __init__(self, deadline: Deadline, late: Exception) -> None:
        self._deadline, self._late, self._is_done, self._is_late = deadline, late, False, False

    async def __aenter__(self) -> None:
        self._task = cast("asyncio.Task[object]", asyncio.current_task())
        self._earlier_cancels = self._task.cancelling()
        self._deadline.watch(lambda: self._is_done, self._expire)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_done = True
        if self._is_late and self._task.uncancel() <= self._earlier_cancels and kind is asyncio.CancelledError:
            raise copy(self._late) from None

    def _expire(self) -> None:
        self._is_late = True
        self._task.cancel()
