"""Replays the journal's requests offline."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from marsrank.events import Event
from marsrank.journal.deletions import deleted_until
from marsrank.journal.format import EventsRecord, ScoredRecord, read_journal, unpack_array
from marsrank.ranker.history import History
from marsrank.ranker.model import Model
from marsrank.ranker.preparing import ScoreInput
from marsrank.ranker.query import Query
from marsrank.store.settings import StoreSettings
from marsrank.versions.graph import SCORES
from marsrank.versions.pointer import Versions

TOLERANCE = 1e-5
# These came from the live catalogue, which cannot rewind, so they are taken as served.
LIVE_INPUTS = ("item_trend", "item_tokens", "item_numbers")


@dataclass
class Skew:
    requests: int = 0
    other_inputs: int = 0
    other_scores: int = 0
    largest_gap: float = 0.0
    late: int = 0  # training will see an event before the request that serving did not have


def measure_skew(journal: Path, settings: StoreSettings, models: Path) -> dict[str, Skew]:
    deleted, posted = deleted_until(journal, settings), _posted_events(journal)
    model_of = lru_cache(maxsize=4)(lambda version: Model.standalone(Versions(models).path(version)))
    found: dict[str, Skew] = defaultdict(Skew)
    for record in read_journal(journal):
        if not isinstance(record, ScoredRecord):
            continue
        until_ms = deleted.get(record.user_id or "", 0)
        if record.t_now_ms <= until_ms:
            continue
        model, skew = model_of(record.version), found[record.version]
        same_inputs, gap = _replay(model, record)
        skew.requests += 1
        skew.other_inputs += not same_inputs
        skew.other_scores += not gap <= TOLERANCE
        skew.largest_gap = max(skew.largest_gap, gap)

        events = posted.get(record.user_id or "", [])
        before = events[bisect_left(events, (until_ms + 1,)) : bisect_left(events, (record.t_now_ms,))]
        most = model.card.featuriser.model_events
        skew.late += sorted({*record.history, *before[-most:]})[-most:] != record.history
    return found


def _posted_events(journal: Path) -> dict[str, list[Event]]:
    by_user: dict[str, set[Event]] = defaultdict(set)
    for record in read_journal(journal):
        for user_id, time_ms, item_id, action, label, *_ in record.events if isinstance(record, EventsRecord) else ():
            if label != 0:
                by_user[user_id].add((time_ms, item_id, action))
    return {user_id: sorted(events) for user_id, events in by_user.items()}


def _replay(model: Model, record: ScoredRecord) -> tuple[bool, float]:
    """Whether the inputs come out the same, and how far the scores are apart."""
    query = Query(record.user_id, record.items, record.t_now_ms, None, record.user_features, record.context)
    inputs = model.prepare(record.route, [ScoreInput(query, History.of(record.history))])[0].inputs()
    served = {name: unpack_array(packed) for name, packed in record.inputs.items()}
    live = {name: served[name] for name in LIVE_INPUTS if name in served}
    if served.keys() - inputs.keys() or any(live[name].shape != inputs[name].shape for name in live):
        return False, float("inf")
    inputs |= live
    same_inputs = all(np.array_equal(array, inputs[name]) for name, array in served.items())
    scores = model.graphs[record.route].run(inputs)[SCORES]
    return same_inputs, float(np.abs(scores - unpack_array(record.scores)).max())
