"""Declared features of items, users and the context, and how their values become model inputs."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from marsrank.arrays import Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.ranker.model.projection import Projection
from marsrank.ranker.spelling import (
    CATEGORY,
    by_feature_name,
    feature_name,
    number_or_none,
    value_parts,
    value_text,
    words,
)

Kind = Literal["categorical", "numeric", "text", "vector"]
MOST_CATEGORIES_AN_ITEM = 8
MOST_WORDS_A_TEXT = 16
MOST_VALUES = 50_000
QUANTILES = 33


def _terms(name: str, kind: Kind, value: object) -> list[str]:
    if kind == "text":
        return words(value)
    return value_parts(name, value) if name == CATEGORY else [value_text(value)]


class Feature(BaseModel):
    name: str  # as it was declared
    kind: Kind
    values: list[str] = []  # categorical and text: the vocabulary, most common first
    slots: int = 1  # categorical and text: how many categories or words are read
    quantiles: list[float] = []  # numeric: a value is read as its rank among these
    projection: Projection | None = None  # vector

    @classmethod
    def fit(cls, name: str, kind: Kind, values: Iterable[Any]) -> "Feature":
        """Fits a feature to raw values, one for each row or item. None and NaN are missing."""
        if kind == "numeric":
            numbers = _as_numbers(values)
            numbers = numbers[np.isfinite(numbers)]
            quantiles = np.unique(np.quantile(numbers, np.linspace(0, 1, QUANTILES))) if len(numbers) else numbers
            return cls(name=name, kind=kind, quantiles=quantiles.tolist())
        if kind == "vector":
            if (projection := Projection.fit(values)) is None:
                raise MarsrankError(f"the feature {name!r} is declared as a vector, but no item has one that is not 0")
            return cls(name=name, kind=kind, projection=projection)
        counts: Counter[str] = Counter()
        slots = 1
        for text, count in Counter(value_text(value) for value in values if not is_missing(value)).items():
            terms = _terms(name, kind, text)
            # A word counts once for each distinct text, since one that a single title has can teach nothing new.
            counts.update(dict.fromkeys(terms, 1 if kind == "text" else count))
            slots = max(slots, len(terms))
        vocabulary = sorted(counts, key=lambda term: (-counts[term], term))[:MOST_VALUES]
        if kind == "text":
            vocabulary = [word for word in vocabulary if counts[word] > 1] or vocabulary
        slots = min(slots, MOST_WORDS_A_TEXT if kind == "text" else MOST_CATEGORIES_AN_ITEM)
        return cls(name=name, kind=kind, values=vocabulary, slots=slots)

    @cached_property
    def key(self) -> str:
        """The name under which records and the item table hold this feature."""
        return feature_name(self.name)

    @cached_property
    def number_slots(self) -> int:
        """0 for a feature that is read as tokens."""
        return self.projection.width + 1 if self.projection else 2 * (self.kind == "numeric")

    @cached_property
    def token_of(self) -> dict[str, int]:
        exact = {value: token for token, value in enumerate(self.values, start=1)}
        # A format-1 vocabulary may hold `5.0` or `True`, and those tokens answer to the one spelling too.
        return {value_text(value): token for value, token in reversed(exact.items())} | exact

    def tokens(self, text: str) -> list[int]:
        """0 stands for a value that is missing, or that training never saw."""
        if text in self.token_of and self.kind != "text":
            return [self.token_of[text]]
        known = [self.token_of[term] for term in _terms(self.name, self.kind, text) if term in self.token_of]
        return (known if self.kind == "text" else sorted(known))[: self.slots] or [0]


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


class Encoded(NamedTuple):
    tokens: NDArray[Any]  # int32 [rows, token_slots]; 0 is padding
    # float32 [rows, number_slots]: a number's rank in -1..1 or a projected vector of length 1, then 1 if it is present
    numbers: NDArray[Any]


class Place(NamedTuple):
    feature: Feature
    columns: slice  # in `tokens` or in `numbers`, by the feature's kind
    missing: int  # what the first of those columns holds when the value is missing


class FeatureGroup(BaseModel):
    """The features of items, of users or of the context. Those with tokens share one embedding table."""

    features: list[Feature] = []

    @cached_property
    def places(self) -> list[Place]:
        places, slot, number, token = [], 0, 0, 1
        for feature in self.features:
            if feature.number_slots:
                places.append(Place(feature, slice(number, number + feature.number_slots), 0))
                number += feature.number_slots
            else:
                places.append(Place(feature, slice(slot, slot + feature.slots), token))
                slot += feature.slots
                token += len(feature.values) + 1
        return places

    def _with_tokens(self) -> Iterator[Feature]:
        return (feature for feature in self.features if not feature.number_slots)

    @cached_property
    def token_count(self) -> int:
        return 1 + sum(len(feature.values) + 1 for feature in self._with_tokens())

    @cached_property
    def token_slots(self) -> int:
        return sum(feature.slots for feature in self._with_tokens())

    @cached_property
    def number_slots(self) -> int:
        return sum(feature.number_slots for feature in self.features)

    @cached_property
    def vectors(self) -> list[Feature]:
        return [feature for feature in self.features if feature.projection]

    @property
    def vector_weights(self) -> Floats:
        """By number slot. Weighted by these, the product of two items' numbers is the mean cosine of their vectors."""
        weights = np.zeros(self.number_slots, np.float32)
        for feature, where, _ in self.places:
            if feature.projection:
                weights[where.start : where.stop - 1] = 1 / len(self.vectors)
        return weights

    def encode(self, columns: Mapping[str, Any], rows: int) -> Encoded:
        encoded = Encoded(np.zeros((rows, self.token_slots), np.int32), np.zeros((rows, self.number_slots), np.float32))
        for place in self.places:
            forget(encoded, place, slice(None))
        self.overlay(encoded, columns)
        return encoded

    def with_attributes(self, base: Encoded, records: list[dict[str, Any]], record_of_row: Ints) -> Encoded:
        """Lays items' attributes over `base`. Each distinct record is encoded once."""
        columns = {one.name: attribute_column(one.name, one.kind, records) for one in self.features}
        return self.with_columns(base, columns, len(records), record_of_row)

    def with_columns(self, base: Encoded, columns: Mapping[str, Any], length: int, place_of_row: Ints) -> Encoded:
        """As `overlay`, on a copy, for columns of this length in which rows may share a place."""
        not_given = -2
        given = Encoded(*(np.full((length, part.shape[1]), not_given, part.dtype) for part in base))
        self.overlay(given, columns)
        by_row = (part[place_of_row] for part in given)
        return Encoded(*(np.where(new == not_given, old, new) for new, old in zip(by_row, base, strict=True)))

    def overlay(self, encoded: Encoded, columns: Mapping[str, Any]) -> None:
        """Writes the values that are not missing over `encoded`. A column has one raw value for each row."""
        for feature, where, missing in self.places:
            column = columns.get(feature.name, columns.get(feature.key))
            if column is None:
                continue
            if feature.projection:
                flag = where.stop - 1
                encoded.numbers[feature.projection.write(column, encoded.numbers[:, where.start : flag]), flag] = 1
                continue
            if feature.kind == "numeric":
                numbers = _as_numbers(column)
                given = np.flatnonzero(np.isfinite(numbers))
                ranks = np.linspace(-1, 1, len(feature.quantiles))
                encoded.numbers[given, where.start] = np.interp(numbers[given], feature.quantiles, ranks)
                encoded.numbers[given, where.start + 1] = 1
                continue
            texts = {
                row: value if isinstance(value, str) else value_text(value)
                for row, value in enumerate(column)
                if not is_missing(value)
            }
            slots = {
                text: ([missing + token for token in feature.tokens(text)] + [0] * feature.slots)[: feature.slots]
                for text in set(texts.values())
            }
            if texts:
                encoded.tokens[list(texts), where] = [slots[text] for text in texts.values()]


def forget(encoded: Encoded, place: Place, rows: Any) -> None:
    """Marks one feature as missing in some rows."""
    target = encoded.numbers if place.feature.number_slots else encoded.tokens
    target[rows, place.columns] = 0
    target[rows, place.columns.start] = place.missing


def _as_numbers(values: Iterable[Any]) -> NDArray[np.float64]:
    """NaN where a value is missing or is no number."""
    is_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return np.asarray(values if is_numbers else list(map(number_or_none, values)), np.float64)


def attribute_column(name: str, kind: Kind, records: Sequence[Mapping[str, Any]]) -> list[Any]:
    """One feature's values in some records. Attributes are stored for any model, so a bad number is only missing."""
    key = feature_name(name)
    column = [record[name] if name in record else by_feature_name(record).get(key) for record in records]
    return [number_or_none(value) for value in column] if kind == "numeric" else column
