"""The answers that describe the model and its drift."""

from typing import Literal

from pydantic import BaseModel, Field

from marsrank.monitoring.drift import DriftReport, Status
from marsrank.ranker.routes import Route
from marsrank.versions.card import RouteCard, TierMetrics
from marsrank.versions.quality import Quality

Role = Literal["active", "canary", "shadow", "arm"]


class ModelInfo(BaseModel):
    model_version: str = Field(description="The active version.")
    model_digest: str = Field(description="Names its content. Replicas with one digest serve one model.")
    canary: str | None = Field(description="The version that serves a share of users.")
    canary_share: float = Field(description="That share, from 0 to 1.")
    shadow: str | None = Field(description="The version that scores copies of requests and answers nobody.")
    refused: str | None = Field(description="Why the models folder's latest change has not been taken up.")
    shelves: dict[str, list[str]] = Field(description="Each shelf, with the arms of its test if it has one.")
    shelves_refused: str | None = Field(description="Why the latest `shelves.toml` has not been taken up.")
    store_reachable: bool = Field(description="Whether the store answered this worker's latest check.")
    read_only: bool = Field(description="Whether the key of this request is the read-only one.")
    calibrated: bool = Field(description="Whether a score is a click probability.")
    score_meaning: str = Field(description="What a score means, in a sentence.")
    trained_until: float = Field(description="The end of the training log, in unix seconds.")
    time_resolution_s: float = Field(description="The step of the training log's times.")
    model_events: int = Field(description="How many of a user's newest events the model reads.")
    dense_from: int = Field(description="The history length from which the dense route answers.")
    routes: dict[Route, RouteCard] = Field(description="The model behind each route.")
    actions: list[str] = Field(description="The actions that training saw.")
    features: dict[str, dict[str, str]] = Field(description="The declared item, user and context features, by kind.")
    quality: Quality | None = Field(description="How it did on its log's newest rows; null for model format 1.")
    metrics: list[TierMetrics] = Field(description="Figures against sampled negatives; only for model format 1.")
    trending_items: list[str] = Field(description="The items with most events in about the last two weeks.")


class VersionDrift(BaseModel):
    model_version: str = Field(description="Give it as `version` for its whole report.")
    role: Role = Field(description="What the version does.")
    status: Status = Field(description="Its report's status.")
    moved: list[str] = Field(description="The signals that raise its alarm.")


class Drift(DriftReport):
    store_reachable: bool = Field(description="If false, `feed` is as this worker last saw it.")
    versions: list[VersionDrift] = Field(description="Each version that serves, the active one first.")
