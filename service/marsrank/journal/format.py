"""A journal file: a line that names the format, then MessagePack records, each behind its length in four bytes.

A record is an array. Each format adds fields at the end, with defaults, so the same classes read all of them.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from marsrank.errors import MarsrankError
from marsrank.events import Event
from marsrank.ranker.requests.query import Assignment, PlainList
from marsrank.ranker.routes import Route

HEADER = b"marsrank journal 3\n"
READABLE_HEADERS = (b"marsrank journal 1\n", b"marsrank journal 2\n", HEADER)
SUFFIX = ".journal"
LENGTH_BYTES = 4

PackedArray = tuple[str, tuple[int, ...], bytes]  # dtype, shape, data
Decoded = TypeVar("Decoded")


class ScoredHead(Struct, tag="scored", array_like=True):
    """The start of a ScoredRecord, which is much quicker to read than all of it."""

    request_id: str
    version: str
    is_shadow: bool
    route: Route
    user_id: str | None


class ScoredRecord(ScoredHead):
    t_now_ms: int
    history: list[Event]  # what the model read, oldest first
    items: list[str]
    item_features: list[dict[str, str]]
    user_features: dict[str, str]
    context: dict[str, str]
    inputs: dict[str, PackedArray]  # the graph's, as served
    scores: PackedArray
    kind: str = "score"  # or rank, recommend or similar
    trace_id: str | None = None  # the caller's X-Request-ID and traceparent, with a space between them
    arrived_ms: int = 0  # by the clock, whereas `at` can set t_now_ms to anything
    anchors: list[str] = []  # the items that `similar` was asked about
    skipped: list[Event] = []  # the user's rows with label 0 that the model read: time, item, and position or ""
    replayed: list[int] = []  # the places of the items whose inputs are kept; none means all
    explored: list[int] = []  # the places in `items` of those that exploration placed
    shelf: str | None = None
    arm: str | None = None
    plain: PlainList | None = None  # the list that stood in for the model's
    assignments: tuple[Assignment, ...] = ()  # the tests that this answer put its user in
    is_degraded: bool = False


class ScoredOutline(ScoredHead, gc=False):
    """A ScoredRecord whose large fields are passed over. It has the same fields in the same order."""

    t_now_ms: int
    history: Raw
    items: Raw
    item_features: Raw
    user_features: Raw
    context: Raw
    inputs: Raw
    scores: Raw
    kind: str = "score"
    trace_id: Raw = Raw()
    arrived_ms: int = 0
    anchors: Raw = Raw()
    skipped: Raw = Raw()
    replayed: Raw = Raw()
    explored: Raw = Raw()
    shelf: str | None = None
    arm: str | None = None
    plain: Raw = Raw()
    assignments: tuple[Assignment, ...] = ()
    is_degraded: bool = False


class PostedEvent(NamedTuple):
    user_id: str
    time_ms: int
    item_id: str
    action: str
    label: int | None  # before format 3, a rejection has only its negative action
    request_id: str | None
    position: int | None = None
    value: float | None = None


class EventsRecord(Struct, tag="events", array_like=True):
    events: list[PostedEvent]
    trace_id: str | None = None
    arrived_ms: int = 0


class MergedRecord(Struct, tag="merged", array_like=True):
    user_id: str
    from_id: str
    arrived_ms: int
    trace_id: str | None = None


class DeletedRecord(Struct, tag="deleted", array_like=True):
    user_hash: bytes
    at_ms: int


class GapRecord(Struct, tag="gap", array_like=True):
    """Records of this time are missing."""

    since_ms: int
    until_ms: int
    dropped: int = 0  # how many the writer dropped; 0 if whole files were removed


Record = ScoredRecord | EventsRecord | MergedRecord | DeletedRecord


def pack_array(array: NDArray[Any]) -> PackedArray:
    return array.dtype.str, array.shape, array.tobytes()


def unpack_array(packed: PackedArray) -> NDArray[Any]:
    return np.frombuffer(packed[2], packed[0]).reshape(packed[1])


def frame(record: Record | GapRecord) -> bytes:
    body = msgspec.msgpack.encode(record)
    return len(body).to_bytes(LENGTH_BYTES) + body


def journal_files(folder: Path) -> list[Path]:
    """Oldest first. Subfolders count too, so that the journals of several replicas can be gathered in one."""
    return sorted(folder.rglob(f"[!.]*{SUFFIX}"), key=lambda path: path.name)


def read_header(file: BinaryIO, path: Path) -> bytes:
    header = file.readline(64)
    # A writer that was killed, or a full disk, can leave part of a header.
    if not any(known.startswith(header) for known in READABLE_HEADERS):
        raise MarsrankError(f"{path} starts with {header!r}, and this marsrank reads {HEADER!r}: upgrade it")
    return header


def read_bodies(file: BinaryIO) -> Iterator[bytes]:
    """Ends before a record that is cut short: it is still being written, or its writer was killed."""
    while (size := int.from_bytes(file.read(LENGTH_BYTES))) and len(body := file.read(size)) == size:
        yield body


def read_journal(folder: Path) -> Iterator[Record]:
    records = read_records(folder, msgspec.msgpack.Decoder(Record | GapRecord).decode)
    return (record for record in records if not isinstance(record, GapRecord))


def read_records(folder: Path, decode: Callable[[bytes], Decoded]) -> Iterator[Decoded]:
    if not (paths := journal_files(folder)):
        raise MarsrankError(f"{folder} holds no journal; `marsrank serve --journal {folder}` writes one")
    for path in paths:
        try:
            file = path.open("rb", buffering=2**20)
        except FileNotFoundError:
            continue  # the service has just rotated it away
        with file:
            read_header(file, path)
            try:
                yield from map(decode, read_bodies(file))
            except msgspec.DecodeError as error:
                raise MarsrankError(f"{path} is damaged before byte {file.tell():,}: {error}") from None
