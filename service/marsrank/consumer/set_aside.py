"""The file of bad messages. Consumers may share one, and deleted users are erased from it as from the journal."""

import asyncio
import fcntl
import json
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from confluent_kafka import Message

from marsrank.consumer.formats import unwrapped
from marsrank.deletions import Deletions, hash_user
from marsrank.errors import MarsrankError
from marsrank.events import now_ms, parse_time_ms
from marsrank.journal.erasure import is_deleted, rest_after

FILE_BYTES = 64 << 20
VALUE_BYTES = 10_000

# A bad message need not be JSON, so its fields are found by their looks.
_TEXT, _WORD = r'"(?:[^"\\]++|\\.)*+"', r"[\w@.+-]+"
_USER = re.compile(rf'"user_id"\s*:\s*({_TEXT}|{_WORD})')
_TIME = re.compile(r'"timestamp"\s*:\s*"?([\w:.+ -]+)')

log = logging.getLogger("marsrank")


class SetAside:
    def __init__(self, path: Path) -> None:
        self._path, self._older = path, path.with_name(f"{path.name}.1")
        self._swept: dict[Path, tuple[int, ...]] = {}
        self.add([])

    def add(self, bad: list[tuple[Message, str]]) -> None:
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.writelines(_line(message, cause) for message, cause in bad)
            file.flush()
            status = os.fstat(file.fileno())
            if status.st_size > FILE_BYTES and os.path.samestat(status, self._path.stat()):
                self._path.replace(self._older)
                self._path.touch(mode=0o600)

    async def follow(self, deletions: Callable[[], Awaitable[Deletions]], on_failure: Callable[[], None]) -> None:
        """Runs until it is cancelled."""
        while True:
            started = time.monotonic()
            try:
                with suppress(MarsrankError):  # the store's outage is reported elsewhere
                    await asyncio.to_thread(self.sweep, dict(await deletions()))
            except OSError as error:
                log.error("deleted users may still be in %s: %s", self._path, error)
                on_failure()
            await rest_after(started)

    def sweep(self, deletions: Deletions) -> None:
        for path in self._path, self._older:
            if not (deletions and path.is_file()):
                continue
            # In place, since the file may be a mount of its own, and other consumers wait for its lock.
            with path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                status = os.fstat(file.fileno())
                state = status.st_size, status.st_mtime_ns, sum(deletions.values())
                if state != self._swept.get(path):
                    kept = b"".join(line for line in file if not _is_of_deleted(line, deletions))
                    if len(kept) < status.st_size:
                        file.seek(0)
                        file.write(kept)
                        file.truncate()
                    self._swept[path] = state


def _line(message: Message, cause: str) -> bytes:
    value, sent_ms = message.value() or b"", message.timestamp()[1]
    line = {
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "sent_ms": sent_ms if sent_ms > 0 else now_ms(),
        "key": _text((message.key() or b"")[:VALUE_BYTES]),
        "user_ids": _named_users(_text(unwrapped(value))),
        "cause": cause,
        "value": _text(value[:VALUE_BYTES]),
    }
    return f"{json.dumps(line)}\n".encode()


def _is_of_deleted(line: bytes, deletions: Deletions) -> bool:
    try:
        fields = json.loads(line)
        value = fields["value"]
    except (ValueError, LookupError, TypeError):  # cut short by a full disk
        fields, value = {}, _text(line).replace('\\"', '"')
    users = fields.get("user_ids") or _named_users(value)
    if not users:  # any word of it may then be a user's id
        users = [fields.get("key", ""), *re.findall(_WORD, value), *map(_unquoted, re.findall(_TEXT, value))]
    if not (until_ms := max(deletions.get(hash_user(user_id), 0) for user_id in users)):
        return False
    times_ms = []
    for given in _TIME.findall(value):
        with suppress(ValueError):
            times_ms.append(parse_time_ms(given))
    return is_deleted(until_ms, fields.get("sent_ms", 0), *times_ms)


def _named_users(text: str) -> list[str]:
    return list(map(_unquoted, _USER.findall(text)))


def _unquoted(token: str) -> str:
    try:
        return str(json.loads(token, strict=False)) if token.startswith('"') else token
    except ValueError:
        return token.strip('"')


def _text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")
