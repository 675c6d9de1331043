"""Copies deletions between a store and a file, so that they outlast a restore or a flush."""

from itertools import islice
from pathlib import Path

from marsrank.deletions import note_deletion, read_deletions, write_deletions
from marsrank.store.store import USERS_AT_ONCE, Store


async def save_deletions(store: Store, path: Path) -> tuple[int, int]:
    """Adds the store's deletions to the file, which never loses one. Returns how many it has, and how many are new."""
    saved = read_deletions(path) if path.exists() else {}
    known = len(saved)
    for user_hash, until_ms in (await store.deletions()).items():
        note_deletion(saved, user_hash, until_ms)
    write_deletions(path, saved)
    return len(saved), len(saved) - known


async def apply_deletions(store: Store, path: Path) -> tuple[int, int]:
    """Deletes each user's events up to their deletion. Returns how many the file has, and how many the store lacked."""
    saved, known = read_deletions(path), await store.deletions()
    lacking = sum(until_ms > known.get(user_hash, 0) for user_hash, until_ms in saved.items())
    # All are applied: the nodes of a cluster may have been restored to different moments.
    remaining = iter(saved.items())
    while batch := list(islice(remaining, USERS_AT_ONCE)):
        await store.users.erase({store.keys.user_of_hash(user_hash): until_ms for user_hash, until_ms in batch})
    if saved:  # no worker may be running to take their events out of the logs
        await store.replica.compactor.fold(store.replica.follower, lambda *_: None, always=True)
    return len(saved), lacking
