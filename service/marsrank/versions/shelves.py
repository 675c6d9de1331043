"""`shelves.toml`: each placement's rules, and the arms between which its users are split."""

import re
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from marsrank.deletions import hash_user
from marsrank.errors import MarsrankError
from marsrank.ranker.lists.rules import check_rules
from marsrank.ranker.requests.messages import BadRequestError, ListRequest, RecommendRequest, bad_request
from marsrank.ranker.requests.query import Assignment, PlainList, Query, set_history, to_query

SHELVES = "shelves.toml"
ACTIVE = "active"
MOST_SHELVES, MOST_ARMS, MOST_BYTES = 200, 20, 1 << 20
_NAME = re.compile(r"[^\x00-\x1f\x7f]{1,64}")
_OF_A_REQUEST = ("user_id", "history", "items", "shelf")
_ADDED = ("exclude", "boost")
_PLAIN: dict[str, PlainList] = {name: name for name in get_args(PlainList)}


@dataclass(frozen=True)
class Arm:
    name: str | None  # None on a shelf with no test
    share: float
    ranker: str  # a version, ACTIVE or a PlainList
    fields: Mapping[str, Any]  # the shelf's and its own, but for the filters
    filters: tuple[Mapping[str, Any], ...]

    @property
    def version(self) -> str | None:
        return None if self.ranker == ACTIVE or self.ranker in _PLAIN else self.ranker

    def fill(self, request: ListRequest) -> Any:
        """The request with the fields that it leaves out. Its `exclude` and `boost` are added to ours."""
        own = {name: getattr(request, name) for name in self.fields}
        added = {name: [*self.fields[name], *(own[name] or ())] for name in _ADDED if name in own}
        # These two cannot be left out, so either side may turn them on.
        absent = {name: value for name, value in own.items() if value is None or name in ("explain", "probe")}
        return msgspec.structs.replace(request, **{name: absent[name] or self.fields[name] for name in absent} | added)


class Placed(NamedTuple):
    """A request on its shelf."""

    request: Any
    arm: Arm
    assignments: tuple[Assignment, ...]

    def mark(self, query: Query) -> None:
        """Completes the query that was made of the request."""
        query.shelf, query.arm, query.shelf_filters = self.request.shelf, self.arm.name, self.arm.filters
        query.assignments, query.plain = self.assignments, _PLAIN.get(self.arm.ranker)


@dataclass(frozen=True)
class Shelves:
    arms: Mapping[str, Sequence[Arm]] = field(default_factory=dict)  # by shelf; the first is the control

    @property
    def versions(self) -> set[str]:
        return {arm.version for arms in self.arms.values() for arm in arms if arm.version}

    def arms_of(self, shelf: str) -> Sequence[Arm]:
        if shelf not in self.arms:
            known = f"there are: {', '.join(sorted(self.arms))}" if self.arms else f"the models folder has no {SHELVES}"
            raise BadRequestError("shelf", f"{shelf!r} is no shelf; {known}")
        return self.arms[shelf]

    def place(self, request: ListRequest, asked: Query, query_of: Callable[[Any], Query]) -> tuple[Placed, Query]:
        """`asked` is the request's own query, with its history. A request with no user gets the control."""
        shelf, split_key = request.shelf or "", split_key_of(asked)
        arms, assignments = self.arms_of(shelf), list[Assignment]()
        arm = arms[0]
        if arm.name is not None and split_key is not None:
            assignment = assign(shelf, [arm.name or "" for arm in arms], [arm.share for arm in arms], split_key)
            arm = arms[assignment.arms.index(assignment.arm)]
            # Without the store, the key is a guess.
            assignments = [] if asked.degraded else [assignment]
        placed = Placed(arm.fill(request), arm, tuple(assignments))
        placed.mark(query := query_of(placed.request))
        if request.history is None:
            set_history(query, placed.request, asked.history)
            query.degraded = asked.degraded
        return placed, query


def split_key_of(query: Query) -> bytes | None:
    """A user who has logged in keeps the key of the visitor that they were."""
    return query.history.split_key or (None if query.user_id is None else hash_user(query.user_id))


def assign(shelf: str, arms: Sequence[str], shares: Sequence[float], split_key: bytes) -> Assignment:
    """It depends on the user and the names alone. So it is the same on every replica, tests are independent of each
    other, and a changed share moves as few users as it can."""
    lot = int.from_bytes(blake2b(split_key + "\0".join([shelf, *arms]).encode(), digest_size=6).digest()) / 2**48
    place = next((place for place, bound in enumerate(accumulate(shares)) if lot < bound), shares.index(max(shares)))
    return Assignment(shelf, arms[place], tuple(arms), tuple(shares))


