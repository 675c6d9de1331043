"""What is kept for ever of a user who was deleted or merged, and where a chain of merges has taken their rows."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from marsrank.events import Event
from marsrank.store.stamps import decode


class Move(Struct, array_like=True, frozen=True):
    """One merge, as its source knows it. It took the rows after `after_ms`, up to `until_ms`."""

    number: int  # higher than that of every earlier merge of either user
    into: bytes
    after_ms: int
    until_ms: int

    def takes(self, row: Event) -> bool:
        return self.after_ms < row[0] <= self.until_ms


class Merge(Struct, array_like=True, frozen=True):
    """One that is under way. It stands in the source's record from its start, and in the target's from the copy."""

    source: bytes
    move: Move


class Identity(Struct):
    """It outlives the user's record, which can expire. Users are named by their hashes."""

    deleted_until_ms: int = 0
    moved_until_ms: int = 0
    merged_from: list[bytes] = []
    merged_into: list[tuple[int, bytes]] = []  # whose the journal's rows are, up to each of these times
    moves: list[Move] = []  # by number

    @classmethod
    def unpack(cls, stored: bytes | None) -> "Identity":
        return decode(stored, cls, "a user's deletions and merges") if stored else cls()

    def __post_init__(self) -> None:
        if not self.moves:  # format 2 kept none
            self.moves = [Move(ms, into, 0, min(ms, self.moved_until_ms)) for ms, into in self.merged_into]

    def note_move(self, move: Move, at_ms: int) -> None:
        if move in self.moves:
            return
        self.moves = sorted([*self.moves, move], key=attrgetter("number"))
        self.merged_into.append((max(at_ms, move.until_ms), move.into))
        self.moved_until_ms = max(self.moved_until_ms, move.until_ms)

    def next_move(self, number: int, time_ms: int | None) -> Move | None:
        """The first after this number that took the rows of this time, or with None any."""
        later = islice(self.moves, bisect_right(self.moves, number, key=attrgetter("number")), None)
        return next((one for one in later if time_ms is None or one.after_ms < time_ms <= one.until_ms), None)


def holder(known: Mapping[bytes, Identity], user: bytes, time_ms: int | None, number: int = 0) -> bytes:
    """Who now has what this user had after the merge of this number. The walk ends at a user who is not known."""
    while user in known and (move := known[user].next_move(number, time_ms)):
        user, number = move.into, move.number
    return user


def is_part_of(known: Mapping[bytes, Identity], source: bytes, user: bytes) -> bool:
    """Whether a user still has what was merged from this source. A merge that stopped half-way has left no move."""
    moves = known[source].moves
    return not moves or any(holder(known, move.into, None, move.number) == user for move in moves)
