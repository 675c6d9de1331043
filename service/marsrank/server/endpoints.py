"""The routes that are called less often: users, the model, drift, health and metrics."""

import asyncio
from itertools import islice
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor

from marsrank.monitoring.drift import DriftReport
from marsrank.ranker.messages import BadRequestError
from marsrank.ranker.query import id_text
from marsrank.ranker.routes import Route
from marsrank.server.service import Service
from marsrank.versions.card import RouteCard, TierMetrics

TRENDING_ITEMS = 30
TRENDING_RATE = 3  # the half-life of 14 days


class AnyText(PathConvertor):
    regex = r"[\s\S]*"


class StoredEvent(BaseModel):
    item_id: str
    timestamp: float
    action: str | None


class User(BaseModel):
    user_id: str
    history_length: int
    route: Route
    events: list[StoredEvent]


class Deleted(BaseModel):
    deleted: bool


class ModelInfo(BaseModel):
    model_version: str
    canary: str | None
    canary_share: float
    shadow: str | None
    refused: str | None
    calibrated: bool
    score_meaning: str
    trained_until: float
    time_resolution_s: float
    model_events: int
    dense_from: int
    routes: dict[Route, RouteCard]
    actions: list[str]
    features: dict[str, dict[str, str]]
    metrics: list[TierMetrics]
    trending_items: list[str]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]


async def get_user(user_id: str, service: Running) -> User:
    """The stored events, oldest first. A user that the store does not know has none."""
    history = await service.store.history(id_text("user_id", user_id))
    events = [StoredEvent(item_id=item, timestamp=ms / 1000, action=act or None) for ms, item, act in history.events()]
    route = service.roster.choose(user_id).ranker.route(history)
    return User(user_id=user_id, history_length=len(history), route=route, events=events)


async def delete_user(user_id: str, service: Running) -> Deleted:
    """Removes the history at once. A repeated import or an export does not bring it back."""
    await service.writer.delete_user(id_text("user_id", user_id))
    return Deleted(deleted=True)


async def get_model(service: Running) -> ModelInfo:
    """The versions that serve, and what the active one's scores mean."""
    roster = service.roster
    model, card, featuriser = (
        roster.active.ranker.model,
        roster.active.monitor.card,
        roster.active.monitor.card.featuriser,
    )
    scopes = {"item": featuriser.item, "user": featuriser.user, "context": featuriser.context}
    return ModelInfo(
        model_version=model.version,
        canary=roster.canary.ranker.model.version if roster.canary else None,
        canary_share=roster.canary_share,
        shadow=roster.shadow.ranker.model.version if roster.shadow else None,
        refused=roster.refusal,
        calibrated=card.labelled,
        score_meaning=card.score_meaning,
        trained_until=card.trained_until_ms / 1000,
        time_resolution_s=featuriser.resolution_ms / 1000,
        model_events=featuriser.model_events,
        dense_from=model.dense_from,
        routes=card.routes,
        actions=featuriser.actions,
        features={name: {feature.name: feature.kind for feature in scope.features} for name, scope in scopes.items()},
        metrics=card.metrics,
        trending_items=_trending(service),
    )


def _trending(service: Service) -> list[str]:
    catalog = service.store.catalog
    counts = catalog.trend.counts[: len(catalog.items.ids), TRENDING_RATE]
    if not counts.any():
        return list(islice(catalog.items.rows, TRENDING_ITEMS))
    top = np.argpartition(counts, -min(TRENDING_ITEMS, len(counts)))[-TRENDING_ITEMS:]
    return [catalog.items.ids[row] for row in top[np.argsort(-counts[top])] if row]


async def get_drift(service: Running, version: str | None = None) -> DriftReport:
    """What has moved since training and what to do, for the active version or for a canary or a shadow."""
    serving = service.roster.loaded.get(version) if version else service.roster.active
    if not serving:
        raise BadRequestError("version", f"is not being served; these are: {', '.join(service.roster.loaded)}")
    return service.drift(serving)


async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


async def readyz(service: Running) -> dict[str, str]:
    """A model is loaded. The store is not asked: without it the fallback still answers."""
    return {"status": "ready", "model_version": service.roster.active.ranker.model.version}


async def metrics(service: Running) -> Response:
    """Prometheus metrics, summed over workers."""
    return Response(await asyncio.to_thread(service.metrics_page().render), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def build_router() -> APIRouter:
    register_url_convertor("text", AnyText())
    router = APIRouter()
    routes: list[tuple[str, str, Any]] = [
        ("GET", "/v1/users/{user_id:text}", get_user),
        ("DELETE", "/v1/users/{user_id:text}", delete_user),
        ("GET", "/v1/model", get_model),
        ("GET", "/v1/drift", get_drift),
        ("GET", "/healthz", healthz),
        ("GET", "/readyz", readyz),
    ]
    for method, path, endpoint in routes:
        router.add_api_route(path, endpoint, methods=[method], operation_id=endpoint.__name__)
    router.add_api_route("/metrics", metrics, response_class=PlainTextResponse, operation_id="metrics")
    return router
