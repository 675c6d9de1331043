"""A time-aware recommender: a library, with a server around it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marsrank.client import AccessError, AsyncClient, Client, ServiceError, UnavailableError
    from marsrank.errors import MarsrankError
    from marsrank.library import Ranker, train
    from marsrank.ranker.requests.messages import BadRequestError

__all__ = [
    "AccessError",
    "AsyncClient",
    "BadRequestError",
    "Client",
    "MarsrankError",
    "Ranker",
    "ServiceError",
    "UnavailableError",
    "train",
]

# A name's module is imported when the name is first used, so that a client never loads what a ranker needs.
_MODULES = {
    "Ranker": "library",
    "train": "library",
    "MarsrankError": "errors",
    "BadRequestError": "ranker.requests.messages",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'marsrank' has no attribute {name!r}")
    return getattr(import_module(f"marsrank.{_MODULES.get(name, 'client')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
