"""Runs graphs. Concurrent requests share a run."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.model import Model, Outputs
from marsrank.ranker.preparing import Prepared, ScoreInput
from marsrank.ranker.routes import Route
from marsrank.server.admission import AdmissionControl
from marsrank.versions.graph import SCORES

# A larger request is scored in parts, and goes to the back of the line after each.
PART = 512
# The most events and candidates in one run, padding included. Larger runs gain no more.
BATCH_ROWS = 4096
# Beyond this many padded candidates, a request is cheaper in a run of its own.
MOST_PADDING = 100
# How long a request waits for others that have arrived and are still reading their histories.
LONGEST_WAIT_S = 0.001

Scored = tuple[Prepared, Outputs]


class Job(NamedTuple):
    case: ScoreInput
    result: asyncio.Future[Scored]


class Batcher:
    def __init__(self, pacer: AdmissionControl, monitor: Monitor) -> None:
        self._pacer, self._monitor = pacer, monitor
        self._gathered: dict[tuple[Model, Route], list[Job]] = defaultdict(list)
        self._count = 0
        self._due: asyncio.Handle | None = None

    async def score(self, model: Model, case: ScoreInput) -> Scored:
        route = model.route_of(case.history)
        if len(case.query.items) > PART:
            return await self._in_parts(model, route, case)
        loop = asyncio.get_running_loop()
        job = Job(case, loop.create_future())
        self._gathered[model, route].append(job)
        self._count += 1
        if self._count >= self._pacer.in_flight or self._pacer.has_queue:
            if self._due:
                self._due.cancel()
            # Not at once: requests that came in with this one may not have started yet.
            self._due = loop.call_soon(self._run_gathered)
        elif not self._due:
            self._due = loop.call_later(LONGEST_WAIT_S, self._run_gathered)
        return await job.result

    def _run_gathered(self) -> None:
        gathered, self._gathered = self._gathered, defaultdict(list)
        self._count, self._due = 0, None
        for (model, route), jobs in gathered.items():
            for batch in _batches(jobs, model.card.featuriser.model_events):
                self._finish(model, route, batch)

    def _finish(self, model: Model, route: Route, jobs: list[Job]) -> None:
        try:
            results = self._run(model, route, [job.case for job in jobs])
        except Exception as error:
            if len(jobs) > 1:  # one by one, so that only the request at fault fails
                for job in jobs:
                    self._finish(model, route, [job])
            elif not jobs[0].result.cancelled():
                jobs[0].result.set_exception(error)
        else:
            for job, result in zip(jobs, results, strict=True):
                if not job.result.cancelled():
                    job.result.set_result(result)

    def _run(self, model: Model, route: Route, cases: list[ScoreInput]) -> list[Scored]:
        started = time.thread_time()
        prepared = model.prepare(route, cases)
        graph_started = time.thread_time()
        outputs = model.run(prepared)
        self._account(len(cases), sum([one.candidates for one in prepared]), started, graph_started)
        return list(zip(prepared, outputs, strict=True))

    async def _in_parts(self, model: Model, route: Route, case: ScoreInput) -> Scored:
        [prepared], parts = model.prepare(route, [case]), []
        for start in range(0, prepared.candidates, PART):
            if turn := self._pacer.turn(PART, last_in_line=True):
                await turn
            started, candidates = time.thread_time(), np.arange(start, min(start + PART, prepared.candidates))
            parts.append(model.run_one(prepared, candidates))
            self._account(1, len(candidates), started, started)
        return prepared, parts[0] | {SCORES: np.concatenate([part[SCORES] for part in parts])}

    def _account(self, requests: int, candidates: int, started: float, graph_started: float) -> None:
        ended = time.thread_time()
        self._pacer.measured(requests, candidates, ended - started)
        self._monitor.count("graph_runs")
        self._monitor.count("graph_cpu_seconds", ended - graph_started)


def _batches(jobs: list[Job], model_events: int) -> Iterator[list[Job]]:
    """Jobs of like size go together."""
    batch: list[Job] = []
    widest = longest = 0
    for job in sorted(jobs, key=lambda job: -len(job.case.query.items)):
        count, length = len(job.case.query.items), min(len(job.case.history.items), model_events)
        longest = max(longest, length)
        if not batch or widest - count > MOST_PADDING or (len(batch) + 1) * (widest + longest) > BATCH_ROWS:
            if batch:
                yield batch
            batch, widest, longest = [], count, length
        batch.append(job)
    yield batch
