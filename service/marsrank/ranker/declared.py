"""The values that requests give for declared features."""

from typing import Any, NamedTuple

from marsrank.ranker.features import CATEGORY, Encoded, FeatureGroup, number_or_none
from marsrank.ranker.featuriser import Featuriser
from marsrank.ranker.messages import BadRequestError
from marsrank.ranker.query import Query, Record


class Declared(NamedTuple):
    user: Encoded | None
    context: Encoded | None
    missing: list[list[str] | None]  # for each query, the features that had no value


def declared_features(featuriser: Featuriser, queries: list[Query], items: Encoded, length: int) -> Declared:
    """Also lays the candidates' own values over `items`, in which they follow `length` events."""

    def candidates_of(user: int) -> Encoded:
        return Encoded(*(part[user, length : length + len(queries[user].items)] for part in items))

    for user, query in enumerate(queries):
        if query.item_features:
            values = _columns(featuriser.item, query.item_features, "items[{}].features")
            featuriser.item.overlay(candidates_of(user), values)
    if not featuriser.declares_features:
        return Declared(None, None, [None] * len(queries))

    users = _columns(featuriser.user, [query.user_features or {} for query in queries], "user_features")
    contexts = _columns(featuriser.context, [query.context or {} for query in queries], "context")
    missing: list[list[str] | None] = [
        [name for name, column in (users | contexts).items() if column[user] is None]
        + _missing(featuriser.item, candidates_of(user))
        for user in range(len(queries))
    ]
    encoded = featuriser.user.encode(users, len(queries)), featuriser.context.encode(contexts, len(queries))
    of_user, of_context = (Encoded(one.tokens[:, None], one.numbers[:, None]) for one in encoded)
    return Declared(of_user, of_context, missing)


def _missing(scope: FeatureGroup, candidates: Encoded) -> list[str]:
    return [
        feature.name
        for feature, where, absent in scope.places
        if (
            not candidates.numbers[:, where.start + 1].all()
            if feature.kind == "numeric"
            else feature.name != CATEGORY and absent in candidates.tokens[:, where.start]
        )
    ]


def _columns(scope: FeatureGroup, records: list[Record], field: str) -> dict[str, list[Any]]:
    """Undeclared names are passed over, so that callers can send a feature before the version that reads it serves."""
    columns = {feature.name: [record.get(feature.name) for record in records] for feature in scope.features}
    for feature in scope.features:
        if feature.kind == "numeric":
            for index, value in enumerate(columns[feature.name]):
                if value is not None and number_or_none(value) is None:
                    raise BadRequestError(f"{field.format(index)}.{feature.name}", f"{value!r} is not a number")
    return columns
