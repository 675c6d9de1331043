"""Builds the journal's record of an answer. This runs on the journal's thread, off the request's path."""

from collections.abc import Mapping

import numpy as np

from marsrank.journal.format import ScoredRecord, pack_array
from marsrank.ranker.result import Result
from marsrank.ranker.spelling import value_text

# A candidate's inputs take ten times the room of its id and score, so `skew` gets those of this many.
REPLAYED_ITEMS = 16


def scored_record(
    result: Result, version: str, is_shadow: bool, request_id: str, trace_id: str | None, arrived_ms: int
) -> ScoredRecord:
    query, history = result.query, result.query.history
    count = len(result.scored_items)
    replayed = np.arange(0, count, count // REPLAYED_ITEMS + 1)
    is_similar = query.kind == "similar"
    return ScoredRecord(
        request_id=request_id,
        version=version,
        is_shadow=is_shadow,
        route=result.route,
        user_id=query.user_id,
        t_now_ms=query.t_now_ms,
        history=history[len(history) - result.events_read :].events(),
        items=list(result.scored_items),
        item_features=[] if is_similar else [_as_text(features) for features in query.item_features or []],
        user_features=_as_text(query.user_features),
        context=_as_text(query.context),
        inputs={name: pack_array(array) for name, array in result.served_inputs(replayed).items()},
        scores=pack_array(result.model_scores),
        replayed=replayed.tolist(),
        kind=query.kind,
        trace_id=trace_id,
        arrived_ms=arrived_ms,
        anchors=list(query.items) if is_similar else [],
        skipped=history.skipped.events() if history.skipped else [],
        explored=_explored_places(result) if result.explored else [],
        shelf=query.shelf,
        arm=query.arm,
        plain=query.plain,
        # Nobody sees a shadow's answer, and without the store a user's arm is not known.
        assignments=() if is_shadow or query.degraded else query.assignments,
        is_degraded=query.degraded,
    )


def _explored_places(result: Result) -> list[int]:
    """The record holds what was scored, which for `rank` is not in the order of the list."""
    explored = {result.items[place] for place in result.explored}
    return [place for place, item_id in enumerate(result.scored_items) if item_id in explored]


def _as_text(values: Mapping[str, object] | None) -> dict[str, str]:
    return {name: value_text(value) for name, value in (values or {}).items() if value is not None}
