"""A request's way from its message to its answer. Each step after the first works on all that are ready together."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from functools import partial
from math import nan
from time import perf_counter

import msgspec

from marsrank.events import action_names
from marsrank.journal.records import scored_record
from marsrank.journal.writer import Journal
from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.ranker import BATCH_USERS
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import AnyRequest, ListRequest
from marsrank.ranker.requests.query import reads_whole_user, set_history, to_query
from marsrank.ranker.result import Result, request_ids_for, to_answer
from marsrank.server.access import check_read_only
from marsrank.server.admission import AdmissionControl
from marsrank.server.batching import Batcher, Job
from marsrank.server.errors import HTTPError
from marsrank.server.loaded_versions import LoadedVersions, Serving
from marsrank.server.settings import Settings
from marsrank.store.store import Store

SHADOW_QUEUE = 64
SHADOW_PAUSE_S = 0.005

log = logging.getLogger("marsrank")
encode = msgspec.json.Encoder().encode


class Admitted(Job, gc=False):
    """A request on its way to its answer."""

    serving: Serving
    request: AnyRequest
    arrived_ms: int
    read_only: bool
    trace_id: str | None
    started_s: float
    answer: asyncio.Future[bytes]


class Scorer:
    """Belongs to the event loop on which it is made."""

    def __init__(
        self, settings: Settings, store: Store, versions: LoadedVersions, monitor: Monitor, journal: Journal | None
    ) -> None:
        self._settings, self._store, self._versions = settings, store, versions
        self._monitor, self._journal = monitor, journal
        self._loop = asyncio.get_running_loop()
        self._limits = settings.max_candidates, settings.max_batch, action_names(settings.negative_actions)
        self.admission = AdmissionControl(settings.max_queue_ms)
        self._batcher = Batcher[Admitted](self.admission, monitor, self._finish, _fail)
        self._arrived: list[Admitted] = []
        self._shadowed: deque[tuple[Admitted, str]] = deque()
        self._shadow_has_work = asyncio.Event()
        self._observed = 0

    def answer(
        self, request: AnyRequest, arrived_ms: int, read_only: bool = False, trace_id: str | None = None
    ) -> asyncio.Future[bytes]:
        """The JSON answer to a score, rank, recommend or similar request."""
        started_s, query = perf_counter(), to_query(request, arrived_ms, *self._limits)
        if query.kind != "score" and not self._store.replica.is_loaded:
            raise self._store.not_reached()  # nothing says yet which items are hidden or deleted
        serving, work = self._versions.active, self.admission.work_of(query)  # until the history is read
        if not self._arrived:
            self._loop.call_soon(self._read_histories)
        answer: asyncio.Future[bytes] = self._loop.create_future()
        self._arrived.append(
            Admitted(serving.ranker, query, work, serving, request, arrived_ms, read_only, trace_id, started_s, answer)
        )
        self.admission.admit(work)
        return answer

    def _read_histories(self, counted: int = 0) -> None:
        """A round trip to Redis costs two small scores, so it waits while each turn of the loop brings more."""
        if counted < len(self._arrived) < BATCH_USERS:
            self._loop.call_soon(self._read_histories, len(self._arrived))
            return
        arrived, self._arrived = self._arrived, []
        stored, ready, user_ids = list[Admitted](), list[Admitted](), list[str]()
        for job in arrived:
            if job.request.history is None and (user_id := job.query.user_id) is not None:
                stored.append(job)
                user_ids.append(user_id)
            else:
                ready.append(job)
        if stored:
            reads_all = any(reads_whole_user(job.query) for job in stored)
            skips = reads_all or self._versions.reads_skips
            self._store.read_histories(user_ids, skips, partial(self._take_histories, stored), reads_all)
        if ready:
            self._submit(ready)

    def _take_histories(
        self, asked: list[Admitted], places: Sequence[int], found: Sequence[History | Exception]
    ) -> None:
        jobs = [asked[place] for place in places]
        for job, history in zip(jobs, found, strict=True):
            if isinstance(history, History):
                set_history(job.query, job.request, history)
            else:
                self._monitor.store_failed(history)
                job.query.degraded = True  # with no history, so the fallback answers
        self._submit(jobs)

    def _submit(self, jobs: list[Admitted]) -> None:
        """Gives each job its arm and its version. They wait for the history, which has the user's split key."""
        versions, ready = self._versions, []
        for job in jobs:
            serving = None
            if (rules := job.query.rules) and rules.shelf is not None:
                try:
                    serving = self._place(job, rules)
                except Exception as error:
                    self.admission.release([job.work])
                    _fail(job, error)
                    continue
            job.serving = serving or versions.choose(job.query)
            job.ranker = job.serving.ranker
            ready.append(job)
        self._batcher.add(ready)

    def _place(self, job: Admitted, request: ListRequest) -> Serving | None:
        placed, job.query = self._versions.shelves.place(
            request, job.query, lambda filled: to_query(filled, job.arrived_ms, *self._limits)
        )
        job.request, version = placed.request, placed.arm.version
        if job.read_only:
            check_read_only(job.request)
            if job.query.plain == "buy_again" and request.history is None:
                raise HTTPError(403, "lists the user's stored events, which a read-only key may not see", "shelf")
        self.admission.release([job.work])
        job.work = self.admission.work_of(job.query)
        self.admission.admit(job.work)
        return self._versions.of_arms[version] if version else None

    def _finish(self, jobs: list[Admitted], results: list[Result]) -> None:
        serving, finished_s = jobs[0].serving, perf_counter()
        version, shadow = serving.ranker.model.version, self._versions.shadow
        for job, result, request_id in zip(jobs, results, request_ids_for(results), strict=True):
            is_stored = job.request.history is None
            try:
                self._record(serving, job, result, request_id)
                if shadow and is_stored and not job.request.probe and not (job.query.degraded or job.query.plain):
                    self._queue_shadow(job, request_id)
                if job.read_only and is_stored:
                    result.unknown_events = []  # that key may not learn what is in a stored history
                job.answer.set_result(encode(to_answer(result, request_id, version, as_json=True)))
            except Exception as error:
                _fail(job, error)
        self._monitor.served(serving.name, results, [finished_s - job.started_s for job in jobs])

    def _record(
        self, serving: Serving, job: Admitted, result: Result, request_id: str, is_shadow: bool = False
    ) -> None:
        request, query, score, unknown_share = job.request, result.query, nan, nan
        # A recommended item is among the best of the catalogue, so it says nothing about the spread of scores.
        if query.kind in ("score", "rank") and not query.plain:
            # One score a request keeps the samples independent; a moving position keeps them fair.
            self._observed += 1
            candidates = len(result.model_scores)
            score = result.model_scores.item(self._observed * 7919 % candidates)
            unknown_share = len(result.unknown_candidates) / candidates
        # Only a user's visit is comparable with the training log.
        is_visit = not (request.probe or request.history is not None or query.degraded or query.plain)
        is_visit &= query.kind != "similar"
        serving.monitor.observe(
            result.route,
            len(query.history.items),
            result.idle_days,
            unknown_share,
            score,
            result.rates,
            result.mixing,
            query.t_now_ms,
            is_visit and (request.at is None or self._settings.drift_replays),
        )
        if self._journal and not request.probe:
            about = serving.ranker.model.version, is_shadow, request_id, job.trace_id, job.arrived_ms
            self._journal.add(job.work.units, scored_record, result, *about)

    def _queue_shadow(self, job: Admitted, request_id: str) -> None:
        if len(self._shadowed) >= SHADOW_QUEUE:
            self._monitor.count("shadow_dropped")
            return
        self._shadowed.append((job, request_id))
        self._shadow_has_work.set()

    async def run_shadow(self) -> None:
        """Answers copies of requests with the shadow version, only while no caller is waiting."""
        while True:
            if not self._shadowed:
                self._shadow_has_work.clear()
                await self._shadow_has_work.wait()
            await asyncio.sleep(SHADOW_PAUSE_S if self.admission.in_flight else 0)
            if self.admission.in_flight:
                continue
            job, request_id = self._shadowed.popleft()
            if not (shadow := self._versions.shadow):
                continue
            try:
                query = msgspec.structs.replace(job.query, explain=False)
                [result] = self._batcher.run([Job(shadow.ranker, query, job.work)])
            except Exception as error:  # a shadow may be broken, or read a feature in another way
                log.debug("the shadow failed: %r", error)
                self._monitor.count("shadow_dropped")
                continue
            self._record(shadow, job, result, request_id, is_shadow=True)
            self._monitor.count("shadow_scored")


def _fail(job: Admitted, error: Exception) -> None:
    if not job.answer.done():  # a shutdown cancels it
        job.answer.set_exception(error)
