"""Whose the journal's records are, now that users have been deleted and merged."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from marsrank.deletions import Deletions, hash_user, note_deletion
from marsrank.journal.format import DeletedRecord, EventsRecord, MergedRecord, read_journal
from marsrank.store.keys import hash_in
from marsrank.store.settings import StoreSettings

if TYPE_CHECKING:  # `marsrank results` needs no store, and would wait for numba
    from marsrank.store.store import Store

USERS_A_READ = 2000
SLACK_MS = 1000  # the store's time of a deletion is up to a second before the deletion
User = TypeVar("User", str, int)  # an id, or a number that stands for it
_Merges = dict[bytes, list[tuple[int, bytes]]]


@dataclass(frozen=True)
class Owners(Generic[User]):
    deleted_until: dict[User, int]  # the time up to which nothing of a user may be used
    merges: dict[User, list[tuple[int, User]]]  # in order: the time up to which a user's events went to another

    def owner(self, user_id: User, time_ms: int) -> User | None:
        """Who has what this user did at this time. None if either is deleted; those in between do not count."""
        holder, merged_ms, followed = user_id, time_ms, set[tuple[int, User]]()
        while merge := next(
            (one for one in self.merges.get(holder, ()) if one[0] >= merged_ms and one not in followed), None
        ):
            followed.add(merge)
            merged_ms, holder = merge
        return holder if time_ms > max(self.deleted_until.get(one, 0) for one in (user_id, holder)) else None


class Departures:
    """Collects deletions and merges, by users' hashes. The store knows what happened on other replicas. A journal knows
    its own, even if the wrong store is named or it was restored from before them."""

    def __init__(self, saved: Deletions | None = None) -> None:
        self._deletions = dict(saved or {})
        self._journals_merges: _Merges = defaultdict(list)
        self._stores_merges: _Merges = {}

    def note(self, record: DeletedRecord | MergedRecord) -> None:
        if isinstance(record, DeletedRecord):
            note_deletion(self._deletions, record.user_hash, record.at_ms)
        else:
            self._journals_merges[hash_user(record.from_id)].append((record.arrived_ms, hash_user(record.user_id)))

    async def ask(self, store: "Store", user_keys: Sequence[bytes]) -> None:
        """For every deletion, and for the merges of these users."""
        for user_hash, until_ms in (await store.deletions()).items():
            note_deletion(self._deletions, user_hash, until_ms + SLACK_MS)
        for start in range(0, len(user_keys), USERS_A_READ):
            keys = user_keys[start : start + USERS_A_READ]
            for user_hash, identity in zip(map(hash_in, keys), await store.users.identities(keys), strict=True):
                if identity.deleted_until_ms:
                    note_deletion(self._deletions, user_hash, identity.deleted_until_ms + SLACK_MS)
                if identity.merged_into:
                    self._stores_merges[user_hash] = identity.merged_into

    def owners(self, name_of: Callable[[bytes], User | None]) -> Owners[User]:
        """It leaves out the users who have no name."""
        owners = Owners[User]({}, {})
        for user_hash, until_ms in self._deletions.items():
            if (user := name_of(user_hash)) is not None:
                owners.deleted_until[user] = until_ms
        for user_hash, merges in chain(self._journals_merges.items(), self._stores_merges.items()):
            named = [(until_ms, target) for until_ms, into in merges if (target := name_of(into)) is not None]
            if named and (user := name_of(user_hash)) is not None:
                owners.merges[user] = sorted(named, key=itemgetter(0))
        return owners


def read_owners(journal: Path, settings: StoreSettings) -> Owners[str]:
    users, departures = set[str](), Departures()
    for record in read_journal(journal):
        if isinstance(record, DeletedRecord | MergedRecord):
            departures.note(record)
        if isinstance(record, EventsRecord):
            users.update(event.user_id for event in record.events)
        elif not isinstance(record, DeletedRecord) and record.user_id is not None:
            users.add(record.user_id)
    ids = {hash_user(user_id): user_id for user_id in users}

    async def ask_store() -> None:
        async with settings.open_store() as store:
            await departures.ask(store, list(map(store.keys.user_of_hash, ids)))

    asyncio.run(ask_store())
    return departures.owners(ids.get)
