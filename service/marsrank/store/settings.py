"""Which store to use. Each setting is an option of the commands and a MARSRANK_* environment variable.

The command line is built from these classes, so this module imports nothing that would slow `--help`.
"""

import os
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

from marsrank.errors import MarsrankError, describe
from marsrank.ranker.routes import STORED_EVENTS

if TYPE_CHECKING:
    from marsrank.store.store import Store

DEFAULT_URL = "sqlite:///marsrank.db"


def setting(default: Any, description: str, **limits: float) -> Any:
    """The limits are pydantic's: ge, gt and le."""
    return field(default=default, metadata={"description": description, **limits})


def variable_for(name: str) -> str:
    return f"MARSRANK_{name.upper()}"


# No repr: it would show keys and the store's password.
@dataclass(frozen=True, repr=False)
class StoreSettings:
    __pydantic_config__: ClassVar = {"allow_inf_nan": False, "extra": "forbid"}

    store: str = setting(DEFAULT_URL, "The URL of Redis, or of a SQLite file.")
    namespace: str = setting("marsrank", "What the store's keys start with.")
    max_events: int = setting(STORED_EVENTS, "Events kept for a user.", ge=1)
    retention_days: float = setting(730.0, "A history's life after its last write.", gt=0)
    store_deadline_ms: float = setting(100.0, "A score waits this long for its history.", gt=0)

    @classmethod
    def chosen(cls, **options: Any) -> dict[str, Any]:
        """The values that the user has named. Options that are not None win over the environment."""
        variables = {one.name: value for one in fields(cls) if (value := os.environ.get(variable_for(one.name)))}
        return variables | {name: value for name, value in options.items() if value is not None}

    @classmethod
    def given(cls, **options: Any) -> Self:
        from pydantic import TypeAdapter, ValidationError

        try:
            return TypeAdapter(cls).validate_python(cls.chosen(**options))
        except ValidationError as error:
            raise MarsrankError(describe(error)) from None

    def open_store(self, **options: int) -> "Store":
        from marsrank.store.store import Store

        return Store(
            self.store, self.namespace, self.max_events, self.retention_days, self.store_deadline_ms, **options
        )

    def check_store(self, may_be_down: bool = False) -> str:
        """Reaches the store, upgrades it if it must, and returns its URL without secrets."""
        import asyncio

        from marsrank.store.errors import Unreachable

        async def check() -> str:
            store = self.open_store()
            try:
                await store.open()
            except Unreachable:
                if not may_be_down:
                    raise
            finally:
                await store.close()
            return store.description

        return asyncio.run(check())
