"""Declared features of items, users and the context, and how their values become model inputs."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from marsrank.arrays import Ints

Kind = Literal["categorical", "numeric"]
CATEGORY = "category"
CATEGORY_SEPARATOR = "|"


class Feature(BaseModel):
    name: str
    kind: Kind
    values: list[str] = []  # categorical: the vocabulary
    slots: int = 1  # categorical: how many values one item can hold
    quantiles: list[float] = []  # numeric: a value is read as its rank among these

    @cached_property
    def token_of(self) -> dict[str, int]:
        return {value: token for token, value in enumerate(self.values, start=1)}

    def tokens(self, text: str) -> list[int]:
        """0 stands for a value that is missing, or that training never saw."""
        parts = split_categories(text) if self.name == CATEGORY else [text]
        return sorted(self.token_of[part] for part in parts if part in self.token_of)[: self.slots] or [0]


def value_text(value: object) -> str:
    """A JSON value as a log file would spell it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def split_categories(text: str) -> list[str]:
    return sorted({part.strip() for part in text.split(CATEGORY_SEPARATOR)} - {""})


class Encoded(NamedTuple):
    tokens: NDArray[Any]  # int32 [rows, token_slots]; 0 is padding
    numbers: NDArray[Any]  # float32 [rows, number_slots]; a numeric feature's rank in -1..1, then 1 if it is present


class Place(NamedTuple):
    feature: Feature
    columns: slice  # in `tokens` or in `numbers`, by the feature's kind
    missing: int  # what the first of those columns holds when the value is missing


class FeatureGroup(BaseModel):
    """The features of items, of users or of the context. The categorical ones share one embedding table."""

    features: list[Feature] = []

    @cached_property
    def places(self) -> list[Place]:
        places, slot, number, token = [], 0, 0, 1
        for feature in self.features:
            if feature.kind == "numeric":
                places.append(Place(feature, slice(number, number + 2), 0))
                number += 2
            else:
                places.append(Place(feature, slice(slot, slot + feature.slots), token))
                slot += feature.slots
                token += len(feature.values) + 1
        return places

    def _categorical(self) -> Iterator[Feature]:
        return (feature for feature in self.features if feature.kind == "categorical")

    @cached_property
    def token_count(self) -> int:
        return 1 + sum(len(feature.values) + 1 for feature in self._categorical())

    @cached_property
    def token_slots(self) -> int:
        return sum(feature.slots for feature in self._categorical())

    @cached_property
    def number_slots(self) -> int:
        return 2 * sum(feature.kind == "numeric" for feature in self.features)

    def encode(self, columns: Mapping[str, Any], rows: int) -> Encoded:
        encoded = Encoded(np.zeros((rows, self.token_slots), np.int32), np.zeros((rows, self.number_slots), np.float32))
        for place in self.places:
            forget(encoded, place, slice(None))
        self.overlay(encoded, columns)
        return encoded

    def with_attributes(self, base: Encoded, records: list[dict[str, Any]], record_of_row: Ints) -> Encoded:
        """Lays items' attributes over `base`. Each distinct record is encoded once."""
        not_given = -2
        given = Encoded(*(np.full((len(records), part.shape[1]), not_given, part.dtype) for part in base))
        self.overlay(given, {one.name: attribute_column(one.name, one.kind, records) for one in self.features})
        by_row = (part[record_of_row] for part in given)
        return Encoded(*(np.where(new == not_given, old, new) for new, old in zip(by_row, base, strict=True)))

    def overlay(self, encoded: Encoded, columns: Mapping[str, Any]) -> None:
        """Writes the values that are not None over `encoded`. Each column is a sequence with one value a row."""
        for feature, where, missing in self.places:
            if feature.name not in columns:
                continue
            if feature.kind == "numeric":
                numbers = np.asarray(columns[feature.name], np.float64)
                given = np.flatnonzero(np.isfinite(numbers))
                ranks = np.linspace(-1, 1, len(feature.quantiles))
                encoded.numbers[given, where.start] = np.interp(numbers[given], feature.quantiles, ranks)
                encoded.numbers[given, where.start + 1] = 1
                continue
            values = [None if value is None else value_text(value) for value in columns[feature.name]]
            rows = [row for row, value in enumerate(values) if value is not None]
            slots: dict[str | None, list[int]] = {
                value: ([missing + token for token in feature.tokens(value)] + [0] * feature.slots)[: feature.slots]
                for value in set(values)
                if value is not None
            }
            if rows:
                encoded.tokens[rows, where] = [slots[values[row]] for row in rows]


def forget(encoded: Encoded, place: Place, rows: Any) -> None:
    """Marks one feature as missing in some rows."""
    target = encoded.numbers if place.feature.kind == "numeric" else encoded.tokens
    target[rows, place.columns] = 0
    target[rows, place.columns.start] = place.missing


def number_or_none(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if np.isfinite(number) else None


def attribute_column(name: str, kind: Kind, records: list[dict[str, Any]]) -> list[Any]:
    """Attributes are stored as text for any model, so a name's case does not count and a bad number is missing."""
    folded = name.strip().lower()
    column = [record.get(name, record.get(folded)) for record in records]
    return [number_or_none(value) for value in column] if kind == "numeric" else column
