"""Reads all users of a namespace. The store has no ids, so they are named by their hashes."""

from collections.abc import AsyncIterator

from marsrank.store.errors import StoreError
from marsrank.store.keys import HASH_CHARACTERS, hash_in, identity_key
from marsrank.store.store import USERS_AT_ONCE, Store
from marsrank.store.users.state import UserState


class Everyone:
    def __init__(self, store: Store, with_records: list[bytes], with_identities: list[bytes]) -> None:
        self._store, self._with_records = store, with_records
        self.with_identities = with_identities  # the keys of the users who were deleted or took part in a merge

    @classmethod
    async def of(cls, store: Store) -> "Everyone":
        """One scan finds both kinds of key, since Redis walks all of its keys whatever the prefix."""
        await store.open()
        keys = store.keys
        some_users = [keys.user_of_hash(bytes([shard]) * 16) for shard in range(len(keys.shards))]
        of_records = {key[:-HASH_CHARACTERS] for key in some_users}
        of_identities = {identity_key(key)[:-HASH_CHARACTERS] for key in some_users}
        records, identities = set[bytes](), set[bytes]()
        async for page in store.backend.scan(keys.namespace + b":{"):
            records.update(key for key in page if key[:-HASH_CHARACTERS] in of_records)
            identities.update(
                keys.user_of_hash(hash_in(key)) for key in page if key[:-HASH_CHARACTERS] in of_identities
            )
        return cls(store, sorted(records), sorted(identities))

    async def states(self) -> AsyncIterator[tuple[bytes, UserState | StoreError]]:
        """Each user's record and archive, or what is damaged in them."""
        for start in range(0, len(self._with_records), USERS_AT_ONCE):
            keys = self._with_records[start : start + USERS_AT_ONCE]
            for key, state in zip(keys, await self._store.users.load_or_damage(keys), strict=True):
                yield hash_in(key), state
