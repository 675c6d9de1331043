"""Users' records in the backend, and what outlives them: deletions and merges."""

from asyncio import Future
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct

from marsrank.deletions import Deletions, note_deletion
from marsrank.ranker.requests.history import History
from marsrank.store.backends.backend import Backend, Write
from marsrank.store.changes import Change, UserErased
from marsrank.store.compare_and_set import edit, put, try_update, update
from marsrank.store.errors import StoreError
from marsrank.store.keys import CHANGES, Keys, archive_key, hash_in, identity_key
from marsrank.store.log import START, CursorLost, appending, body_of, cursor_of, pages_after
from marsrank.store.rounds import shared
from marsrank.store.stamps import STAMP_SIZE, encode, new_stamp, require_format, stamp_of
from marsrank.store.users.archive import Archive
from marsrank.store.users.identity import Identity, holder, is_part_of
from marsrank.store.users.record import Record, Track, histories_of, unpack
from marsrank.store.users.state import Posted, UserState

Result = TypeVar("Result")
# Takes some users' places among those that were asked for, and each one's history or the reason why there is none.
Deliver = Callable[[Sequence[int], Sequence[History | Exception]], object]


class Outcome(Struct, gc=False):
    """Of a write to one user."""

    changes: Sequence[Change]  # what is to be counted
    refused_ms: Collection[int] = ()  # the times of the rows that were not stored, since a deletion came after them


Outcomes = dict[bytes, Outcome | StoreError]


