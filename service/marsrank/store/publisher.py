"""Writes counts and item changes to the change log, each at most once."""

from collections import deque
from collections.abc import Sequence

from marsrank.errors import MarsrankError
from marsrank.ranker.spelling import feature_name
from marsrank.store.backend import Backend
from marsrank.store.changes import Change, Described, to_changes
from marsrank.store.compare_and_set import CompareAndSet
from marsrank.store.keys import Keys
from marsrank.store.log import LogWriter, entry_body
from marsrank.store.merge import Added
from marsrank.store.single_flight import SingleFlight
from marsrank.store.snapshots import Snapshots

MOST_ATTRIBUTES = 1000
_USERS_IN_ENTRY = 500
_ITEMS_IN_STEP = 500
_MOST_WAITING_BYTES = 200_000_000


class TooManyAttributes(MarsrankError):
    pass


class Publisher:
    def __init__(self, backend: Backend, keys: Keys, cas: CompareAndSet, snapshots: Snapshots) -> None:
        self._keys, self._cas, self._snapshots = keys, cas, snapshots
        self._counts_writer, self._items_writer = LogWriter(backend, keys.log), LogWriter(backend, keys.log)
        self._flushes = SingleFlight()
        self._writes: list[Added] = []
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._first_was_sent = False
        self._format_marked = False
        self._attributes: set[str] = set()

    def count(self, writes: list[Added]) -> None:
        """Keeps the counts until a `flush` succeeds. Those of concurrent writes share an entry."""
        self._writes += writes
        if len(self._writes) >= _USERS_IN_ENTRY:
            self._encode_writes()

    async def flush(self) -> None:
        await self._flushes.join(self._flush)

    async def publish(self, changes: Sequence[Change]) -> None:
        """Not kept if it fails: arriving late, it could undo a newer change."""
        await self.mark_format()
        await self._items_writer.append(entry_body(changes))

    async def describe(self, ids: list[str], records: list[dict[str, object]], only_gaps: bool = False) -> None:
        await self._register(set(map(feature_name, set().union(*records))))
        parts = [slice(start, start + _ITEMS_IN_STEP) for start in range(0, len(ids), _ITEMS_IN_STEP)]
        await self.publish([Described(ids[part], records[part], only_gaps) for part in parts])

    async def mark_format(self) -> None:
        if not self._format_marked:
            await self._snapshots.mark_format()
            self._format_marked = True

    async def _flush(self) -> None:
        self._encode_writes()
        for _ in range(len(self._waiting)):
            await self.mark_format()
            is_repeat, self._first_was_sent = self._first_was_sent, True
            await self._counts_writer.append(self._waiting[0], is_repeat)
            self._first_was_sent = False
            self._waiting_bytes -= len(self._waiting.popleft())

    def _encode_writes(self) -> None:
        writes, self._writes = self._writes, []
        # In a very long outage, counts are lost rather than memory.
        if self._waiting_bytes < _MOST_WAITING_BYTES and (changes := to_changes(writes)):
            self._waiting.append(entry_body(changes))
            self._waiting_bytes += len(self._waiting[-1])

    async def _register(self, names: set[str]) -> None:
        """Each name costs every worker a column, so the namespace has a limit, which all writers share."""

        def register(_: bytes, known: set[str]) -> None:
            known |= names
            if len(known) > MOST_ATTRIBUTES:
                raise TooManyAttributes(
                    f"a namespace's items have at most {MOST_ATTRIBUTES:,} attribute names, and these would make "
                    f"{len(known):,}; put what varies in a value, not in a name"
                )

        if not names <= self._attributes:
            await self._cas.edit([self._keys.attributes], set[str], register)
            self._attributes |= names
