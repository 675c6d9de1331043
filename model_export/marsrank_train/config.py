"""Training settings: what `--config` holds."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from marsrank.errors import MarsrankError, describe
from marsrank.ranker.model.features import Kind
from marsrank.ranker.routes import DENSE_FROM, MODEL_EVENTS, STORED_EVENTS
from marsrank.ranker.spelling import CATEGORY


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class MarsConfig(ConfigSection):
    rates: int = Field(4, ge=1, le=16)
    diversity: float = Field(0.01, ge=0)
    form: Literal["weights", "summary"] = "weights"
    fixed_rate_per_day: float | None = Field(None, gt=0)


class TinConfig(ConfigSection):
    encoding: Literal["position", "interval", "chronological", "none"] = "position"
    attention: bool = True
    representation: bool = True


class FeaturesConfig(ConfigSection):
    item: dict[str, Kind] = {}
    user: dict[str, Kind] = {}
    context: dict[str, Kind] = {}

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [*self.item, *self.user, *self.context]
        taken = {CATEGORY, "user_id", "item_id", "timestamp", "action", "label", "request_id", "position"}
        for name in names:
            if name.lower() in taken:
                raise ValueError(f"{name!r} is declared twice, or is a column that marsrank reads by itself")
            taken.add(name.lower())
        return self

    @model_validator(mode="after")
    def _only_items_have_vectors(self) -> Self:
        for name, kind in (self.user | self.context).items():
            if kind == "vector":
                raise ValueError(f"{name!r} is a vector, and only an item feature can be one")
        return self

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.item | self.user | self.context


class TrainConfig(ConfigSection):
    sparse_model: str = "sasrec+mars"
    dense_model: str = "sasrec+mars"
    dense_from: int = Field(DENSE_FROM, ge=1)
    stored_events: int = Field(STORED_EVENTS, ge=1, le=30_000)
    model_events: int = Field(MODEL_EVENTS, ge=1, le=1000)

    actions: list[str] = []
    positive_actions: list[str] = []
    objective: Literal["auto", "choices", "clicks"] = "auto"
    features: FeaturesConfig = FeaturesConfig()

    embedding_width: int = Field(32, ge=2)
    age_feature: bool = False
    mars: MarsConfig = MarsConfig()
    tin: TinConfig = TinConfig()

    seed: int = Field(0, ge=0, lt=2**32)
    epochs: int = Field(10, ge=1)
    patience: int = Field(2, ge=1)
    batch_size: int | None = Field(None, ge=1)
    max_steps: int | None = Field(None, ge=1)
    learning_rate: float = Field(0.003, gt=0)
    embedding_decay: float = Field(0.6, ge=0)
    recency: float = Field(1.0, ge=0, le=20)
    negatives: int = Field(1024, ge=2)
    id_dropout: float = Field(0.05, ge=0, lt=1)
    validation_share: float = Field(0.1, gt=0, lt=1)
    final_epochs: int = Field(3, ge=0)
    t_now: Literal["label", "last_event"] = "label"
    jitter_days: float = Field(0.0, ge=0)
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")

    def changed(self, **changes: Any) -> "TrainConfig":
        """A copy with some settings replaced. None leaves a setting alone, and a dict updates a section."""
        settings = self.model_dump()
        for name, value in changes.items():
            if isinstance(value, dict) and isinstance(settings.get(name), dict):
                settings[name] |= value
            elif value is not None:
                settings[name] = value
        try:
            return TrainConfig(**settings)
        except ValidationError as error:
            raise MarsrankError(f"training settings: {describe(error)}") from None


def load_config(path: Path | None) -> TrainConfig:
    if path is None:
        return TrainConfig()
    try:
        return TrainConfig().changed(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, MarsrankError) as error:
        raise MarsrankError(f"{path}: {error}") from None
