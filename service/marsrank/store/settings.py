"""Which store to use, from options and MARSRANK_* environment variables."""

import asyncio
from typing import Any, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from marsrank.errors import MarsrankError, describe
from marsrank.ranker.routes import STORED_EVENTS
from marsrank.store.errors import Unreachable
from marsrank.store.store import DEFAULT_URL, Store


class StoreSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MARSRANK_", env_ignore_empty=True, allow_inf_nan=False)

    store: str = Field(DEFAULT_URL, repr=False)
    namespace: str = "marsrank"
    max_events: int = Field(STORED_EVENTS, ge=1)
    retention_days: float = Field(730.0, gt=0)
    store_deadline_ms: float = Field(100.0, gt=0)

    @classmethod
    def given(cls, **options: Any) -> Self:
        """Options that are not None win over the environment."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            raise MarsrankError(describe(error)) from None

    def open_store(self) -> Store:
        return Store(self.store, self.namespace, self.max_events, self.retention_days, self.store_deadline_ms)

    def check_store(self, may_be_down: bool = False) -> str:
        """Reaches the store, and returns its URL without secrets."""

        async def check() -> str:
            store = self.open_store()
            try:
                await store.check()
            except Unreachable:
                if not may_be_down:
                    raise
            finally:
                await store.close()
            return store.description

        return asyncio.run(check())
