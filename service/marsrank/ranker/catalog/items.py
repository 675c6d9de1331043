"""The items that a worker knows, and their attributes in columns. Independent of any model."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import chain, count, repeat
from typing import Any

import numpy as np
import orjson
from msgspec import Struct
from numpy.typing import NDArray

from marsrank.arrays import Flags, Floats, Ints
from marsrank.availability import is_off_sale
from marsrank.events import MILLISECONDS_FROM
from marsrank.ranker.ids import IdIndex
from marsrank.ranker.spelling import CATEGORY, date_ms_or_none, feature_name, number_or_none, value_parts, value_text
from marsrank.ranker.vectors import unpacked

AVAILABLE = "available"
# A column's code 0 is "never given". Code 1 is "removed", which is no gap for a log's column to fill.
NOT_GIVEN, REMOVED = 0, 1
_ONLY_SHOWN, _VOUCHED_FOR = 1, 2
# Rows share the codes of a column's first values. A column with more, such as titles, would gain nothing by it.
SHARED_VALUES = 1 << 16
LONGEST_SHARED = 512  # in characters; a longer value, such as a vector, is not worth a second copy
# What stands for a value's spelling in comparisons. It holds within one process only.
key_of: Callable[[str], int] = hash


def with_room(table: NDArray[Any], rows: int) -> NDArray[Any]:
    """The table itself, or a longer copy that is padded with zeros. Spare rows take no memory until written."""
    if rows <= len(table):
        return table
    longer = np.zeros((max(rows * 5 // 4, len(table) * 3 // 2), *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer


class Column:
    """One attribute. Each row has a code, and each code a value in four forms: JSON, a number, a date and keys."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.codes: Ints = np.zeros(1, np.int32)  # by row; the last is always NOT_GIVEN, for rows beyond it
        self.present = 0  # rows that have a value
        self.json: NDArray[Any] = np.array(["null", "null"], np.dtypes.StringDType())
        self.numbers: Floats = np.full(2, np.nan)  # NaN for a value that is no number
        self.dates_ms: Floats = np.full(2, np.nan)  # NaN for a value that is no date
        self.had_numbers = self.had_dates = self.had_vectors = False
        # The keys of code c are keys[key_starts[c] : key_starts[c + 1]]. A list has one for each of its values.
        self.key_starts: Ints = np.zeros(3, np.int32)
        self.keys: Ints = np.zeros(0, np.int64)
        self.size = self._size_in_use = 2
        self._shared = {"null": REMOVED}
        self._median, self._written_since_median = math.nan, 0
        # The moment that `steady_moment` gives, and the nearest times before and after it among the first codes.
        self._steady_ms, self._before_ms, self._after_ms, self._steady_codes = 0, math.inf, -math.inf, 0

    def codes_of(self, rows: Ints) -> Ints:
        return self.codes.take(rows, mode="clip")

    def values(self, codes: Ints) -> list[Any]:
        return _from_json(self.json[codes].tolist())

    def median(self) -> float:
        """Of the rows' numbers, or NaN. It reads every row, so it waits until a thousandth of them have changed."""
        if self._written_since_median > self.present // 1000:
            numbers = self.numbers[self.codes]
            numbers = numbers[~np.isnan(numbers)]
            self._median = float(np.median(numbers / 2)) * 2 if len(numbers) else math.nan  # halves cannot overflow
            self._written_since_median = 0
        return self._median

    def steady_moment(self, now_ms: int) -> int:
        """A moment that compares with each of the column's times as this one does.

        It stays the same until the clock passes one of them, so what a filter on "now" selects can be cached.
        """
        if self._steady_codes < self.size:
            self._narrow()
        if not self._before_ms < now_ms < self._after_ms:
            self._steady_ms, self._before_ms, self._after_ms, self._steady_codes = now_ms, -math.inf, math.inf, 0
            self._narrow()
        return self._steady_ms

    def encode(self, texts: list[str], measures: Floats | None = None) -> Ints:
        """The codes of some JSON texts. They hold until the next `write`. `measures` spare it reading the texts."""
        codes = np.fromiter(map(self._shared.get, texts, repeat(NOT_GIVEN)), np.int32, len(texts))
        places = np.flatnonzero(codes == NOT_GIVEN)
        if len(places):
            absent = [texts[place] for place in places.tolist()]
            new = {text: code for code, text in enumerate(dict.fromkeys(absent), self.size)}
            codes[places] = np.fromiter(map(new.__getitem__, absent), np.int32, len(absent))
            first = places[np.unique(codes[places], return_index=True)[1]]
            self._append(list(new), None if measures is None else measures[:, first])
            if len(self._shared) < SHARED_VALUES:
                self._share(new.items())
        return codes

    def write(self, rows: Ints, codes: Ints) -> Ints:
        """Sets some distinct rows, and returns those whose value changed."""
        old = self.codes_of(rows)
        differ = np.flatnonzero(old != codes)
        was_given = (old[differ] != NOT_GIVEN) & (codes[differ] != NOT_GIVEN)
        same = np.zeros(len(differ), bool)
        same[was_given] = self.json[old[differ[was_given]]] == self.json[codes[differ[was_given]]]
        differ = differ[~same]
        if len(differ):
            self.codes = with_room(self.codes, int(rows[differ].max()) + 2)
            self.codes[rows[differ]] = codes[differ]
            self._written_since_median += len(differ)
            gained = int(np.count_nonzero(codes[differ] > REMOVED) - np.count_nonzero(old[differ] > REMOVED))
            self.present += gained
            self._size_in_use = min(self._size_in_use + max(gained, 0), self.size)  # mere growth leaves nothing to drop
        # Compacting reads every row, so it waits until enough values have gathered to pay for that.
        if self.size > self._size_in_use * 3 // 2 + len(self.codes) // 8 + 1024:
            self._compact()
        return rows[differ]

    def _narrow(self) -> None:
        new = np.s_[self._steady_codes : self.size]
        numbers = self.numbers[new].clip(-1e18, 1e18)
        times_ms = np.fmax(self.dates_ms[new], np.where(numbers < MILLISECONDS_FROM, numbers * 1000, numbers))
        self._before_ms = max(self._before_ms, times_ms.max(initial=-math.inf, where=times_ms <= self._steady_ms))
        self._after_ms = min(self._after_ms, times_ms.min(initial=math.inf, where=times_ms >= self._steady_ms))
        self._steady_codes = self.size

    def _append(self, texts: list[str], measures: Floats | None) -> None:
        values = _from_json(texts)
        if measures is None:
            measures = np.array([list(map(number_or_none, values)), list(map(date_ms_or_none, values))], np.float64)
        types = set(map(type, values))
        self.had_vectors |= dict in types
        if self.name == CATEGORY or list in types:
            parts = [value_parts(self.name, value) for value in values]
            spelled, key_counts = list(chain.from_iterable(parts)), list(map(len, parts))
        else:
            spelled, key_counts = list(map(value_text, values)), [1] * len(values)
        keys = np.fromiter(map(key_of, spelled), np.int64, len(spelled))
        start, stop, first_key = self.size, self.size + len(texts), int(self.key_starts[self.size])
        self.json, self.numbers = with_room(self.json, stop), with_room(self.numbers, stop)
        self.key_starts, self.keys = with_room(self.key_starts, stop + 1), with_room(self.keys, first_key + len(keys))
        self.json[start:stop] = texts
        self.dates_ms = with_room(self.dates_ms, stop)
        self.numbers[start:stop], self.dates_ms[start:stop] = measures
        self.had_numbers = self.had_numbers or not np.isnan(self.numbers[start:stop]).all()
        self.had_dates = self.had_dates or not np.isnan(self.dates_ms[start:stop]).all()
        self.key_starts[start + 1 : stop + 1] = first_key + np.cumsum(key_counts)
        self.keys[first_key : first_key + len(keys)] = keys
        self.size = stop

    def _compact(self) -> None:
        """Drops the values that no row has any more."""
        in_use = np.zeros(self.size, bool)
        in_use[self.codes] = in_use[: REMOVED + 1] = True
        renumbered = (np.cumsum(in_use) - 1).astype(np.int32)
        key_counts = np.diff(self.key_starts[: self.size + 1])
        self.codes = renumbered[self.codes]
        self.json, self.numbers = self.json[: self.size][in_use], self.numbers[: self.size][in_use]
        self.dates_ms, self._steady_codes = self.dates_ms[: self.size][in_use], 0
        self.keys = self.keys[: self.key_starts[self.size]][np.repeat(in_use, key_counts)]
        self.key_starts = np.append(0, np.cumsum(key_counts[in_use])).astype(np.int32)
        self.size = self._size_in_use = len(self.json)
        self._shared = {}
        self._share(zip(self.json[REMOVED:SHARED_VALUES], count(REMOVED)))

    def _share(self, coded: Iterable[tuple[str, int]]) -> None:
        self._shared.update({text: code for text, code in coded if len(text) <= LONGEST_SHARED})


