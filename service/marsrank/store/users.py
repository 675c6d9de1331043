"""Users' records in the backend, and what outlives them: deletions and merges."""

from asyncio import Future
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct

from marsrank.deletions import Deletions, note_deletion
from marsrank.errors import MarsrankError
from marsrank.events import now_ms
from marsrank.ranker.requests.history import History
from marsrank.store import format1, merge
from marsrank.store.backend import Backend
from marsrank.store.compare_and_set import CompareAndSet, Swaps
from marsrank.store.errors import StoreError
from marsrank.store.keys import Keys
from marsrank.store.log import BODY_START, START, LogWriter, entries_after, entry_body
from marsrank.store.merge import Added, Posted
from marsrank.store.record import Record, Track, histories_of, unpack
from marsrank.store.single_flight import SingleFlight
from marsrank.store.stamps import STAMP_SIZE, decode, encode, new_stamp, require_format, stamp_of

MOST_MERGES = 10_000

# Takes some users' places among those that were asked for, and each one's history or the reason why there is none.
Deliver = Callable[[Sequence[int], Sequence[History | Exception]], object]


class TooManyMerges(MarsrankError):
    pass


class Marks(Struct):
    """What is kept for ever of a user who was deleted or merged, since their record can expire."""

    deleted_until_ms: int = 0
    moved_until_ms: int = 0
    merged_from: list[bytes] = []  # users' hashes
    merged_into: list[tuple[int, bytes]] = []  # the time up to which events went to a user, and that user's hash

    def apply_to(self, record: Record) -> None:
        record.deleted_until_ms = max(record.deleted_until_ms, self.deleted_until_ms)
        record.moved_until_ms = max(record.moved_until_ms, self.moved_until_ms)


