"""How a store fails."""

from marsrank.errors import MarsrankError


class StoreError(MarsrankError):
    """The store did not do what was asked. The message gives the cause, never a password."""


class Unreachable(StoreError):
    """The store gave no answer: a write may or may not have landed, and asking again may work."""


class Busy(StoreError):
    """The store is locked, or is between two primaries. Nothing was written, and asking again may work."""


class Forbidden(StoreError):
    """The server does not let our user run this command."""


class Conflict(StoreError):
    """Another writer changed the key first."""


class CatalogLost(StoreError):
    """What is left of the catalogue may lack deletions and hidden items, so no list may be made of it."""