_EMPTY_COLUMN = Column("")


class ColumnChunk(Struct, array_like=True):
    json: list[str]  # the distinct values
    places: bytes  # int32 [items]: each item's place in `json`, from 1; 0 if it was never given one
    measures: bytes = b""  # float64 [2, values]: each one as a number, and as a date. Earlier formats have none.

    def codes_in(self, column: Column) -> Ints:
        measures = np.frombuffer(self.measures, "<f8").reshape(2, -1) if self.measures else None
        codes: Ints = np.append(NOT_GIVEN, column.encode(self.json, measures))[np.frombuffer(self.places, "<i4")]
        return codes


class ItemChunk(Struct, array_like=True):
    """The whole state of some items, for a snapshot. It is part of the store's format."""

    ids: list[str]
    deleted: bytes  # bool [items]
    columns: dict[str, ColumnChunk]
    posted: bytes = b""  # bool [items]; an item with an attribute counts as posted anyway


class ItemTable:
    """Rows are only ever added. Row 0 stands for every item never heard of, and has no attributes.

    A value is a text, a number, a boolean or a list of those, and is given back as it came. A packed vector is given
    back as a list. Arrays may be longer than `ids`, and are replaced as the table grows.
    """

    def __init__(self) -> None:
        self.rows = IdIndex()
        self.ids = self.rows.ids
        self.listed: Flags = np.zeros(64, bool)  # may be recommended: available, and more than an id that was shown
        self.available: Flags = np.zeros(64, bool)  # neither deleted nor hidden
        self.deleted: Flags = np.zeros(64, bool)
        self.posted: Flags = np.zeros(64, bool)  # named by a post or an items file, and not by events alone
        self.has_deleted = self.has_only_shown = False
        self._standing: Ints = np.zeros(64, np.int8)  # 0, _ONLY_SHOWN or _VOUCHED_FOR
        self.tombstones: Ints = np.zeros(0, np.int64)  # sorted: the fingerprints of deleted ids that gave up their rows
        self.columns: dict[str, Column] = {}
        self.revision = 0  # rises with every new row and every change
        self.watchers: list[Callable[[Ints], None]] = []  # told of rows that changed, but not of new, empty rows

    def find(self, ids: Sequence[str]) -> Ints:
        """The items' rows, with 0 for an item that has none."""
        return self.rows.find(ids)

    def add(self, ids: Sequence[str]) -> Ints:
        """The items' rows; an item that has none gets an empty one."""
        start, rows = len(self.ids), self.rows.add(ids)
        if start == len(self.ids):
            return rows
        flags = self.listed, self.available, self.deleted, self.posted
        self.listed, self.available, self.deleted, self.posted = (with_room(one, len(self.ids)) for one in flags)
        self._standing = with_room(self._standing, len(self.ids))
        is_deleted = self.have_tombstones(self.ids[start:])
        self._set_deleted(np.arange(start, len(self.ids)), is_deleted)
        self.listed[start : len(self.ids)] = self.available[start : len(self.ids)] = ~is_deleted
        self.revision += 1
        return rows

    def note_only_shown(self, rows: Ints) -> None:
        """Keeps rows that have no events out of recommendations, until they are posted or vouched for."""
        if len(rows := rows[(self._standing[rows] == 0) & ~self.posted[rows]]):
            self._standing[rows], self.has_only_shown = _ONLY_SHOWN, True
            self._announce([rows])

    def vouch_for(self, rows: Ints) -> None:
        were_only_shown = rows[self._standing[rows] == _ONLY_SHOWN]
        self._standing[rows] = _VOUCHED_FOR
        self._announce([were_only_shown])

    def have_tombstones(self, ids: Sequence[str]) -> Flags:
        """For ids that have no row, whether each was deleted."""
        if not len(self.tombstones):
            return np.zeros(len(ids), bool)
        wanted = fingerprints(ids)
        found: Flags = self.tombstones.take(self.tombstones.searchsorted(wanted), mode="clip") == wanted
        return found

    def merge(self, ids: Sequence[str], records: Sequence[Mapping[str, Any]], only_gaps: bool = False) -> Ints:
        """Sets what each record names, and returns the items' rows. None removes an attribute, and a later record wins.

        A merge brings a deleted item back. With `only_gaps` it does not, and sets only what was never set or removed.
        """
        rows = self.add(ids)
        given: dict[str, dict[int, Any]] = defaultdict(dict)
        by_spelling: dict[str, dict[int, Any]] = {}
        for row, record in zip(rows.tolist(), records, strict=True):
            for name, value in record.items():
                if name not in by_spelling:
                    by_spelling[name] = given[feature_name(name)]
                by_spelling[name][row] = value
        changed = [] if only_gaps else [self._set_deleted(rows, np.zeros(len(rows), bool))]
        self.posted[rows] = ~self.deleted[rows]
        changed.append(rows[self._standing[rows] == _ONLY_SHOWN])
        for name, values in given.items():
            column, targets = self._column(name), np.fromiter(values, np.int64, len(values))
            texts = [orjson.dumps(value).decode() for value in values.values()]
            if only_gaps:
                gaps = np.flatnonzero((column.codes_of(targets) == NOT_GIVEN) & ~self.deleted[targets])
                targets, texts = targets[gaps], [texts[place] for place in gaps.tolist()]
            changed.append(column.write(targets, column.encode(texts)))
        self._announce(changed)
        return rows

    def delete(self, ids: Sequence[str]) -> None:
        """Drops the items' attributes and keeps them out of every list. Their rows stay, for histories to use."""
        rows = np.unique(self.add(ids))
        self.posted[rows] = False
        self._replace(rows, {}, deleted=True)

    def get(self, item_id: str) -> dict[str, Any] | None:
        """An item's attributes, or None if it is unknown or deleted."""
        row = self.rows.get(item_id)
        if row is None or self.deleted[row]:
            return None
        values = {name: self.column(name, np.array([row]))[0] for name in sorted(self.columns)}
        return {name: value for name, value in values.items() if value is not None}

    def column(self, name: str, rows: Ints) -> list[Any]:
        """One attribute of some rows, with None where it is missing. Rows of 0 or less have none."""
        values = self.stored(name, rows)
        return list(map(unpacked, values)) if self.column_or_empty(feature_name(name)).had_vectors else values

    def stored(self, name: str, rows: Ints) -> list[Any]:
        """As `column`, but a packed vector stays packed."""
        column = self.column_or_empty(feature_name(name))
        return column.values(column.codes_of(rows))

    def column_or_empty(self, name: str) -> Column:
        """For reading only."""
        return self.columns.get(name, _EMPTY_COLUMN)

    def removed(self, name: str, rows: Ints) -> Flags:
        """Where a write has removed the attribute, so that no older value may stand in for it."""
        removed: Flags = self.column_or_empty(feature_name(name)).codes_of(rows) == REMOVED
        return removed

    def dump(self, rows: Ints) -> ItemChunk:
        columns = {}
        for name, column in self.columns.items():
            codes, places = np.unique(np.append(NOT_GIVEN, column.codes_of(rows)), return_inverse=True)
            if len(codes := codes[1:]):
                measures = np.array([column.numbers[codes], column.dates_ms[codes]], "<f8").tobytes()
                columns[name] = ColumnChunk(column.json[codes].tolist(), places[1:].astype("<i4").tobytes(), measures)
        ids = [self.ids[row] for row in rows.tolist()]
        return ItemChunk(ids, self.deleted[rows].tobytes(), columns, self.posted[rows].tobytes())

    def load(self, chunk: ItemChunk) -> Ints:
        """Gives the chunk's items exactly the state that was dumped, and returns their rows."""
        rows = self.add(chunk.ids)
        codes = {name: part.codes_in(self._column(name)) for name, part in chunk.columns.items()}
        posted = np.frombuffer(chunk.posted or bytes(len(rows)), bool)
        self.posted[rows] = np.any([posted, *(own != NOT_GIVEN for own in codes.values())], axis=0)
        self._replace(rows, codes, deleted=np.frombuffer(chunk.deleted, bool))
        return rows

    def know_attributes(self, names: Iterable[str]) -> None:
        """Rules may name these, even while no item has them."""
        for name in names:
            self._column(name)

    def _replace(self, rows: Ints, codes: Mapping[str, Ints], deleted: Flags | bool) -> None:
        nothing = np.zeros(len(rows), np.int32)
        changed = [column.write(rows, codes.get(name, nothing)) for name, column in self.columns.items()]
        self._announce([*changed, self._set_deleted(rows, deleted)])

    def _column(self, name: str) -> Column:
        if name not in self.columns:
            self.columns[name] = Column(name)
        return self.columns[name]

    def _set_deleted(self, rows: Ints, deleted: Flags | bool) -> Ints:
        changed: Ints = rows[self.deleted[rows] != deleted]
        self.deleted[rows] = deleted
        self.has_deleted |= bool(np.any(deleted))
        return changed

    def _announce(self, changed: list[Ints]) -> None:
        if not any(map(len, changed)):
            return
        rows = np.unique(np.concatenate(changed))
        self.available[rows] = ~self.deleted[rows]
        if available := self.columns.get(AVAILABLE):
            codes, code_of_row = np.unique(available.codes_of(rows), return_inverse=True)
            hidden = [is_off_sale(value_text(value)) for value in available.values(codes)]
            self.available[rows] &= ~np.array(hidden)[code_of_row]
        self.listed[rows] = self.available[rows] & (self.posted[rows] | (self._standing[rows] != _ONLY_SHOWN))
        self.revision += 1
        for watcher in self.watchers:
            watcher(rows)


def fingerprints(ids: Sequence[str]) -> Ints:
    """64-bit hashes that are the same in every process. Stores hold them."""
    return np.frombuffer(b"".join([blake2b(one.encode(), digest_size=8).digest() for one in ids]), "<i8")


def _from_json(texts: list[str]) -> list[Any]:
    values: list[Any] = orjson.loads(f"[{','.join(texts)}]")
    return values
