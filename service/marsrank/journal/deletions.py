"""Whose the journal's records are, now that users have been deleted and merged."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from marsrank.deletions import Deletions, hash_user, note_deletion
from marsrank.journal.format import DeletedRecord, EventsRecord, MergedRecord, read_journal
from marsrank.store.settings import StoreSettings

USERS_A_READ = 2000
SLACK_MS = 1000  # the store's time of a deletion is up to a second before the deletion
User = TypeVar("User", str, int)  # an id, or a number that stands for it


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


def read_owners(journal: Path, settings: StoreSettings) -> Owners[str]:
    """The store knows what happened on other replicas. The journal knows its own, even if the wrong store is named."""
    users: set[str] = set()
    deletions: Deletions = {}
    merges: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for record in read_journal(journal):
        if isinstance(record, DeletedRecord):
            note_deletion(deletions, record.user_hash, record.at_ms)
        elif isinstance(record, EventsRecord):
            users.update(event.user_id for event in record.events)
        elif record.user_id is not None:
            users.add(record.user_id)
            if isinstance(record, MergedRecord):
                merges[record.from_id].append((record.arrived_ms, record.user_id))

    listed, ids = list(users), {hash_user(user_id): user_id for user_id in users}

    async def ask_store() -> None:
        async with settings.open_store() as store:
            for start in range(0, len(listed), USERS_A_READ):
                part = listed[start : start + USERS_A_READ]
                stored = zip(part, await store.deleted_until(part), await store.merges(part), strict=True)
                for user_id, until_ms, merged_into in stored:
                    if until_ms:
                        note_deletion(deletions, hash_user(user_id), until_ms + SLACK_MS)
                    if known := [(ms, ids[user_hash]) for ms, user_hash in merged_into if user_hash in ids]:
                        merges[user_id] = known

    asyncio.run(ask_store())
    deleted_until = {ids[user_hash]: until_ms for user_hash, until_ms in deletions.items() if user_hash in ids}
    return Owners(deleted_until, {user_id: sorted(found) for user_id, found in merges.items()})