def shelves_text(models: Path) -> bytes:
    try:
        with (models / SHELVES).open("rb") as file:
            return file.read(MOST_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise MarsrankError(f"cannot read {models / SHELVES}: {error.strerror}") from None


def read_shelves(models: Path, versions: Collection[str], content: bytes | None = None) -> Shelves:
    """Raises MarsrankError with the line at fault. `versions` are those that an arm may name."""
    path, content = models / SHELVES, shelves_text(models) if content is None else content
    if len(content) > MOST_BYTES:
        raise MarsrankError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes")
    try:
        text = content.decode("utf-8-sig")
        tables = msgspec.to_builtins(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise MarsrankError(f"{path} is not TOML in UTF-8: {error}") from None
    try:
        if len(tables) > MOST_SHELVES:
            raise _Fault([list(tables)[MOST_SHELVES]], f"is one more than the limit of {MOST_SHELVES} shelves")
        return Shelves({name: _arms(name, table, versions) for name, table in tables.items()})
    except _Fault as fault:
        place = ".".join(fault.keys)
        raise MarsrankError(f"{path}, line {_line_of(text, fault.keys)}: {place!r} {fault.cause}") from None


class _Fault(Exception):
    def __init__(self, keys: list[str], cause: str) -> None:
        self.keys, self.cause = keys, cause


def _arms(name: str, table: object, versions: Collection[str]) -> list[Arm]:
    fields = _named_table([name], table, "a shelf, as in [home]")
    tables = fields.pop("arms", None)
    shelf = _arm([name], None, 1.0, fields, Arm(None, 1.0, ACTIVE, {}, ()), versions)
    if tables is None:
        return [shelf]
    if not isinstance(tables, dict) or not 2 <= len(tables) <= MOST_ARMS:
        raise _Fault([name, "arms"], f"must be a table of 2 to {MOST_ARMS} arms")
    arms = []
    for arm, own in tables.items():
        keys = [name, "arms", arm]
        fields = _named_table(keys, own, "an arm, as in { share = 0.5 }")
        if type(share := fields.pop("share", None)) not in (int, float) or not 0 <= share <= 1:
            raise _Fault(keys, "needs a `share` from 0 to 1")
        arms.append(_arm(keys, arm, float(share), fields, shelf, versions))
    if abs((total := sum(arm.share for arm in arms)) - 1) > 0.011:
        raise _Fault([name, "arms"], f"has shares that add up to {total:g}, and they must make 1")
    return [Arm(arm.name, arm.share / total, arm.ranker, arm.fields, arm.filters) for arm in arms]


def _named_table(keys: list[str], table: object, what: str) -> dict[str, Any]:
    if not _NAME.fullmatch(keys[-1]):
        raise _Fault(keys, "must be a name of 1 to 64 printable characters")
    if not isinstance(table, dict):
        raise _Fault(keys, f"must be {what}")
    return dict(table)


def _arm(
    keys: list[str], name: str | None, share: float, given: dict[str, Any], base: Arm, versions: Collection[str]
) -> Arm:
    rankers = [ACTIVE, *_PLAIN, *versions]
    if (ranker := given.pop("ranker", base.ranker)) not in rankers:
        raise _Fault([*keys, "ranker"], f"is {ranker!r}, and must be one of {', '.join(rankers)}")
    for key in given.keys() & set(_OF_A_REQUEST):
        raise _Fault([*keys, key], "belongs to each request, and not to a shelf")
    try:
        request = msgspec.convert(given | {"history": []}, RecommendRequest)
        check_rules(to_query(request, 0, 1, 1))
    except (msgspec.ValidationError, BadRequestError) as error:
        fault = error if isinstance(error, BadRequestError) else bad_request(error)
        raise _Fault([*keys, *re.findall(r"[^.\[]+", fault.field)[:1]], f"is wrong: {fault}") from None
    fields = dict(base.fields) | {key: getattr(request, key) for key in given if key != "filter"}
    fields |= {key: [*base.fields[key], *fields[key]] for key in _ADDED if key in given and key in base.fields}
    return Arm(name, share, ranker, fields, (*base.filters, *filter(None, [request.filter])))


def _line_of(text: str, keys: list[str]) -> int:
    """The line by which the file has this key, since tomllib keeps no positions."""
    lines = text.split("\n")
    candidates = [number for number, line in enumerate(lines, 1) if keys[-1] in line]
    for number in candidates[:50]:
        for end in range(number, min(number + 30, len(lines)) + 1):  # a value may go on for some lines
            try:
                found: Any = tomllib.loads("\n".join([*lines[:end], ""]))
            except tomllib.TOMLDecodeError:
                continue
            for key in keys:
                found = found.get(key) if isinstance(found, dict) else None
            if found is not None:
                return number
            break
    return _line_of(text, keys[:-1]) if len(keys) > 1 else 1
