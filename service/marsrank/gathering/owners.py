"""Whose each row is. The store knows users by their hashes alone, so those are the ids of the joined log."""

from pathlib import Path

import numpy as np

from marsrank.deletions import Deletions, hash_user
from marsrank.journal.deletions import Departures, Owners
from marsrank.journal.format import DeletedRecord, read_journal
from marsrank.logs.sql import Database
from marsrank.store.everyone import Everyone
from marsrank.store.store import Store


class HashedOwners(Owners[str]):
    """It is asked with an id, and keeps and gives hashes in hexadecimal."""

    def owner(self, user_id: str, time_ms: int) -> str | None:
        return super().owner(hash_user(user_id).hex(), time_ms)


async def read_hashed_owners(store: Store, everyone: Everyone, journal: Path | None, saved: Deletions) -> HashedOwners:
    """A merge that only the journal knows does not count, since the store's rows are still the visitor's."""
    departures = Departures(saved)
    await departures.ask(store, everyone.with_identities)
    for record in read_journal(journal) if journal else ():
        if isinstance(record, DeletedRecord):
            departures.note(record)
    owners = departures.owners(bytes.hex)
    return HashedOwners(owners.deleted_until, owners.merges)


def give_to_owners(db: Database, table: str, owners: HashedOwners) -> int:
    """Replaces a table's user ids with their owners' hashes. Removes the rows of deleted users, and counts them."""
    ids = db.sql(f"SELECT DISTINCT user_id FROM {table}").fetchnumpy()["user_id"].tolist()
    hashes = [hash_user(user_id).hex() for user_id in ids]
    is_plain = [one not in owners.deleted_until and one not in owners.merges for one in hashes]
    _create(db, "hashes", user_id=ids, owner=hashes, is_plain=is_plain)
    moments = db.sql(
        f"SELECT DISTINCT user_id, timestamp_ms FROM {table} JOIN hashes USING (user_id) WHERE NOT is_plain"
    ).fetchall()
    owner = "hashes.owner"
    if moments:
        users, times_ms = map(list, zip(*moments, strict=True))
        found = [owners.owner(*moment) or "" for moment in moments]
        _create(db, "moments", user_id=users, timestamp_ms=times_ms, owner=found)
        owner = "coalesce(moments.owner, hashes.owner)"
    db.execute(f"""CREATE OR REPLACE TABLE {table} AS
        SELECT own.* REPLACE ({owner} AS user_id) FROM {table} own JOIN hashes USING (user_id)
        {"LEFT JOIN moments USING (user_id, timestamp_ms)" * bool(moments)};
        DROP TABLE hashes; DROP TABLE IF EXISTS moments""")
    [(deleted,)] = db.execute(f"DELETE FROM {table} WHERE user_id = ''").fetchall()
    return int(deleted)


def _create(db: Database, table: str, **columns: list[str] | list[int] | list[bool]) -> None:
    arrays = {name: np.array(one, object if isinstance(one[0], str) else None) for name, one in columns.items()}
    db.register("arrays", arrays)
    typed = (f"{name}::VARCHAR AS {name}" if array.dtype == object else name for name, array in arrays.items())
    db.execute(f"CREATE TABLE {table} AS SELECT {', '.join(typed)} FROM arrays")
    db.unregister("arrays")
