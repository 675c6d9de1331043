"""Filters on items' attributes: reading one from a request, and testing rows against it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.availability import TRUE
from marsrank.events import MILLISECONDS_FROM
from marsrank.ranker.catalog.items import AVAILABLE, Column, ItemTable, key_of
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.requests.messages import MAX_VALUE_LENGTH, BadRequestError
from marsrank.ranker.spelling import date_ms_or_none, feature_name, number_or_none, value_text

MAX_CHOICES, MOST_JOINED = 1000, 8
COMPARISONS = ("lt", "lte", "gt", "gte")
NOW = "now"
# What a range's bounds are. Those of times are in milliseconds.
NUMBERS, TIMES, MOMENT = range(3)

Clock = Callable[[str], int]  # gives "now" in milliseconds, for comparisons with an attribute


class Condition(NamedTuple):
    """An attribute's number or time lies in a range, or the attribute has one of some values."""

    name: str
    low: float = math.inf
    high: float = -math.inf
    keys: bytes = b""  # int64, sorted
    or_missing: bool = False
    negated: bool = False
    bounds: int = NUMBERS

    def passes(self, column: Column, codes: Ints) -> Flags:
        if len(codes) > 2 * column.size:  # so each distinct value is tested once
            return self.passes(column, np.arange(column.size, dtype=np.int32)).take(codes)
        if self.keys or self.or_missing or self.negated:
            keys = np.frombuffer(self.keys, np.int64)
            return _have_values(column.key_starts, column.keys, codes, keys, self.or_missing, self.negated)
        return _are_in_range(column.numbers, column.dates_ms, codes, self.low, self.high, self.bounds != NUMBERS)


class Filter(NamedTuple):
    """Conditions that must all hold. Equal filters are equal as keys, so what they select can be cached."""

    conditions: tuple[Condition, ...] = ()
    unless: tuple[Condition, ...] = ()  # an item that meets all of these is left out

    @classmethod
    def parse(cls, field: str, given: Mapping[str, Any], clock: Clock | None = None) -> "Filter":
        parts = [_conditions(f"{field}.{name}", feature_name(name), wanted, clock) for name, wanted in given.items()]
        return cls(tuple(sorted([condition for part in parts for condition in part if condition != _IS_AVAILABLE])))

    def within(self, other: "Filter") -> "Filter":
        return self._replace(conditions=self.conditions + other.conditions)

    def without(self, other: "Filter") -> "Filter":
        return self._replace(unless=other.conditions)

    def favoured_by(self, boost: "Filter", factor: float) -> "Filter":
        """The items that a boost lifts above the others. A factor below 1 lifts those that it does not match."""
        return self.within(boost) if factor >= 1 else self.without(boost)

    def at_any_moment(self) -> "Filter":
        """What stays the same as the clock moves."""
        if not any(one.bounds == MOMENT for part in self for one in part):
            return self
        return Filter._make(
            tuple(
                one._replace(low=one.low > -math.inf, high=one.high < math.inf) if one.bounds == MOMENT else one
                for one in part
            )
            for part in self
        )

    def matches(self, items: ItemTable, rows: Ints) -> Flags:
        flags = np.ones(len(rows), bool)
        for condition in self.conditions:
            column = items.column_or_empty(condition.name)
            flags &= condition.passes(column, column.codes_of(rows))
        return flags & ~Filter(self.unless).matches(items, rows) if self.unless else flags

    def mask(self, items: ItemTable) -> Flags:
        """`matches` for every row. Each distinct value is tested once."""
        flags = np.ones(len(items.listed), bool)
        for condition in self.conditions:
            column = items.column_or_empty(condition.name)
            _keep_passing(flags, column.codes, condition.passes(column, np.arange(column.size, dtype=np.int32)))
        return flags & ~Filter(self.unless).mask(items) if self.unless else flags


NO_FILTER = Filter()
# It holds for every item that a list can have, whether or not a post has said so.
_IS_AVAILABLE = Condition(AVAILABLE, negated=True)


