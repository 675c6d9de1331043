"""Moves one user's rows to another. The two records may be on different servers, so a merge is a series of steps.

The source notes the merge, the target copies the rows, the source removes them, and the target forgets the merge. The
rows are never with neither. A user is in one merge at a time, so no other can carry a copy away or make a second one.
Every step is safe to repeat, and so whoever finds a merge that has stopped can finish it.
"""

import asyncio
import random
from functools import partial

from marsrank.errors import MarsrankError
from marsrank.events import now_ms
from marsrank.store.backends.backend import Backend
from marsrank.store.compare_and_set import edit
from marsrank.store.keys import Keys, hash_in, identity_key
from marsrank.store.users.identity import Identity, Merge
from marsrank.store.users.state import UserState
from marsrank.store.users.users import UserRecords

MOST_MERGES = 10_000
_PAUSE_S = 0.01
# Whoever finishes a merge learns how many events moved, so its own caller gets this many pauses to do so.
_PATIENT_TRIES = 6


class TooManyMerges(MarsrankError):
    pass


class Merger:
    def __init__(self, backend: Backend, keys: Keys, users: UserRecords, max_events: int) -> None:
        self._backend, self._key_of, self._users, self._max_events = backend, keys.user_of_hash, users, max_events

    async def merge(self, key: bytes, source_key: bytes) -> int:
        """Returns how many events moved."""
        pair, tries = (hash_in(source_key), hash_in(key)), 0
        while merge := await self._start(key, source_key):
            is_own = (merge.source, merge.move.into) == pair
            if is_own or tries >= _PATIENT_TRIES:
                moved = await self._advance(merge, finishes_others=tries >= _PATIENT_TRIES)
                if is_own and moved is not None:
                    return moved
            tries += 1
            await asyncio.sleep(random.random() * _PAUSE_S * min(tries, _PATIENT_TRIES))
        return 0

    async def _start(self, key: bytes, source_key: bytes) -> Merge | None:
        """This merge, or one that must end first. None for a repeat."""
        user_hash, source_hash = hash_in(key), hash_in(source_key)
        target, source = await self._users.load([key, source_key])
        if under_way := source.record.merging or target.record.merging:
            return under_way
        [identity] = await self._users.identities([source_key])
        last = identity.moves[-1] if identity.moves else None
        is_repeat = last and last.into == user_hash and last.number >= source.record.last_merge
        if is_repeat and source.newest_ms() <= target.record.deleted_until_ms:
            await self._users.change(source_key, lambda _: None)  # the first try may not be on the replica yet
            return None
        _check_merges(len(identity.moves) + 1)

        def note_source(_: bytes, identity: Identity) -> None:
            if source_hash not in identity.merged_from:
                identity.merged_from.append(source_hash)
            _check_merges(len(identity.merged_from))

        await edit(self._backend, [identity_key(key)], Identity, note_source)
        return await self._users.change(source_key, lambda one: one.start_merge(source_hash, target.record, user_hash))

    async def _advance(self, merge: Merge, finishes_others: bool) -> int | None:
        """How many events moved, if this call has finished the merge."""
        users, moved, leave = self._users, None, partial(UserState.leave, merge=merge)
        key, source_key = self._key_of(merge.move.into), self._key_of(merge.source)
        [source] = await users.load([source_key])
        if source.record.merging == merge:
            theirs = await users.change(key, lambda target: target.take_over(source, merge, self._max_events))
            if theirs != merge:
                if not theirs:  # a later merge has reached the target first, so this one starts again
                    await users.change(source_key, leave)
                elif finishes_others:  # its number is lower, so merges never wait for each other in a ring
                    await self._advance(theirs, finishes_others)
                return None
            at_ms = now_ms()
            await edit(
                self._backend, [identity_key(source_key)], Identity, lambda _, one: one.note_move(merge.move, at_ms)
            )
            moved = await users.change(source_key, lambda state: state.give_up(source, merge, self._max_events))
            if moved is None:
                return None
        else:
            await users.change(source_key, leave)  # the removal may not be on the replica yet
        await users.change(key, leave)
        return moved


def _check_merges(merges: int) -> None:
    if merges > MOST_MERGES:
        raise TooManyMerges(f"a user takes part in at most {MOST_MERGES:,} merges")
