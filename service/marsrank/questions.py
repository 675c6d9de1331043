"""The four questions that the library and both clients take, and how Python values become a request's JSON."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, Generic, TypedDict, TypeVar, Unpack

import orjson

from marsrank.ranker.requests.messages import BadRequestError, Kind

Id = str | int
Items = Iterable[Id | Mapping[str, Any]]
Scores = TypeVar("Scores")
Ranking = TypeVar("Ranking")


class Fields(TypedDict, total=False):
    """The optional fields of every request, as over HTTP. None is the same as leaving one out."""

    at: float | str | date | None
    history: Iterable[Mapping[str, Any]] | None
    user_features: Mapping[str, Any] | None
    context: Mapping[str, Any] | None
    explain: bool
    probe: bool


class ListFields(Fields, total=False):
    shelf: str | None
    exclude: Iterable[Id] | None
    exclude_seen: bool | Iterable[str] | None
    only_seen: bool | Iterable[str] | None
    filter: Mapping[str, Any] | None
    boost: Iterable[Mapping[str, Any]] | None
    max_per_category: int | None
    max_per: Mapping[str, int] | None
    variety: float | None
    fields: Iterable[str] | None
    because: bool | None
    fatigue: bool | None
    explore: float | None


class Questions(ABC, Generic[Scores, Ranking]):
    def score(self, user_id: Id | None, items: Items, **fields: Unpack[Fields]) -> Scores:
        """Scores candidates for one user. `scores` is in the order of `items`."""
        answer: Scores = self._ask("score", {"user_id": user_id, "items": items, **fields})
        return answer

    def rank(self, user_id: Id | None, items: Items, top_k: int | None = None, **fields: Unpack[ListFields]) -> Ranking:
        """Orders candidates for one user. `ranked` has the best first."""
        answer: Ranking = self._ask("rank", {"user_id": user_id, "items": items, "top_k": top_k, **fields})
        return answer

    def recommend(self, user_id: Id | None = None, top_k: int | None = None, **fields: Unpack[ListFields]) -> Ranking:
        """The best of the whole catalogue for one user: ten items, unless `top_k` is given."""
        answer: Ranking = self._ask("recommend", {"user_id": user_id, "top_k": top_k, **fields})
        return answer

    def similar(
        self, items: Items, user_id: Id | None = None, top_k: int | None = None, **fields: Unpack[ListFields]
    ) -> Ranking:
        """What goes with a product or a basket, with or without a user."""
        answer: Ranking = self._ask("similar", {"user_id": user_id, "items": items, "top_k": top_k, **fields})
        return answer

    @abstractmethod
    def _ask(self, kind: Kind, fields: Mapping[str, Any]) -> Any: ...


def to_json(fields: Mapping[str, Any]) -> bytes:
    """Takes times, numpy values, a table's columns and any iterable too. NaN becomes null, which means missing."""
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return orjson.dumps(given, default=_plain)
    except orjson.JSONEncodeError as error:
        raise BadRequestError("body", f"cannot be written as JSON: {error.__cause__ or error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, date):  # pandas has a subclass
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":  # numpy gives these as nanoseconds
        return value.astype(str).tolist()
    for method in ("tolist", "to_pylist"):  # numpy and pandas; Arrow
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"{value!r} is no text, number, time, list or dict")
