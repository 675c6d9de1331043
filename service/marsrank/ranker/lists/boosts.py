"""`boost`: factors for the items that pass a filter, and for every item by a numeric attribute."""

import math
from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.lists.filters import Clock, Filter
from marsrank.ranker.requests.messages import MAX_FACTOR, BadRequestError, Boost
from marsrank.ranker.spelling import feature_name


class Boosts(NamedTuple):
    by_filter: tuple[tuple[Filter, float], ...] = ()  # with their factors
    by_attribute: tuple[tuple[str, float], ...] = ()  # with their powers

    @classmethod
    def parse(cls, given: list[Boost], clock: Clock) -> "Boosts":
        by_filter, by_attribute = [], []
        for index, boost in enumerate(given):
            if boost.by is not None and boost.filter is None and boost.factor is None:
                by_attribute.append((feature_name(boost.by), 1.0 if boost.power is None else boost.power))
            elif boost.filter is not None and boost.factor is not None and boost.by is None and boost.power is None:
                by_filter.append((Filter.parse(f"boost[{index}].filter", boost.filter, clock), boost.factor))
            else:
                cause = "a boost has either a `filter` and a `factor`, or `by` and a `power`"
                raise BadRequestError(f"boost[{index}].{_field_at_fault(boost)}", cause)
        return cls(tuple(by_filter), tuple(by_attribute))

    def names(self) -> set[str]:
        """The attributes that they read."""
        filtered = {condition.name for one, _ in self.by_filter for condition in one.conditions}
        return filtered | {name for name, _ in self.by_attribute}

    def factors(self, stored: ItemTable, items: ItemTable, rows: Ints) -> Floats:
        """Of rows of `items`, which is the catalogue or a table of candidates with values of their own."""
        factors = self.attribute_factors(stored, items, rows)
        for boost, factor in self.by_filter:
            factors[boost.matches(items, rows)] *= factor
        return factors

    def attribute_factors(self, stored: ItemTable, items: ItemTable, rows: Ints) -> Floats:
        factors = np.ones(len(rows))
        for name, power in self.by_attribute:
            column = items.column_or_empty(name)
            values = column.numbers.take(column.codes_of(rows))
            # A negative power of 0 is no number, so such a value counts as missing.
            lacking = np.isnan(values) if power >= 0 else ~(values > 0)
            if lacking.any():
                median = stored.column_or_empty(name).median()
                median = column.median() if math.isnan(median) else median
                values[lacking] = median if median > 0 or (median <= 0 <= power) else 1
            with np.errstate(over="ignore", under="ignore"):
                factors *= np.minimum(np.maximum(values, 0) ** power, MAX_FACTOR)
        return factors


NO_BOOSTS = Boosts()


def _field_at_fault(boost: Boost) -> str:
    if boost.by is not None:
        return "factor" if boost.filter is None else "filter"
    if boost.power is not None:
        return "by" if boost.filter is None else "power"
    return "filter" if boost.filter is None else "factor"