class UserRecords:
    """Users are named by their keys."""

    def __init__(self, backend: Backend, keys: Keys, max_events: int, lifetime_ms: int) -> None:
        self._backend, self._keys, self._max_events, self.lifetime_ms = backend, keys, max_events, lifetime_ms
        self._deletions: Deletions = {}
        self._deletions_cursor, self._deletions_reads = START, shared(self._read_deletions)

    async def history(self, key: bytes, skips: bool, archive: bool) -> History:
        [read] = self._backend.read_for_scores([key, archive_key(key)] if archive else [key])
        stored, *archives = await read.values
        return _histories([stored], archives, skips)[0]

    def read_histories(self, keys: Sequence[bytes], skips: bool, archives: bool, deliver: Deliver) -> None:
        def unpack_all(places: Sequence[int], values: Future[list[bytes | None]]) -> None:
            # A user's archive is on their record's server, and so in the second half of the same read.
            places = places[: len(places) // 2] if archives else places
            if values.cancelled():  # by the end of the loop
                return
            if isinstance(fault := values.exception(), Exception):
                deliver(places, [fault] * len(places))
            else:
                stored = values.result()
                deliver(places, _histories_or_faults(stored[: len(places)], stored[len(places) :], skips))

        for places, values in self._backend.read_for_scores([*keys, *map(archive_key, keys)] if archives else keys):
            values.add_done_callback(partial(unpack_all, places))

    async def histories(self, keys: Sequence[bytes]) -> list[History]:
        """With all that lists read, and with no deadline."""
        stored = await self._backend.read([*keys, *map(archive_key, keys)])
        return _histories(stored[: len(keys)], stored[len(keys) :], skips=True)

    async def add(self, posted: Mapping[bytes, Posted], log: bytes | None, rewrite: bool = True) -> Outcomes:
        """Stores each user's rows and what is to be counted of them in one step. With no log, nothing is counted.

        With `rewrite`, a record that does not change is written too: an earlier try may not be on the replica yet.
        """
        outcomes, moved_ms = await self._add(posted, log, rewrite, are_forwarded=False)
        if not moved_ms:
            return outcomes
        # What is no newer than the rows that a merge took belongs with those.
        shares, forwarded = await self._holders(moved_ms), dict[bytes, Posted]()
        for (key, target), times_ms in shares.items():
            rows = posted[key].at(times_ms)
            forwarded[target] = forwarded[target] | rows if target in forwarded else rows
        theirs, _ = await self._add(forwarded, log, rewrite, are_forwarded=True)
        for (key, target), times_ms in shares.items():
            if isinstance(more := theirs[target], StoreError):
                outcomes[key] = more
            elif isinstance(own := outcomes[key], Outcome):
                refused_ms = {*own.refused_ms, *times_ms.intersection(more.refused_ms)}
                outcomes[key], more.changes = Outcome([*own.changes, *more.changes], refused_ms), ()
        return outcomes

    async def load(self, keys: Sequence[bytes]) -> list[UserState]:
        return [_state(*stored) for stored in await self._read(keys)]

    async def load_or_damage(self, keys: Sequence[bytes]) -> list[UserState | StoreError]:
        """One user's damaged record must not cost the others."""
        states: list[UserState | StoreError] = []
        for stored in await self._read(keys):
            try:
                states.append(_state(*stored))
            except StoreError as damage:
                states.append(damage)
        return states

    async def identities(self, keys: Sequence[bytes]) -> list[Identity]:
        return list(map(Identity.unpack, await self._backend.read(list(map(identity_key, keys))) if keys else []))

    async def delete(self, key: bytes) -> Deletions:
        """Deletes a user, and those who were merged into them and have not been merged away again."""
        user, known = hash_in(key), dict[bytes, Identity]()
        unvisited = {user}
        while unvisited:
            await self._learn(known, unvisited)
            unvisited = {source for one in unvisited for source in known[one].merged_from} - known.keys()
        parts = [one for one in known if one == user or is_part_of(known, one, user)]
        return await self.erase(dict.fromkeys(map(self._keys.user_of_hash, parts)))

    async def erase(self, until_ms: Mapping[bytes, int | None]) -> Deletions:
        """Deletes each user's events up to a time, or with None all of them."""
        erased: dict[bytes, int] = {}

        async def prepare(keys: list[bytes]) -> list[Write]:
            writes = []
            for key, stored in zip(keys, await self._read(keys, everything=True), strict=True):
                state = _state_or_blank(*stored)
                erased[key] = state.erase(until_ms[key])
                writes.append(self._write(key, state, new_stamp(), [UserErased()]))
            return writes

        await update(self._backend, list(until_ms), prepare)
        return await self.keep_deletions(erased)

    async def change(self, key: bytes, change: Callable[[UserState], Result]) -> Result:
        """Changes one user in a way that counts for nothing. `change` runs again if another writer came first."""
        results: list[Result] = []

        async def prepare(keys: list[bytes]) -> list[Write]:
            [state] = await self.load(keys)
            results.append(change(state))
            return [self._write(key, state, new_stamp())]

        await update(self._backend, [key], prepare)
        return results[-1]

    async def deletions(self) -> Deletions:
        """Every deletion that this process has seen in the store. It reads only those that are new to it."""
        await self._deletions_reads.submit(None)
        return self._deletions

    async def keep_deletions(self, until_ms: Mapping[bytes, int]) -> Deletions:
        by_key = {identity_key(key): ms for key, ms in until_ms.items()}
        by_hash = {hash_in(key): ms for key, ms in until_ms.items()}

        def mark(key: bytes, identity: Identity) -> None:
            identity.deleted_until_ms = max(identity.deleted_until_ms, by_key[key])

        if until_ms:
            await put(self._backend, [appending(self._keys.deletions, by_hash)])
            await edit(self._backend, list(by_key), Identity, mark)
        return by_hash

    async def close(self) -> None:
        await self._deletions_reads.close()

    async def _add(
        self, posted: Mapping[bytes, Posted], log: bytes | None, rewrite: bool, are_forwarded: bool
    ) -> tuple[Outcomes, dict[bytes, set[int]]]:
        """Also gives, by user, the times of the rows that it left out because a merge may have moved their place."""
        outcomes: Outcomes = {}
        moved_ms: dict[bytes, set[int]] = {}

        async def prepare(keys: list[bytes]) -> list[Write]:
            stamp, writes = new_stamp(), []
            for key, stored in zip(keys, await self._read(keys), strict=True):
                try:
                    state, rows, outcome = _state(*stored), posted[key], Outcome(())
                    deleted_until_ms = state.record.deleted_until_ms
                    if cut_ms := max(deleted_until_ms, 0 if are_forwarded else state.record.moved_until_ms):
                        times_ms = rows.times_ms()
                        outcome.refused_ms = {ms for ms in times_ms if ms <= deleted_until_ms}
                        moved_ms[key] = {ms for ms in times_ms if deleted_until_ms < ms <= cut_ms}
                        rows = rows.at({ms for ms in times_ms if ms > cut_ms})
                    outcomes[key], outcome.changes = outcome, state.add(rows, self._max_events)
                except StoreError as damage:
                    outcomes[key] = damage
                    continue
                write = self._write(key, state, stamp, outcome.changes if log else (), log or CHANGES)
                if rewrite or write.value is not state.stored:
                    writes.append(write)
            return writes

        failures = await try_update(self._backend, list(posted), prepare)
        outcomes |= {key: failures[key] for key in failures.keys() & posted.keys()}
        return outcomes, {key: times_ms for key, times_ms in moved_ms.items() if times_ms}

    async def _holders(self, times_ms: Mapping[bytes, set[int]]) -> dict[tuple[bytes, bytes], set[int]]:
        """Shares out each user's times among the users who now have their rows of those times."""
        known: dict[bytes, Identity] = {}
        while True:
            shares: dict[tuple[bytes, bytes], set[int]] = defaultdict(set)
            for key, own in times_ms.items():
                user = hash_in(key)
                for time_ms in own:
                    shares[key, holder(known, user, time_ms)].add(time_ms)
            if not (unknown := {target for _, target in shares} - known.keys()):
                return {(key, self._keys.user_of_hash(target)): own for (key, target), own in shares.items()}
            await self._learn(known, unknown)

    async def _learn(self, known: dict[bytes, Identity], users: Collection[bytes]) -> None:
        known.update(zip(users, await self.identities(list(map(self._keys.user_of_hash, users))), strict=True))

    async def _read(self, keys: Sequence[bytes], everything: bool = False) -> Iterator[tuple[bytes | None, ...]]:
        """Each user's record, archive and identity. An archive is only ever written with its record, so a change
        between their reads ends in a conflict."""
        if everything or not self._keys.is_sharded:
            # Asking for what is seldom there costs less than a second round trip, unless each key is a command.
            wanted = [*keys, *map(archive_key, keys), *map(identity_key, keys)]
            values, size = await self._backend.read(wanted), len(keys)
            return zip(values[:size], values[size : 2 * size], values[2 * size :], strict=True)
        records = await self._backend.read(keys)
        archived = [key for key, stored in zip(keys, records, strict=True) if stored and _has_archive(stored)]
        absent = [key for key, stored in zip(keys, records, strict=True) if not stored]
        wanted = [*map(archive_key, archived), *map(identity_key, absent)]
        more = dict(zip(wanted, await self._backend.read(wanted), strict=True))
        return zip(records, map(more.get, map(archive_key, keys)), map(more.get, map(identity_key, keys)), strict=True)

    def _write(
        self, key: bytes, state: UserState, stamp: bytes, changes: Sequence[Change] = (), log: bytes = CHANGES
    ) -> Write:
        """Where nothing has changed, it writes what is there, and so conflicts with nobody."""
        body, stored = encode(state.record), state.stored
        write = Write(key, stamp_of(stored), stamp + body, self.lifetime_ms, self._keys.log_of(key, log))
        if state.stored_archive or state.archive.track.action_codes or state.archive.rejections:
            archive = encode(state.archive)
            if archive != (state.stored_archive or b"")[STAMP_SIZE:]:
                write.companion = archive_key(key), stamp + archive
        if changes:
            write.change = encode(changes)
        elif stored and not write.companion and body == stored[STAMP_SIZE:]:
            write.value = stored
        return write

    async def _read_deletions(self) -> None:
        try:
            async for page in pages_after(self._backend, self._keys.deletions, self._deletions_cursor):
                for deletions in (one for entry in page for one in body_of(entry, list[Deletions])):
                    for user_hash, until_ms in deletions.items():
                        note_deletion(self._deletions, user_hash, until_ms)
                self._deletions_cursor = cursor_of(page[-1])
        except CursorLost:
            if self._deletions_cursor == START:
                raise
            self._deletions_cursor = START
            await self._read_deletions()


def _histories(stored: Sequence[bytes | None], archives: Sequence[bytes | None], skips: bool) -> list[History]:
    records = list(map(_record, stored))
    histories = histories_of([record.events for record in records])
    for history, record in zip(histories, records, strict=True):
        history.split_key = record.split_key
    if skips and (with_skips := [place for place, record in enumerate(records) if record.has_skips()]):
        for place, skipped in zip(with_skips, histories_of([records[at].skips() for at in with_skips]), strict=True):
            histories[place].skipped = skipped
    for history, stored_record, stored_archive in zip(histories, stored, archives, strict=False):
        if stored_record and stored_archive:
            archive = Archive.unpack(stored_archive)
            history.earlier, history.rejected = histories_of([archive.track, archive.rejections or Track()])
    return histories


def _histories_or_faults(
    stored: Sequence[bytes | None], archives: Sequence[bytes | None], skips: bool
) -> Sequence[History | Exception]:
    try:
        return _histories(stored, archives, skips)
    except Exception as error:  # one user's record must not cost the others their answers
        if len(stored) == 1:
            return [error]
        return [_histories_or_faults([one], archives[at : at + 1], skips)[0] for at, one in enumerate(stored)]


def _record(stored: bytes | None) -> Record:
    return unpack(stored) if stored else Record(Track())


def _has_archive(stored: bytes) -> bool:
    try:
        record = unpack(stored)
        return bool(record.events.trimmed_from_ms or record.has_rejections)
    except StoreError:  # it is reported when the record is opened
        return False


def _state(stored: bytes | None, archive: bytes | None, stored_identity: bytes | None) -> UserState:
    """A record stands for the identity, and an archive that has outlived its record is void."""
    if stored:
        return UserState(unpack(stored), Archive.unpack(archive), stored, archive)
    return UserState(_with_identity(Record(Track()), stored_identity), Archive(Track()), None, archive)


def _with_identity(record: Record, stored_identity: bytes | None) -> Record:
    if stored_identity:
        identity = Identity.unpack(stored_identity)
        record.deleted_until_ms = max(record.deleted_until_ms, identity.deleted_until_ms)
        record.moved_until_ms = max(record.moved_until_ms, identity.moved_until_ms)
    return record


def _state_or_blank(stored: bytes | None, archive: bytes | None, identity: bytes | None) -> UserState:
    """A damaged record can be deleted, but one of a newer format is left alone."""
    if stored:
        require_format(stored[0])
    try:
        state = _state(stored, archive, identity)
        _with_identity(state.record, identity)
        for track in state.record.events, state.record.skips(), state.archive.track:
            track.history()
    except StoreError:
        state = _state(None, None, identity)
        state.stored, state.stored_archive = stored, archive
    return state
