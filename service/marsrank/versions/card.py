"""Everything about a model version except its weights and its items."""

from typing import Any

from pydantic import BaseModel, Field

from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.routes import Route
from marsrank.versions.quality import Quality, Succession
from marsrank.versions.reference import Reference


class SampledQuality(BaseModel):
    gauc: float | None = Field(description="The AUC within each user, averaged.")
    auc: float | None = Field(description="The AUC over all examples.")
    log_loss: float | None = Field(description="The log loss over all examples.")


class TierMetrics(BaseModel):
    """What cards of format 1 hold: figures against sampled negatives. Nothing measures these any more."""

    tier: str = Field(description="A range of history lengths, or `warm` for every example with a history.")
    positives: int = Field(description="How many chosen events were measured.")
    model: SampledQuality = Field(description="The model's figures.")
    popularity: SampledQuality = Field(description="The figures of ranking by popularity.")


class RouteCard(BaseModel):
    model: str = Field(description="The architecture, such as `sasrec+mars`.")
    rates: int = Field(description="How many decay rates it has; 0 without MARS.")
    epochs: int = Field(description="How many epochs it was trained for.")
    calibration_scale: float = Field(description="Calibration's factor on the logit. Scores include it.")
    calibration_shift: float = Field(description="Calibration's offset on the logit. Scores include it.")


class ModelCard(BaseModel):
    labelled: bool
    events: int
    trained_until_ms: int
    dense_from: int
    routes: dict[Route, RouteCard]
    featuriser: Featuriser
    reference: Reference = Reference(distributions=[], longest_silence_ms=0)
    quality: Quality | None = None
    succession: Succession | None = None  # only `retrain` measures it
    metrics: list[TierMetrics] = []
    config: dict[str, Any]

    @property
    def learned_features(self) -> list[str]:
        """The declared features that training had values for."""
        groups = self.featuriser.item, self.featuriser.user, self.featuriser.context
        declared = {name for group in self.config.get("features", {}).values() for name in group}
        return [one.name for group in groups for one in group.features if one.name in declared]

    @property
    def headline(self) -> str:
        """The one figure that sums the version up."""
        if self.quality:
            return self.quality.headline
        return f"GAUC {gauc:.4f}" if self.metrics and (gauc := self.metrics[0].model.gauc) is not None else "-"

    @property
    def score_meaning(self) -> str:
        if self.labelled:
            return "A score is a calibrated click probability."
        return "A score is not a click rate: it rises with the chance that the item is chosen next. Use it to rank."
