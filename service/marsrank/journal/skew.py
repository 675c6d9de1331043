"""Replays the journal's requests offline."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from marsrank.events import Event, action_name
from marsrank.journal.deletions import read_owners
from marsrank.journal.format import EventsRecord, ScoredRecord, read_journal, unpack_array
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.query import NO_HISTORY, Query
from marsrank.ranker.spelling import by_feature_name
from marsrank.store.settings import StoreSettings
from marsrank.versions.loading import load_ranker
from marsrank.versions.pointer import Versions

TOLERANCE = 1e-5


@dataclass
class Skew:
    requests: int = 0
    other_inputs: int = 0
    other_scores: int = 0
    largest_gap: float = 0.0
    late: int = 0  # training will see an event before the request that serving did not have


def measure_skew(
    journal: Path, settings: StoreSettings, models: Path, negative_actions: frozenset[str]
) -> dict[str, Skew]:
    deleted, posted = read_owners(journal, settings).deleted_until, _posted_events(journal, negative_actions)
    ranker_of = lru_cache(maxsize=4)(lambda version: load_ranker(Versions(models).path(version)))
    names = set(Versions(models).names())
    found: dict[str, Skew] = defaultdict(Skew)
    for record in read_journal(journal):
        # An empty list, or one of similar items, came from no graph.
        if not isinstance(record, ScoredRecord) or not record.inputs or not record.items:
            continue
        if names and record.version not in names:  # it has been removed since
            continue
        until_ms = deleted.get(record.user_id or "", 0)
        if record.t_now_ms <= until_ms:
            continue
        ranker, skew = ranker_of(record.version), found[record.version]
        same_inputs, gap = _replay(ranker, record)
        skew.requests += 1
        skew.other_inputs += not same_inputs
        skew.other_scores += not gap <= TOLERANCE
        skew.largest_gap = max(skew.largest_gap, gap)

        most = ranker.model.vocabulary.model_events
        newest = posted.get(record.user_id or "", NO_HISTORY).before(record.t_now_ms)[-most:].events()
        kept = (event for event in newest if event[0] > until_ms)
        skew.late += sorted({*record.history, *kept})[-most:] != record.history
    return found


def _posted_events(journal: Path, negative_actions: frozenset[str]) -> dict[str, History]:
    """Those that belong in a history."""
    by_user: dict[str, set[Event]] = defaultdict(set)
    for record in read_journal(journal):
        for user_id, time_ms, item_id, action, label, *_ in record.events if isinstance(record, EventsRecord) else ():
            if label == 1 or (label is None and action_name(action) not in negative_actions):
                by_user[user_id].add((time_ms, item_id, action))
    return {user_id: History.of(events) for user_id, events in by_user.items()}


def _replay(ranker: CoreRanker, record: ScoredRecord) -> tuple[bool, float]:
    """Whether the inputs come out the same, and how far the scores are apart."""
    history = History.of(record.history)
    history.skipped = History.of(record.skipped) or None
    declared = by_feature_name(record.user_features), by_feature_name(record.context)
    places = record.replayed or list(range(len(record.items)))
    batch = ranker.pack(
        [Query(record.user_id, [record.items[place] for place in places], record.t_now_ms, None, *declared, history)]
    )
    served = {name: unpack_array(packed) for name, packed in record.inputs.items()}
    same_inputs, scores = ranker.model.replay(ranker.model.encode(record.route, batch), batch.item_rows, served)
    return same_inputs, float(np.abs(scores - unpack_array(record.scores)[places]).max())