class Users:
    """Users are named by their keys."""

    def __init__(self, backend: Backend, keys: Keys, cas: CompareAndSet, max_events: int, lifetime_ms: int) -> None:
        self._backend, self._keys, self._cas = backend, keys, cas
        self._max_events, self._lifetime_ms = max_events, lifetime_ms
        self._deletions_writer = LogWriter(backend, keys.deletions)
        self._deletions: Deletions = {}
        self._deletions_cursor, self._deletions_reads = START, SingleFlight()

    async def history(self, key: bytes, skips: bool) -> History:
        [read] = self._backend.read_for_scores([key])
        return _histories(await read.values, skips)[0]

    def read_histories(self, keys: Sequence[bytes], skips: bool, deliver: Deliver) -> None:
        def unpack_all(places: Sequence[int], values: Future[list[bytes | None]]) -> None:
            if values.cancelled():  # by the end of the loop
                return
            if isinstance(fault := values.exception(), Exception):
                deliver(places, [fault] * len(places))
            else:
                deliver(places, _histories_or_faults(values.result(), skips))

        for places, values in self._backend.read_for_scores(keys):
            values.add_done_callback(partial(unpack_all, places))

    async def add(
        self,
        posted: Mapping[bytes, Posted],
        on_commit: Callable[[list[Added]], object],
        before_commit: Callable[[dict[bytes, Added]], Awaitable[None]] | None = None,
    ) -> None:
        added: dict[bytes, Added] = {}

        async def prepare(keys: list[bytes]) -> Swaps:
            stamp, swaps = new_stamp(), {}
            for key, (stored, record) in zip(keys, await self.load(keys), strict=True):
                added[key] = merge.add(record, posted[key], self._max_events)
                body = encode(record)
                if not stored or body != stored[STAMP_SIZE:]:
                    swaps[key] = stamp_of(stored), stamp + body
                elif not before_commit:  # the first try of a repeated request may not have reached the replica yet
                    swaps[key] = stamp_of(stored), stored
            if before_commit:
                await before_commit(added)
            return swaps

        await self._cas.update(
            list(posted), prepare, self._lifetime_ms, lambda keys: on_commit([added[key] for key in keys])
        )

    async def load(self, keys: Sequence[bytes]) -> list[tuple[bytes | None, Record]]:
        """Records to be changed, each with its stored form. An absent one starts from the user's marks."""
        loaded = [(stored, _unpack(stored)) for stored in (await self._backend.read(keys) if keys else ())]
        # Format 1 kept a deletion in the record alone.
        unsure = {
            key: record
            for key, (stored, record) in zip(keys, loaded, strict=True)
            if not stored or (record.deleted_until_ms and stored[0] == format1.FORMAT)
        }
        unmarked = {}
        for (key, record), marks in zip(unsure.items(), await self.marks(list(unsure)), strict=True):
            if marks:
                marks.apply_to(record)
            if record.deleted_until_ms > (marks.deleted_until_ms if marks else 0):
                unmarked[key] = record.deleted_until_ms
        await self._keep_deletions(unmarked)
        return loaded

    async def scan(self) -> AsyncIterator[list[bytes]]:
        """The keys of all users, in pages. A key may come twice."""
        async for keys in self._backend.scan(self._keys.users):
            yield list(filter(self._keys.is_user, keys))

    async def marks(self, keys: Sequence[bytes]) -> list[Marks | None]:
        found = await self._backend.read(list(map(self._keys.marks, keys))) if keys else []
        return [decode(stored, Marks, "the marks of a user") if stored else None for stored in found]

    async def delete(self, key: bytes) -> Deletions:
        """Deletes a user, and those who were merged into them."""
        keys, unvisited = {key}, [key]
        while unvisited:
            sources = {source for marks in await self.marks(unvisited) if marks for source in marks.merged_from}
            unvisited = list(set(map(self._keys.user_of_hash, sources)) - keys)
            keys.update(unvisited)
        return await self.erase(dict.fromkeys(keys))

    async def erase(self, until_ms: Mapping[bytes, int | None]) -> Deletions:
        """Deletes each user's events up to a time, or with None all of them."""
        erased: dict[bytes, int] = {}

        async def prepare(keys: list[bytes]) -> Swaps:
            swaps = {}
            for key, stored, marks in zip(keys, await self._backend.read(keys), await self.marks(keys), strict=True):
                record = _unpack_or_drop(stored)
                if marks:
                    marks.apply_to(record)
                erased[key] = merge.erase(record, until_ms[key])
                swaps[key] = stamp_of(stored), new_stamp() + encode(record)
            return swaps

        await self._cas.update(list(until_ms), prepare, self._lifetime_ms)
        return await self._keep_deletions(erased)

    async def merge(self, key: bytes, source_key: bytes) -> int:
        """Moves a user's events to another, and returns their number. A crash never leaves them with neither."""
        [(_, source)] = await self.load([source_key])
        await self._note_merge(key, source_key, merge.newest_ms(source))
        await self._change(key, lambda record: merge.take_over(record, source, self._max_events))
        await self._change(source_key, lambda record: merge.give_up(record, source))
        return len(source.events)

    async def deletions(self) -> Deletions:
        """Every deletion that this process has seen in the store. It reads only those that are new to it."""

        async def read_on() -> None:
            while (entries := await entries_after(self._backend, self._keys.deletions, self._deletions_cursor)) != []:
                if entries is None and self._deletions_cursor == START:
                    raise StoreError("the start of the store's list of deletions is missing")
                for entry in entries or ():
                    for user_hash, until_ms in decode(entry.body, Deletions, "a deletion", BODY_START).items():
                        note_deletion(self._deletions, user_hash, until_ms)
                self._deletions_cursor = (entries[-1].position, entries[-1].token) if entries else START

        await self._deletions_reads.join(read_on)
        return self._deletions

    async def _keep_deletions(self, until_ms: Mapping[bytes, int]) -> Deletions:
        by_key = {self._keys.marks(key): ms for key, ms in until_ms.items()}
        by_hash = {self._keys.hash_in(key): ms for key, ms in until_ms.items()}

        def mark(key: bytes, marks: Marks) -> None:
            marks.deleted_until_ms = max(marks.deleted_until_ms, by_key[key])

        if until_ms:
            await self._deletions_writer.append(entry_body(by_hash))
            await self._cas.edit(list(by_key), Marks, mark)
        return by_hash

    async def _note_merge(self, key: bytes, source_key: bytes, newest_ms: int) -> None:
        user_hash, source_hash = self._keys.hash_in(key), self._keys.hash_in(source_key)

        def note_source(_: bytes, marks: Marks) -> None:
            if source_hash not in marks.merged_from:
                marks.merged_from.append(source_hash)
            _check_merges(marks)

        def note_target(_: bytes, marks: Marks) -> None:
            if newest_ms > marks.moved_until_ms or not marks.merged_into or marks.merged_into[-1][1] != user_hash:
                marks.merged_into.append((max(now_ms(), newest_ms), user_hash))
            marks.moved_until_ms = max(marks.moved_until_ms, newest_ms)
            _check_merges(marks)

        await self._cas.edit([self._keys.marks(key)], Marks, note_source)
        await self._cas.edit([self._keys.marks(source_key)], Marks, note_target)

    async def _change(self, key: bytes, change: Callable[[Record], None]) -> None:
        async def prepare(keys: list[bytes]) -> Swaps:
            [(stored, record)] = await self.load(keys)
            change(record)
            return {key: (stamp_of(stored), new_stamp() + encode(record))}

        await self._cas.update([key], prepare, self._lifetime_ms)


def _histories(stored: Sequence[bytes | None], skips: bool) -> list[History]:
    records = list(map(_unpack, stored))
    histories = histories_of([record.events for record in records])
    for history, record in zip(histories, records, strict=True) if skips else ():
        if record.has_skips():
            history.skipped = record.skips().history()
    return histories


def _histories_or_faults(stored: Sequence[bytes | None], skips: bool) -> Sequence[History | Exception]:
    try:
        return _histories(stored, skips)
    except Exception as error:  # one user's record must not cost the others their answers
        return [error] if len(stored) == 1 else [_histories_or_faults([one], skips)[0] for one in stored]


def _unpack(stored: bytes | None) -> Record:
    if not stored:
        return Record(Track())
    return format1.record(stored) if stored[0] == format1.FORMAT else unpack(stored)


def _unpack_or_drop(stored: bytes | None) -> Record:
    """A damaged record can be deleted, but one of a newer format is left alone."""
    if stored:
        require_format(stored[0])
    try:
        record = _unpack(stored)
        for track in record.events, record.skips():
            track.history()
    except StoreError:
        return _unpack(None)
    return record


def _check_merges(marks: Marks) -> None:
    if max(len(marks.merged_from), len(marks.merged_into)) > MOST_MERGES:
        raise TooManyMerges(f"a user takes part in at most {MOST_MERGES:,} merges")
