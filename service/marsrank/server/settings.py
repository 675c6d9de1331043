"""Serving settings. Each is an option of `marsrank serve` and a MARSRANK_* environment variable."""

import ipaddress
from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, model_validator

from marsrank.store.settings import StoreSettings


class Settings(StoreSettings):
    models: Path = Path("models")
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1)
    dense_from: int | None = Field(None, ge=1)

    api_key: SecretStr | None = None
    read_key: SecretStr | None = None
    no_auth: bool = False
    allowed_hosts: str = ""

    max_candidates: int = Field(10_000, ge=1)
    max_batch: int = Field(10_000, ge=1)
    max_body_mb: float = Field(8.0, gt=0)
    max_queue_ms: float = Field(1000.0, gt=0)

    drift_window_s: float = Field(3600.0, gt=0)
    drift_min_samples: int = Field(300, ge=20)
    drift_threshold: float = Field(0.25, gt=0)
    drift_replays: bool = False

    journal: Path | None = None
    journal_max_mb: float = Field(1024.0, gt=0)

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def as_environment(self) -> dict[str, str]:
        """Without the keys, which only ever come from there."""
        values = self.model_dump(exclude={"api_key", "read_key"}, exclude_none=True)
        return {f"MARSRANK_{name.upper()}": str(value) for name, value in values.items()}

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        if not (is_loopback(self.host) or self.api_key or self.read_key or self.no_auth):
            raise ValueError(
                f"{self.host} can be reached from other machines: set MARSRANK_API_KEY, "
                "or pass --no-auth if something else guards the service"
            )
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