def _conditions(field: str, name: str, wanted: object, clock: Clock | None) -> list[Condition]:
    if not isinstance(wanted, Mapping):
        return [_one_of(field, name, wanted)]
    if not wanted:
        raise BadRequestError(field, f"is empty; give a value, a list, or some of {', '.join(COMPARISONS)} and not")
    conditions, ranges = [], dict[int, tuple[float, float]]()
    for operator, value in wanted.items():
        if operator == "not":
            opposite = _one_of(f"{field}.not", name, value)
            conditions.append(opposite._replace(negated=not opposite.negated))
            continue
        if operator == "all":
            conditions += _all_of(f"{field}.all", name, value, clock)
            continue
        if operator not in COMPARISONS:
            raise BadRequestError(f"{field}.{operator}", f"is no operator; use {', '.join(COMPARISONS)}, not or all")
        if clock and isinstance(value, str) and value.lower() == NOW:
            bounds, bound = MOMENT, number_or_none(clock(name))
        elif isinstance(value, str | bool):
            bounds, bound = TIMES, date_ms_or_none(value)
        else:
            bounds, bound = NUMBERS, number_or_none(value)
        if bound is None:
            raise BadRequestError(f"{field}.{operator}", f'must be a number, a date such as 2024-03-15, or "{NOW}"')
        low, high = ranges.get(bounds, (-math.inf, math.inf))
        if operator.startswith("l"):
            high = min(high, bound if operator == "lte" else math.nextafter(bound, -math.inf))
        else:
            low = max(low, bound if operator == "gte" else math.nextafter(bound, math.inf))
        ranges[bounds] = float(low), float(high)
    return [*conditions, *(Condition(name, *span, bounds=bounds) for bounds, span in ranges.items())]


def _all_of(field: str, name: str, parts: object, clock: Clock | None) -> list[Condition]:
    if not isinstance(parts, list | tuple) or not 0 < len(parts) <= MOST_JOINED:
        raise BadRequestError(field, f"must be a list of 1 to {MOST_JOINED} conditions")
    if any(isinstance(part, Mapping) and "all" in part for part in parts):
        raise BadRequestError(field, "cannot hold another `all`")
    return [one for at, part in enumerate(parts) for one in _conditions(f"{field}[{at}]", name, part, clock)]


def _one_of(field: str, name: str, wanted: object) -> Condition:
    values = wanted if isinstance(wanted, list | tuple | set) else [wanted]
    if len(values) > MAX_CHOICES:
        raise BadRequestError(field, f"holds {len(values):,} values, and the limit is {MAX_CHOICES:,}")
    texts = [text for value in values if value is not None for text in _spellings(field, value)]
    if name == AVAILABLE and any(text.lower() in (*TRUE, "1") for text in texts):
        return _IS_AVAILABLE
    keys = sorted(set(map(key_of, texts)))
    or_missing = any(value is None for value in values)
    return Condition(name, keys=np.array(keys, np.int64).tobytes(), or_missing=or_missing)


def _spellings(field: str, value: object) -> list[str]:
    if isinstance(value, str) and len(value) > MAX_VALUE_LENGTH:
        raise BadRequestError(field, f"a value has at most {MAX_VALUE_LENGTH:,} characters")
    if isinstance(value, str | bool | np.bool_):
        return [value_text(value)]
    if not isinstance(value, int | float | np.number):
        raise BadRequestError(field, "a value must be a text, a number, true, false or null")
    # A CSV holds the number 12.5 as the text 12.50.
    whole, _, decimals = (text := value_text(value)).partition(".")
    return [text, *(f"{whole}.{decimals:0<{width}}" for width in range(2, 7))]


@kernel
def _are_in_range(numbers: Floats, dates_ms: Floats, codes: Ints, low: float, high: float, are_times: bool) -> Flags:
    """A number beside a time, on either side, is in unix seconds or milliseconds."""
    flags = np.empty(len(codes), np.bool_)
    low_unit = 1 if are_times or low >= MILLISECONDS_FROM else 1000
    high_unit = 1 if are_times or high >= MILLISECONDS_FROM else 1000
    for place, code in enumerate(codes):
        number = numbers[code]
        if np.isnan(number):
            flags[place] = low <= dates_ms[code] / low_unit and dates_ms[code] / high_unit <= high
        else:
            flags[place] = low <= (number * 1000 if are_times and number < MILLISECONDS_FROM else number) <= high
    return flags


@kernel
def _have_values(key_starts: Ints, keys: Ints, codes: Ints, wanted: Ints, or_missing: bool, negated: bool) -> Flags:
    flags = np.empty(len(codes), np.bool_)
    for place, code in enumerate(codes):
        found = or_missing and key_starts[code] == key_starts[code + 1]
        for key in range(key_starts[code], key_starts[code + 1]):
            found |= place_among(wanted, keys[key]) >= 0
        flags[place] = found != negated
    return flags


@kernel
def _keep_passing(flags: Flags, codes: Ints, passes: Flags) -> None:
    given = min(len(flags), len(codes))
    for row in range(given):
        flags[row] &= passes[codes[row]]
    for row in range(given, len(flags)):
        flags[row] &= passes[0]


@inner_kernel
def place_among(ordered: Ints, key: int) -> int:
    """The key's place in a sorted array, or -1."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) >> 1
        if ordered[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(ordered) and ordered[low] == key else -1
