"""The values that queries give for declared features.

Undeclared names are passed over, so that callers can send a feature before the version that reads it serves.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.features import Encoded, Feature, FeatureGroup
from marsrank.ranker.model.item_features import ItemFeatures
from marsrank.ranker.requests.messages import BadRequestError
from marsrank.ranker.requests.query import Query, Record
from marsrank.ranker.spelling import number_or_none
from marsrank.ranker.vectors import read_vector


class Overrides(NamedTuple):
    """The candidates that have values of their own, at `rows[users, places]`, in the order of the users."""

    users: Ints
    places: Ints
    features: Encoded  # all of each one's features, with its own values laid over the catalogue's

    def of(self, some: slice) -> "Overrides | None":
        """Those of some of the users, who are then counted from 0."""
        own = slice(*self.users.searchsorted((some.start, some.stop)))
        features = Encoded(self.features.tokens[own], self.features.numbers[own])
        return Overrides(self.users[own] - some.start, self.places[own], features) if own.stop > own.start else None


def encode_records(group: FeatureGroup, records: Sequence[Record | None], field: str) -> Encoded:
    return group.encode(_columns(group, [record or {} for record in records], field), len(records))


def overrides_of(queries: Sequence[Query], rows: Ints, items: ItemFeatures) -> Overrides | None:
    users: list[int] = []
    places: list[int] = []
    columns: dict[str, list[Any]] = {}
    for user, query in enumerate(queries):
        if query.item_features:
            own = _columns(items.group, query.item_features, "items[{}].features")
            given = [
                place for place, values in enumerate(zip(*own.values(), strict=True)) if any(map(_is_given, values))
            ]
            users += [user] * len(given)
            places += given
            for name, column in own.items():
                columns.setdefault(name, []).extend(map(column.__getitem__, given))
    if not users:
        return None
    features = items.take(rows[users, places])
    items.group.overlay(features, columns)
    return Overrides(np.array(users), np.array(places), features)


def missing_features(
    queries: Sequence[Query],
    user: Sequence[Feature],
    context: Sequence[Feature],
    items: ItemFeatures,
    rows: Ints,
    overrides: Overrides | None,
) -> list[list[str]]:
    """For each query, the declared features that it, or one of its candidates, has no value for."""
    if overrides:
        rows = rows.copy()
        rows[overrides.users, overrides.places] = 0
    lacking = _any_in_rows(items.missing, rows)
    if overrides:
        np.logical_or.at(lacking, overrides.users, items.missing_in(overrides.features))
    return [
        [feature.name for feature in user if (query.user_features or {}).get(feature.key) is None]
        + [feature.name for feature in context if (query.context or {}).get(feature.key) is None]
        + [place.feature.name for place, lacks in zip(items.expected, flags, strict=True) if lacks]
        for query, flags in zip(queries, lacking.tolist(), strict=True)
    ]


def _is_given(value: object) -> bool:
    return value is not None


def _columns(group: FeatureGroup, records: Sequence[Record], field: str) -> dict[str, list[Any]]:
    columns = {feature.key: [record.get(feature.key) for record in records] for feature in group.features}
    for feature in group.features:
        check_values(feature, columns[feature.key], field)
    return columns


def check_values(feature: Feature, values: Sequence[Any], field: str) -> None:
    for index, value in enumerate(values if feature.number_slots else ()):
        if value is not None and (cause := _fault(feature, value)):
            raise BadRequestError(f"{field.format(index)}.{feature.name}", cause)


def _fault(feature: Feature, value: object) -> str | None:
    if not feature.projection:
        if number_or_none(value) is not None:
            return None
        return f"{'a list' if isinstance(value, list) else repr(value)} is not a number"
    try:
        length, wanted = len(read_vector(value)), feature.projection.length
    except ValueError as error:
        return str(error)
    return f"has {length:,} numbers, and the model reads {wanted:,}" if length not in (0, wanted) else None


@kernel
def _any_in_rows(flags: Flags, rows: Ints) -> Flags:
    found = np.zeros((len(rows), flags.shape[1]), np.bool_)
    for user in range(len(rows)):
        for row in rows[user]:
            if row:
                for column in range(flags.shape[1]):
                    found[user, column] |= flags[max(row, 0), column]
    return found
