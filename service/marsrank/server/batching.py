"""Gathers the queries that are ready together, and hands them to the ranker in one call."""

import asyncio
import time
from collections import defaultdict

from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.query import Query
from marsrank.ranker.ranker import Ranker
from marsrank.ranker.result import Result
from marsrank.server.admission import AdmissionControl, work_of

# How long a request waits for others that have arrived and are still reading their histories.
LONGEST_WAIT_S = 0.001

Job = tuple[Query, asyncio.Future[Result]]


class Batcher:
    def __init__(self, admission: AdmissionControl, monitor: Monitor) -> None:
        self._admission, self._monitor = admission, monitor
        self._gathered: dict[Ranker, list[Job]] = defaultdict(list)
        self._count = self._expected = 0
        self._timer: asyncio.Handle | None = None
        self._is_due = False

    def answer(self, ranker: Ranker, query: Query) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Result] = loop.create_future()
        self._gathered[ranker].append((query, result))
        if not self._count:
            # Those that arrive later are not waited for, or a steady stream would always use up the longest wait.
            self._expected = self._admission.in_flight
        self._count += 1
        if self._is_due:
            return result
        if self._count >= min(self._expected, self._admission.in_flight) or self._admission.has_queue:
            # Not at once: requests that came in with this one may not have started yet.
            loop.call_soon(self._run_gathered)
            self._is_due = True
            if self._timer:
                self._timer.cancel()
        elif not self._timer:
            self._timer = loop.call_later(LONGEST_WAIT_S, self._run_gathered)
        return result

    def _run_gathered(self) -> None:
        gathered, self._gathered = self._gathered, defaultdict(list)
        self._count, self._timer, self._is_due = 0, None, False
        for ranker, jobs in gathered.items():
            self._finish(ranker, jobs)

    def _finish(self, ranker: Ranker, jobs: list[Job]) -> None:
        try:
            results = self._run(ranker, [query for query, _ in jobs])
        except Exception as error:
            if len(jobs) > 1:  # by halves, so that only the request at fault fails and the others still share runs
                self._finish(ranker, jobs[: len(jobs) // 2])
                self._finish(ranker, jobs[len(jobs) // 2 :])
            elif not jobs[0][1].cancelled():
                jobs[0][1].set_exception(error)
        else:
            for (_, future), result in zip(jobs, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)

    def _run(self, ranker: Ranker, queries: list[Query]) -> list[Result]:
        runs, started = ranker.runs, time.thread_time()
        results = ranker.answer(queries)
        seconds = time.thread_time() - started
        self._admission.measured(len(queries), sum(map(work_of, queries)), seconds)
        self._monitor.count("graph_runs", ranker.runs - runs)
        self._monitor.count("graph_cpu_seconds", seconds)
        return results
