"""One pass over the journal, which keeps what a comparison needs as arrays. An id is kept as a 64-bit hash."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from marsrank.deletions import hash_user
from marsrank.events import REJECTED
from marsrank.journal.deletions import Departures, Owners
from marsrank.journal.format import DeletedRecord, EventsRecord, GapRecord, MergedRecord, ScoredOutline, read_records
from marsrank.ranker.requests.query import Assignment

CANARY = ""  # its shelf
# `time_ms` is earlier than `arrived_ms` if the request gave an `at`. `assignment` is a place in `Traffic.assignments`.
LISTS = np.dtype([(name, np.int64) for name in ("user", "request", "time_ms", "arrived_ms", "assignment")])
# Rows that cite a request. `showing` stands for the request and the item.
REPORTS = np.dtype([(name, np.int64) for name in ("request", "showing", "time_ms", "label")])
# Events with a value. `event` stands for all that tells one event of a user from another.
PAYMENTS = np.dtype([*((name, np.int64) for name in ("user", "event", "time_ms", "owned_ms")), ("value", np.float64)])

Records = NDArray[Any]
TestKey = tuple[str, tuple[str, ...]]  # the shelf and its arms
_decode = msgspec.msgpack.Decoder(ScoredOutline | EventsRecord | MergedRecord | DeletedRecord | GapRecord).decode


@dataclass(frozen=True)
class Traffic:
    """Deleted users are left out, merged ones are under their account, and what was sent twice is there once."""

    assignments: list[Assignment]
    lists: dict[TestKey, Records]
    untested_ms: dict[str, NDArray[np.int64]]  # by shelf, when it answered a user outside any test
    reports: Records  # one for each showing, with its highest label
    payments: Records  # a refund's value is negative
    gaps: list[GapRecord]


def read_traffic(journal: Path, shelf: str | None, since_ms: int) -> Traffic:
    reader = _Reader(shelf, since_ms)
    for record in read_records(journal, _decode):
        if isinstance(record, EventsRecord):
            reader.add_events(record)
        elif isinstance(record, ScoredOutline):
            reader.add_list(record)
        elif isinstance(record, DeletedRecord | MergedRecord):
            reader.departures.note(record)
        else:
            reader.gaps.append(record)
    return reader.finish()


class _Reader:
    def __init__(self, shelf: str | None, since_ms: int) -> None:
        self.number_of = lru_cache(4096)(lambda user_id: _number(hash_user(user_id)))
        self.departures = Departures()
        self.gaps: list[GapRecord] = []
        self._shelf, self._since_ms = shelf, since_ms
        self._assignments: dict[Assignment, tuple[int, bool]] = {}  # its place, and whether users are being split
        self._lists: dict[TestKey, array[int]] = defaultdict(lambda: array("q"))
        self._untested_ms: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._reports, self._payments, self._values = array("q"), array("q"), array("d")

    def add_list(self, record: ScoredOutline) -> None:
        arrived_ms = record.arrived_ms or record.t_now_ms
        if record.is_shadow or record.is_degraded or record.user_id is None:
            return
        if (time_ms := min(record.t_now_ms, arrived_ms)) < self._since_ms:
            return
        # A shelf's arm may pass the canary by, so only a request with no shelf shows that the canary has ended.
        own_shelf, is_tested = record.shelf or CANARY, False
        for assignment in record.assignments:
            if not (known := self._assignments.get(assignment)):
                known = self._assignments[assignment] = len(self._assignments), sum(map(bool, assignment.shares)) > 1
            if known[1] and self._shelf in (None, assignment.shelf):
                row = [self.number_of(record.user_id), hash(record.request_id), time_ms, arrived_ms, known[0]]
                self._lists[assignment.shelf, assignment.arms].fromlist(row)
                is_tested |= assignment.shelf == own_shelf
        if not is_tested and self._shelf in (None, own_shelf):
            self._untested_ms[own_shelf].append(arrived_ms)

    def add_events(self, record: EventsRecord) -> None:
        for user_id, time_ms, item_id, action, label, request_id, _, value in record.events:
            if request_id:
                row = [hash(request_id), hash((request_id, item_id)), time_ms, 1 if label is None else label]
                self._reports.fromlist(row)
            if value and label != 0:
                # A time in whole seconds may lie anywhere in its second, but no event happens after it has arrived.
                latest_ms = time_ms if time_ms % 1000 else time_ms + 999
                arrived_ms = record.arrived_ms or latest_ms
                event = hash((time_ms, item_id, action, label == REJECTED))
                row = [self.number_of(user_id), event, min(latest_ms, arrived_ms), min(time_ms, arrived_ms)]
                self._payments.fromlist(row)
                self._values.append(-value if label == REJECTED else value)

    def finish(self) -> Traffic:
        owners = self.departures.owners(_number)
        lists = {
            test: _owned(np.frombuffer(self._lists.pop(test), LISTS), "arrived_ms", owners)
            for test in list(self._lists)
        }
        reports, self._reports = np.frombuffer(self._reports, REPORTS), array("q")
        reports = reports[firsts(reports["showing"], -reports["label"])]
        payments = np.empty(len(self._values), PAYMENTS)
        payments.view(np.int64).reshape(-1, 5)[:, :4] = np.frombuffer(self._payments, np.int64).reshape(-1, 4)
        payments["value"], self._payments = self._values, array("q")
        # A copy that arrived after a merge must follow its original, and another may be sent under the account.
        payments = _once(_owned(_once(payments), "owned_ms", owners))
        untested_ms = {shelf: np.frombuffer(times, np.int64) for shelf, times in self._untested_ms.items()}
        lists = {test: rows for test, rows in lists.items() if len(rows)}
        return Traffic(list(self._assignments), lists, untested_ms, reports, payments, self.gaps)


def firsts(keys: NDArray[np.int64], order: NDArray[np.int64]) -> NDArray[np.intp]:
    """For each key, from the lowest up, the place of its row that is first by `order`."""
    places = np.argsort(keys)  # several times quicker than sorting by both
    starts = _changes(keys[places]).nonzero()[0]
    order = order[places]
    places = places[order == np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(keys)))]
    return np.compress(_changes(keys[places]), places)


def _changes(keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.not_equal(keys, np.append(~keys[:1], keys[:-1]))


def _once(payments: Records) -> Records:
    return payments[firsts(payments["user"] ^ payments["event"], payments["time_ms"])]


def _owned(rows: Records, time_column: str, owners: Owners[int]) -> Records:
    affected = np.fromiter({*owners.deleted_until, *owners.merges}, np.int64)
    users, times_ms, is_kept = rows["user"], rows[time_column], np.ones(len(rows), bool)
    for place in np.isin(users, affected).nonzero()[0]:
        if (owner := owners.owner(users.item(place), times_ms.item(place))) is None:
            is_kept[place] = False
        else:
            users[place] = owner
    return rows if is_kept.all() else rows[is_kept]


def _number(user_hash: bytes) -> int:
    return int.from_bytes(user_hash[:8], signed=True)
