"""Work that concurrent callers share, such as a round trip to Redis or a sync of SQLite's file."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from typing import Generic, TypeVar

from marsrank.store.errors import Unreachable

Job = TypeVar("Job")
Result = TypeVar("Result")
_ROUNDS = "rounds"  # the name of each task that runs them


class Rounds(Generic[Job, Result]):
    """One round runs at a time, and the jobs that arrive meanwhile make up the next. `run` gives a result for each
    job. If it raises, all of them fail. A round goes on when its callers stop waiting."""

    def __init__(self, run: Callable[[list[Job]], Awaitable[Sequence[Result]]]) -> None:
        self._run = run
        self._waiting: dict[asyncio.Future[Result], Job] = {}
        self._running: dict[asyncio.Future[Result], Job] = {}
        self._task: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting[future] = job
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._drain(), name=_ROUNDS)
        return future

    async def call(self, job: Job) -> Result:
        """As `submit`. A round of other work goes on whatever its callers do, so if this one is idle, it runs the job
        itself. That spares the event loop a task and two turns."""
        task = asyncio.current_task()
        if (self._task and not self._task.done()) or not task or task.get_name() != _ROUNDS:
            return await self.submit(job)
        self._task = task
        try:
            return (await self._run([job]))[0]
        finally:
            has_more = any(not future.done() for future in self._waiting)
            self._task = asyncio.create_task(self._drain(), name=_ROUNDS) if has_more else None

    async def close(self) -> None:
        for future in self._running | self._waiting:
            fail(future, Unreachable("the store was closed"))
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _drain(self) -> None:
        # A job whose caller has given up is not started.
        while batch := {future: job for future, job in self._waiting.items() if not future.done()}:
            self._running, self._waiting = batch, {}
            try:
                for future, result in zip(batch, await self._run(list(batch.values())), strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for future in batch:
                    fail(future, error)
        self._running, self._waiting = {}, {}


def shared(work: Callable[[], Awaitable[None]]) -> Rounds[None, None]:
    """Rounds of a job that is the same for every caller."""

    async def run(callers: list[None]) -> list[None]:
        await work()
        return callers

    return Rounds(run)


def fail(future: asyncio.Future[Result], error: Exception) -> None:
    if not future.done():
        # A copy, because one error raised by many callers would collect all their tracebacks.
        future.set_exception(copy(error).with_traceback(error.__traceback__))
