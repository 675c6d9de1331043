"""Opens the SQLite file, and follows its path when another file is moved there."""

import fcntl
import logging
import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from marsrank.store.errors import Busy, StoreError

_SCHEMA_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (key BLOB NOT NULL UNIQUE, expires_ms INTEGER NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires_ms);
CREATE TABLE IF NOT EXISTS entries (log BLOB, position INTEGER, token BLOB, body BLOB, UNIQUE (log, position));
PRAGMA user_version = {_SCHEMA_VERSION};
COMMIT;
"""
_LOCK_WAIT_S = 2.0

logger = logging.getLogger(__name__)


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.openings = 0
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._inodes: dict[Path, int | None] = {}  # of the file, its -wal and its -shm, as we opened them

    def is_in_place(self) -> bool:
        return self._db is not None and all(_inode(path) == inode for path, inode in self._inodes.items())

    def writer(self) -> sqlite3.Connection:
        """The connection to the file that is at the path now."""
        if self._db and not self.is_in_place():
            if _inode(self._path) == self._inodes[self._path]:
                # Other processes would start a second write-ahead log, and whose is right cannot be known.
                raise Busy(f"the -wal or -shm file beside the store {self._path} was removed; restart the service")
            logger.warning("the store %s was replaced or removed; using whichever file is there next", self._path)
            self.close()
        self._db = self._db or self._open()
        return self._db

    def connect(self, lock_wait_s: float, mode: str) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={mode}"
        return sqlite3.connect(uri, timeout=lock_wait_s, isolation_level=None, check_same_thread=False, uri=True)

    def close(self) -> None:
        if db := self._db:
            if _inode(self._path) != self._inodes[self._path]:
                self._remove_own_log(db)
            self._db = None
            db.close()

    def _open(self) -> sqlite3.Connection:
        if not self.openings:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        elif not (self._path.exists() and self._path.stat().st_size):
            # An empty store made here would be in the way of a file that is about to be copied in.
            raise Busy(f"the store {self._path} was removed; put a file there, or restart for an empty store")
        db = self.connect(_LOCK_WAIT_S, "rwc")
        try:
            _prepare(db)
        except BaseException:
            db.close()
            raise
        beside = [Path(f"{self._path.resolve()}{ending}") for ending in ("-wal", "-shm")]
        self._inodes = {path: _inode(path) for path in (self._path, *beside)}
        self.openings += 1
        return db

    def _remove_own_log(self, db: sqlite3.Connection) -> None:
        """SQLite would apply the old file's write-ahead log to the new file, and so corrupt it."""
        with suppress(sqlite3.Error):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # completes the old file, if it was only renamed
        with suppress(FileNotFoundError):
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # another worker may be starting the new file's log
                for path, inode in self._inodes.items():
                    if path != self._path and _inode(path) == inode:
                        path.unlink()
            finally:
                os.close(folder)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _prepare(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA secure_delete = ON")  # a deleted user's events must not stay in free pages
    db.execute("PRAGMA cache_size = -32000")
    db.execute("PRAGMA journal_size_limit = 64000000")
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > _SCHEMA_VERSION:
        raise StoreError(
            f"the store's file has tables of format {found}, and this release reads format {_SCHEMA_VERSION}; "
            "upgrade marsrank"
        )
    give_up_at = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # workers start together, and this statement waits for no lock
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
    if not found:
        db.executescript(_SCHEMA)
    db.execute("SELECT 1 FROM records LIMIT 1").fetchall()  # the first read creates the -wal and -shm files
