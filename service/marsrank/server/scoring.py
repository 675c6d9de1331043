"""One request, from its message to its answer."""

import asyncio
import logging
import time
from collections import deque
from typing import NamedTuple

import msgspec

from marsrank.journal.records import scored_record
from marsrank.journal.writer import Journal
from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.messages import AnyRequest
from marsrank.ranker.query import Query, set_history, to_query
from marsrank.ranker.result import Result, new_request_id, to_answer
from marsrank.server.admission import AdmissionControl, work_of
from marsrank.server.batching import Batcher
from marsrank.server.loaded_versions import LoadedVersions, Serving
from marsrank.server.settings import Settings
from marsrank.store.store import Store, StoreError

SHADOW_QUEUE = 64
SHADOW_PAUSE_S = 0.005

log = logging.getLogger("marsrank")
encode = msgspec.json.Encoder().encode


class Visit(NamedTuple):
    """What the journal and the drift window need to know of a request, beside its result."""

    request_id: str
    trace_id: str | None
    arrived_ms: int
    is_probe: bool
    in_window: bool


class Scorer:
    def __init__(
        self, settings: Settings, store: Store, versions: LoadedVersions, monitor: Monitor, journal: Journal | None
    ) -> None:
        self._settings, self._store, self._versions = settings, store, versions
        self._monitor, self._journal = monitor, journal
        self.admission = AdmissionControl(settings.max_queue_ms)
        self._batcher = Batcher(self.admission, monitor)
        self._shadowed: deque[tuple[Query, Visit]] = deque()
        self._shadow_has_work = asyncio.Event()
        self._observed = 0

    async def answer(
        self, request: AnyRequest, arrived_ms: int, read_only: bool = False, trace_id: str | None = None
    ) -> bytes:
        """The JSON answer to a score, rank, recommend or similar request."""
        started = time.perf_counter()
        query = to_query(request, arrived_ms, self._settings.max_candidates, self._settings.max_batch)
        is_stored, work = request.history is None, work_of(query)
        self.admission.admit(work)
        try:
            serving = self._versions.choose(query.user_id)
            if is_stored and query.user_id is not None:
                try:
                    set_history(query, request, await self._store.history(query.user_id, self._reads_skips(serving)))
                except StoreError as error:
                    self._monitor.store_failed(error)
                    query.degraded = True  # with no history, so the fallback answers
            if turn := self.admission.turn(work):
                await turn
            result = await self._batcher.answer(serving.ranker, query)
        finally:
            self.admission.release(work)

        visit = Visit(new_request_id(), trace_id, arrived_ms, request.probe, self._is_live(request, query))
        self._monitor.served(serving.name, result.route, query.degraded, time.perf_counter() - started)
        self._record(serving, result, visit)
        if self._versions.shadow and is_stored and not request.probe and not query.degraded:
            self._queue_shadow(query, visit)
        if read_only and is_stored:
            result.unknown_events = []  # that key may not learn what is in a stored history
        return encode(to_answer(result, visit.request_id, serving.ranker.model.version, as_json=True))

    def _reads_skips(self, serving: Serving) -> bool:
        shadow = self._versions.shadow
        return serving.ranker.model.reads_skips or (shadow is not None and shadow.ranker.model.reads_skips)

    def _is_live(self, request: AnyRequest, query: Query) -> bool:
        """Whether the request is a user's visit, and so comparable with the training log."""
        if request.probe or request.history is not None or query.degraded or query.kind == "similar":
            return False
        return request.at is None or self._settings.drift_replays

    def _record(self, serving: Serving, result: Result, visit: Visit, is_shadow: bool = False) -> None:
        query, score, unknown_share = result.query, None, None
        # A recommended item is among the best of the catalogue, so it says nothing about the spread of scores.
        if query.kind in ("score", "rank"):
            # One score a request keeps the samples independent; a moving position keeps them fair.
            self._observed += 1
            score = result.model_scores.item(self._observed * 7919 % len(query.items))
            unknown_share = len(result.unknown_candidates) / len(query.items)
        serving.monitor.observe(
            result.route,
            len(query.history.items),
            result.idle_days,
            unknown_share,
            score,
            result.rates,
            result.mixing,
            query.t_now_ms,
            visit.in_window,
        )
        if self._journal and not visit.is_probe:
            version = serving.ranker.model.version
            about = visit.request_id, visit.trace_id, visit.arrived_ms
            self._journal.add(work_of(query), scored_record, result, version, is_shadow, *about)

    def _queue_shadow(self, query: Query, visit: Visit) -> None:
        if len(self._shadowed) >= SHADOW_QUEUE:
            self._monitor.count("shadow_dropped")
            return
        self._shadowed.append((msgspec.structs.replace(query, explain=False), visit))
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
            query, visit = self._shadowed.popleft()
            if not (shadow := self._versions.shadow):
                continue
            try:
                result = await self._batcher.answer(shadow.ranker, query)
            except Exception as error:  # a shadow may be broken, or read a feature in another way
                log.debug("the shadow failed: %r", error)
                self._monitor.count("shadow_dropped")
                continue
            self._record(shadow, result, visit, is_shadow=True)
            self._monitor.count("shadow_scored")
