"""Gathers the queries that are ready together, and hands them to the ranker in slices of a few milliseconds."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Generic, TypeVar

from msgspec import Struct

from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.query import Query
from marsrank.ranker.result import Result
from marsrank.server.admission import AdmissionControl, Work
from marsrank.server.errors import past_capacity

# How long a request waits for others that have arrived and are still reading their histories.
LONGEST_WAIT_S = 0.001
# After this much scoring the loop looks at its sockets again, so that refusals and store replies stay quick.
# With 2 ms, large requests run one at a time on cold caches, and cost a sixth more.
SLICE_S = 0.008
# A job that takes this long lets the smaller ones of its slice be answered first.
LARGE_S = 0.002


class Job(Struct, gc=False):
    ranker: CoreRanker
    query: Query
    work: Work  # what admission control counted for it


AnyJob = TypeVar("AnyJob", bound=Job)


class Batcher(Generic[AnyJob]):
    """Each job that is added has been admitted. It is released, and then goes to either `finish` or `fail`."""

    def __init__(
        self,
        admission: AdmissionControl,
        monitor: Monitor,
        finish: Callable[[list[AnyJob], list[Result]], object],
        fail: Callable[[AnyJob, Exception], object],
    ) -> None:
        self._admission, self._monitor, self._finish, self._fail = admission, monitor, finish, fail
        self._ready: deque[tuple[float, AnyJob]] = deque()  # each with the time since which it has waited
        self._expected = 0
        self._timer: asyncio.Handle | None = None
        self._is_working = False

    def add(self, jobs: Sequence[AnyJob]) -> None:
        if not self._ready:
            # Those that arrive later are not waited for, or a steady stream would always use up the longest wait.
            self._expected = self._admission.in_flight
        self._ready += zip(repeat(time.monotonic()), jobs)
        if self._is_working:
            return
        if len(self._ready) >= min(self._expected, self._admission.in_flight):
            self._run_slice()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LONGEST_WAIT_S, self._run_slice)

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Answers jobs of one ranker at once."""
        ranker = jobs[0].ranker
        runs, started = ranker.runs, time.thread_time()
        results = ranker.answer([job.query for job in jobs])
        self._monitor.count("graph_runs", ranker.runs - runs)
        self._monitor.count("graph_cpu_seconds", time.thread_time() - started)
        return results

    def _run_slice(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._refuse_late()
        small: list[AnyJob] = []
        large: list[AnyJob] = []
        room_s = SLICE_S
        while self._ready and room_s > 0:
            _, job = self._ready[0]
            # A shape of request that has never run could cost anything, so it is measured alone.
            seconds = job.work.seconds if job.work.price.runs else SLICE_S
            if seconds >= SLICE_S and large:
                break
            self._ready.popleft()
            (small if seconds < LARGE_S else large).append(job)
            room_s -= seconds
        self._work(*filter(None, (small, large)))

    def _refuse_late(self) -> None:
        now = time.monotonic()
        while len(self._ready) > 1 and self._admission.is_too_late(now - self._ready[0][0]):
            _, job = self._ready.popleft()
            self._admission.release([job.work])
            self._fail(job, past_capacity())

    def _work(self, jobs: Sequence[AnyJob] = (), later: Sequence[AnyJob] = ()) -> None:
        """What is left runs in the loop's next turn, after these jobs' answers have been sent."""
        by_ranker: dict[CoreRanker, list[AnyJob]] = defaultdict(list)
        for job in jobs:
            by_ranker[job.ranker].append(job)
        try:
            for own in by_ranker.values():
                self._answer(own)
        finally:
            self._is_working = bool(later or self._ready)
            if later:
                asyncio.get_running_loop().call_soon(self._work, later)
            elif self._ready:
                asyncio.get_running_loop().call_soon(self._run_slice)

    def _answer(self, jobs: list[AnyJob]) -> None:
        works, cpu_s, clock_s = [job.work for job in jobs], time.thread_time(), time.monotonic()
        try:
            results = self.run(jobs)
        except Exception as error:
            if len(jobs) > 1:  # by halves, so that only the request at fault fails and the others still share runs
                self._answer(jobs[: len(jobs) // 2])
                self._answer(jobs[len(jobs) // 2 :])
            else:
                self._admission.release(works)
                self._fail(jobs[0], error)
        else:
            self._admission.release(works)
            self._finish(jobs, results)  # encoding a long list can cost more than making it
            cpu_s, clock_s = time.thread_time() - cpu_s, time.monotonic() - clock_s
            self._admission.measured(works, cpu_s)
            self._admission.ran(cpu_s, clock_s)
