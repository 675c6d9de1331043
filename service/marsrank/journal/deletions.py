"""Which of the journal's records belong to deleted users."""

import asyncio
from pathlib import Path

from marsrank.journal.format import DeletedRecord, EventsRecord, hash_user, read_journal
from marsrank.store.settings import StoreSettings

USERS_A_READ = 2000


def deleted_until(journal: Path, settings: StoreSettings) -> dict[str, int]:
    """For each deleted user, the time up to which nothing may be used.

    The store knows of deletions on other replicas. The journal knows of its own, even if the wrong store is named.
    """
    users: set[str] = set()
    journalled: dict[bytes, int] = {}
    for record in read_journal(journal):
        if isinstance(record, DeletedRecord):
            journalled[record.user_hash] = max(record.at_ms, journalled.get(record.user_hash, 0))
        elif isinstance(record, EventsRecord):
            users.update(event[0] for event in record.events)
        elif record.user_id is not None:
            users.add(record.user_id)
    listed = list(users)
    stored = asyncio.run(_tombstones(listed, settings))
    # A tombstone is up to a second older than the deletion.
    until = (
        max(ms + 1000 if ms else 0, journalled.get(hash_user(user), 0)) for user, ms in zip(listed, stored, strict=True)
    )
    return {user: ms for user, ms in zip(listed, until, strict=True) if ms}


async def _tombstones(users: list[str], settings: StoreSettings) -> list[int]:
    store = settings.open_store()
    try:
        parts = [await store.deleted_until(users[at : at + USERS_A_READ]) for at in range(0, len(users), USERS_A_READ)]
    finally:
        await store.close()
    return [ms for part in parts for ms in part]
