"""Writes the events of one stream, such as a Kafka partition, so that a kill at any moment loses no count.

Histories and counts cannot be written in one step, and an event that a history already has is not counted. So both are
first noted under the stream's key, and whoever writes to the stream next finishes a note that was left.
"""

from hashlib import blake2b

from msgspec import Struct

from marsrank.store.changes import to_changes
from marsrank.store.errors import Conflict
from marsrank.store.log import clock_us, entry_body
from marsrank.store.merge import Added, Posted
from marsrank.store.stamps import decode, encode, stamp_of
from marsrank.store.store import USERS_AT_ONCE, ByUser, Store


class Note(Struct, array_like=True):
    number_us: int = 0  # of the entry in the change log, which takes each number once
    entry: bytes = b""
    new: dict[bytes, Posted] = {}  # what the entry counts, by user key


class Stream:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._key = store, store.keys.stream(name)
        self._writer = blake2b(self._key, digest_size=8).digest()
        self._stamp, self._note = b"", Note()

    async def add_events(self, events: ByUser, skips: ByUser, probe: bool = False) -> int:
        """As `Store.add_events`, but it returns only once the change log has the counts. A stream has no probes."""
        store, new_events = self._store, 0
        async with store.timeout():
            await self._finish_left_note()
        posted = store.posted(events, skips)
        for start in range(0, len(posted), USERS_AT_ONCE):
            async with store.timeout():
                await store.users.add(dict(posted[start : start + USERS_AT_ONCE]), len, self._note_writes)
                await self._publish()
            new_events += sum([len(each.events) for each in self._note.new.values()])
        async with store.timeout():
            await self._save(Note(self._note.number_us))
        return new_events

    async def _finish_left_note(self) -> None:
        await self._store.publisher.mark_format()
        (stored,) = await self._store.backend.read([self._key])
        self._stamp, self._note = stamp_of(stored), decode(stored, Note, "a stream's note") if stored else Note()
        if self._note.new:
            await self._store.users.add(self._note.new, on_commit=len)
        await self._publish()

    async def _note_writes(self, writes: dict[bytes, Added]) -> None:
        changes = to_changes(list(writes.values()))
        new = {key: Posted(added.events, added.skips) for key, added in writes.items() if added.events or added.skips}
        await self._save(Note(max(self._note.number_us + 1, clock_us()), entry_body(changes) if changes else b"", new))

    async def _publish(self) -> None:
        if self._note.entry:
            await self._store.backend.append(self._store.keys.log, self._writer, self._note.number_us, self._note.entry)

    async def _save(self, note: Note) -> None:
        if not (stamp := await self._store.cas.put(self._key, self._stamp, encode(note))):
            raise Conflict("another consumer has taken this partition over")
        self._stamp, self._note = stamp, note
