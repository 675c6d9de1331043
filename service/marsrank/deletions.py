"""Deletions outside the store: the hash that stands for a user, and the file of `marsrank save-deletions`."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marsrank.errors import MarsrankError
from marsrank.files import replacing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# A user's hash -> the time up to which their events are deleted.
Deletions = dict[bytes, int]

HEADER = "user_hash,deleted_until_ms"
_LINE = re.compile(r"([0-9a-f]{32}),([0-9]{1,15})")


def hash_user(user_id: str) -> bytes:
    return blake2b(user_id.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def note_deletion(deletions: Deletions, user_hash: bytes, until_ms: int) -> None:
    deletions[user_hash] = max(until_ms, deletions.get(user_hash, 0))


def read_deletions(path: Path) -> Deletions:
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise MarsrankError(f"cannot read the deletions in {path}: {error.strerror}") from None
    if lines[:1] != [HEADER]:
        raise MarsrankError(f"{path} is not a file of `marsrank save-deletions`: its first line must be {HEADER}")
    deletions: Deletions = {}
    for number, line in enumerate(lines[1:], 2):
        if found := _LINE.fullmatch(line):
            note_deletion(deletions, bytes.fromhex(found[1]), int(found[2]))
        elif line and line != HEADER:  # several files may have been joined
            raise MarsrankError(f"{path}, line {number}: expected 32 hexadecimal digits, a comma and a time")
    return deletions


def write_deletions(path: Path, deletions: Mapping[bytes, int]) -> None:
    with replacing(path) as partial, partial.open("w") as file:
        file.write(f"{HEADER}\n")
        file.writelines(f"{user_hash.hex()},{until_ms}\n" for user_hash, until_ms in sorted(deletions.items()))


def drop_deleted(db: "DuckDBPyConnection", path: Path) -> int:
    """Removes deleted users' rows from a log's table `events`, and returns how many there were."""
    deletions, until_ms = read_deletions(path), dict[str, int]()
    db.execute("SELECT DISTINCT user_id FROM events")
    while rows := db.fetchmany(100_000):
        until_ms |= {user_id: ms for (user_id,) in rows if (ms := deletions.get(hash_user(user_id)))}
    if not until_ms:
        return 0
    db.register("deleted", {"user_id": np.array(list(until_ms), object), "until_ms": np.array(list(until_ms.values()))})
    query = "DELETE FROM events e USING deleted d WHERE e.user_id = d.user_id::VARCHAR AND timestamp_ms <= until_ms"
    [(dropped,)] = db.execute(query).fetchall()
    db.unregister("deleted")
    return int(dropped)
