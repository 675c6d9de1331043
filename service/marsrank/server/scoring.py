"""One request, from the route to the score."""

import asyncio
import logging
import os
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from marsrank.events import now_ms
from marsrank.journal.records import scored_record
from marsrank.journal.writer import Journal
from marsrank.monitoring.monitor import Monitor
from marsrank.ranker.explain import explain
from marsrank.ranker.history import History
from marsrank.ranker.messages import ScoreRequest
from marsrank.ranker.model import Outputs
from marsrank.ranker.preparing import Prepared, ScoreInput
from marsrank.ranker.query import Query, to_events, to_query
from marsrank.server.admission import AdmissionControl
from marsrank.server.batching import PART, Batcher
from marsrank.server.loaded_versions import LoadedVersions, Serving
from marsrank.server.settings import Settings
from marsrank.store.store import Store, StoreError
from marsrank.versions.graph import SCORES

SHADOW_QUEUE = 64
SHADOW_PAUSE_S = 0.005

log = logging.getLogger("marsrank")


@dataclass(slots=True)
class Result:
    items: list[str]
    scores: Any
    fields: dict[str, Any]  # what the answers of /v1/score and /v1/rank share


class Scorer:
    def __init__(
        self, settings: Settings, store: Store, roster: LoadedVersions, monitor: Monitor, journal: Journal | None
    ) -> None:
        self._settings, self._store, self._roster = settings, store, roster
        self._monitor, self._journal = monitor, journal
        self.pacer = AdmissionControl(settings.max_queue_ms)
        self._batcher = Batcher(self.pacer, monitor)
        self._shadowed: deque[tuple[str, Query, History, bool]] = deque()
        self._shadow_has_work = asyncio.Event()

    async def score(self, request: ScoreRequest, arrived_ms: int) -> Result:
        started = time.perf_counter()
        query = to_query(request, arrived_ms, self._settings.max_candidates)
        self.pacer.admit(len(query.items))
        try:
            history, degraded = await self._history(request, query)
            if turn := self.pacer.turn(min(len(query.items), PART)):
                await turn
            serving = self._roster.choose(query.user_id)
            prepared, outputs = await self._batcher.score(serving.model, ScoreInput(query, history))
        finally:
            self.pacer.release(len(query.items))

        request_id, scores = os.urandom(12).hex(), outputs[SCORES]
        fields = {
            "request_id": request_id,
            "model_version": serving.model.version,
            "route": prepared.route,
            "t_now": query.t_now_ms / 1000,
            "history_length": len(history),
            "unknown_items": list(prepared.unknown_items),
            "degraded": degraded,
            "missing_features": prepared.missing_features,
        }
        if request.explain:
            fields["explanation"] = explain(serving.model, query, history, prepared, scores, degraded)

        in_window = self._is_live(request) and not degraded
        _observe(serving, query, history, prepared, outputs, in_window)
        serving.monitor.served(prepared.route, degraded, time.perf_counter() - started)
        if not request.probe:
            if self._journal:
                self._journal.add(
                    len(scores), scored_record, request_id, serving.model.version, query, history, prepared, scores
                )
            if self._roster.shadow and request.history is None and not degraded:
                self._queue_shadow(request_id, query, history, in_window)
        return Result(query.items, scores, fields)

    async def _history(self, request: ScoreRequest, query: Query) -> tuple[History, bool]:
        """The events that count, and whether the store failed."""
        if request.history is not None:
            events = to_events("history", request.history, max(query.t_now_ms, now_ms()), self._settings.max_batch)
            history = History.of(
                event for event, given in zip(events, request.history, strict=True) if given.label != 0
            )
        else:
            try:
                history = await self._store.history(query.user_id or "")
            except StoreError as error:
                self._monitor.store_failed(error)
                return History.of([]), True
        if request.at is not None:
            history = history[: int(np.searchsorted(history.times_ms, query.t_now_ms))]
        return history, False

    def _is_live(self, request: ScoreRequest) -> bool:
        return not request.probe and request.history is None and (request.at is None or self._settings.drift_replays)

    def _queue_shadow(self, request_id: str, query: Query, history: History, in_window: bool) -> None:
        if len(self._shadowed) >= SHADOW_QUEUE:
            self._monitor.count("shadow_dropped")
            return
        self._shadowed.append((request_id, query, history, in_window))
        self._shadow_has_work.set()

    async def run_shadow(self) -> None:
        """Scores copies of requests with the shadow version, only while no caller is waiting."""
        while True:
            if not self._shadowed:
                self._shadow_has_work.clear()
                await self._shadow_has_work.wait()
            await asyncio.sleep(SHADOW_PAUSE_S if self.pacer.in_flight else 0)
            if self.pacer.in_flight:
                continue
            request_id, query, history, in_window = self._shadowed.popleft()
            if not (shadow := self._roster.shadow):
                continue
            try:
                prepared, outputs = await self._batcher.score(shadow.model, ScoreInput(query, history))
            except Exception as error:  # a shadow may be broken, or read a feature in another way
                log.debug("the shadow failed: %r", error)
                self._monitor.count("shadow_dropped")
                continue
            _observe(shadow, query, history, prepared, outputs, in_window)
            self._monitor.count("shadow_scored")
            if self._journal:
                version, scores = shadow.model.version, outputs[SCORES]
                self._journal.add(
                    len(scores), scored_record, request_id, version, query, history, prepared, scores, True
                )


def _observe(
    serving: Serving, query: Query, history: History, prepared: Prepared, outputs: Outputs, in_window: bool
) -> None:
    idle_days, unknown_share = prepared.idle_days, prepared.unknown_candidates / prepared.candidates
    serving.monitor.observe(prepared.route, len(history), idle_days, unknown_share, outputs, query.t_now_ms, in_window)
