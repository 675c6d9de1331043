"""The endpoints that FastAPI serves: users, items, the model, drift, health, metrics and the pages."""

import asyncio
from collections.abc import Iterator
from copy import deepcopy
from importlib.metadata import version
from typing import Annotated, Any, NoReturn

import msgspec
import numpy as np
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route

from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS
from marsrank.ranker.requests.messages import BadRequestError
from marsrank.ranker.requests.query import Query as RankerQuery
from marsrank.ranker.requests.query import id_text
from marsrank.server.errors import HTTPError
from marsrank.server.ingest_schemas import Deleted, StoredItem
from marsrank.server.pages import add_pages
from marsrank.server.posts import post_path_of
from marsrank.server.service import Service
from marsrank.server.spec import complete_spec
from marsrank.server.status_schemas import Drift, ModelInfo, VersionDrift
from marsrank.server.user_schemas import StoredEvent, User
from marsrank.versions.pointer import POINTER
from marsrank.versions.shelves import SHELVES

TRENDING_ITEMS = 30
TRENDING_RATE = HALF_LIVES_DAYS.index(14)


async def _service(request: Request) -> Service:
    service: Service = request.app.service
    return service


Running = Annotated[Service, Depends(_service)]


async def get_user(user_id: str, service: Running) -> Response:
    """The stored events, oldest first. A user that the store does not know has none."""
    history = await service.store.history(id_text("user_id", user_id))
    events = [StoredEvent(item_id=item, timestamp=ms / 1000, action=act or None) for ms, item, act in history.events()]
    route = service.versions.choose(RankerQuery(user_id, [], 0, history=history)).ranker.route(history)
    return _json(User(user_id=user_id, history_length=len(history), route=route, events=events))


async def delete_user(user_id: str, service: Running) -> Response:
    """Removes the history at once, and the journal's records within ten minutes. No import brings them back."""
    return _json(await service.writer.delete_user(id_text("user_id", user_id)))


async def get_item(item_id: str, service: Running) -> Response:
    """The item's stored attributes."""
    if item := await service.writer.get_item(id_text("item_id", item_id)):
        return _json(item)
    raise HTTPError(404, "the store has no such item, or it was deleted", "item_id")


async def delete_item(item_id: str, service: Running) -> Response:
    """Keeps the item out of every list. It stays in histories, and posting it again brings it back."""
    return _json(await service.writer.delete_item(id_text("item_id", item_id)))


async def get_model(request: Request, service: Running) -> ModelInfo:
    """The versions that serve, and what the active one's scores mean."""
    versions = service.versions
    active, card, featuriser = versions.active, versions.active.card, versions.active.card.featuriser
    groups = {"item": featuriser.item, "user": featuriser.user, "context": featuriser.context}
    return ModelInfo(
        model_version=active.name,
        model_digest=active.digest,
        canary=versions.canary.name if versions.canary else None,
        canary_share=versions.canary_share,
        shadow=versions.shadow.name if versions.shadow else None,
        refused=versions.refusals.get(POINTER),
        shelves={shelf: [arm.name for arm in arms if arm.name] for shelf, arms in versions.shelves.arms.items()},
        shelves_refused=versions.refusals.get(SHELVES),
        store_reachable=service.store.reachable and service.store.replica.is_loaded,
        read_only=request.state.read_only,
        calibrated=card.labelled,
        score_meaning=card.score_meaning,
        trained_until=card.trained_until_ms / 1000,
        time_resolution_s=featuriser.resolution_ms / 1000,
        model_events=featuriser.model_events,
        dense_from=active.ranker.model.dense_from,
        routes=card.routes,
        actions=featuriser.actions,
        features={name: {feature.name: feature.kind for feature in group.features} for name, group in groups.items()},
        quality=card.quality,
        metrics=card.metrics,
        trending_items=_trending(service.store.catalog),
    )


async def get_drift(
    service: Running,
    version: Annotated[
        str | None, Query(description="Another version that serves, in place of the active one.")
    ] = None,
) -> Drift:
    """What has moved since training, and what to do about it."""
    watched = await service.watched()
    reports = {one.drift.model_version: one.drift for one in watched}
    if version and version not in reports:
        raise BadRequestError("version", f"is not being served; these are: {', '.join(reports)}")
    each = [VersionDrift.model_validate({"role": one.role, **dict(one.drift)}) for one in watched]
    report = reports[version] if version else watched[0].drift
    return Drift(**dict(report), store_reachable=service.store.reachable, versions=each)


async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


async def readyz(service: Running) -> dict[str, str]:
    """A model and the catalogue are loaded. It stays ready if the store fails later, since the fallback answers."""
    if not service.store.replica.is_loaded:
        raise HTTPError(503, str(service.store.not_reached()))
    return {"status": "ready", "model_version": service.versions.active.name}


async def metrics(service: Running) -> PlainTextResponse:
    """Prometheus metrics, summed over workers."""
    page = await service.metrics_page()
    return PlainTextResponse(await asyncio.to_thread(page.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)


ROUTES: list[tuple[str, str, Any]] = [
    ("GET", "/v1/users/{user_id:text}", get_user),
    ("DELETE", "/v1/users/{user_id:text}", delete_user),
    ("GET", "/v1/items/{item_id:text}", get_item),
    ("DELETE", "/v1/items/{item_id:text}", delete_item),
    ("GET", "/v1/model", get_model),
    ("GET", "/v1/drift", get_drift),
    ("GET", "/healthz", healthz),
    ("GET", "/readyz", readyz),
]
# These answers are msgspec's, like the POSTs', so FastAPI cannot describe them.
STRUCT_ANSWERS = {"get_user": User, "delete_user": Deleted, "get_item": StoredItem, "delete_item": Deleted}


class AnyText(PathConvertor):
    regex = r"[\s\S]*"


class Api(FastAPI):
    def __init__(self, service: Service) -> None:
        super().__init__(
            title="marsrank",
            version=version("marsrank"),
            lifespan=lambda _: service.running(),
            # FastAPI's own pages load their scripts from a CDN.
            docs_url=None,
            redoc_url=None,
            # Its spans would carry paths, and so user ids, to any exporter that the environment names.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers={HTTPException: _raise_again},
        )
        self.service = service
        register_url_convertor("text", AnyText())
        for method, path, endpoint in ROUTES:
            self.add_api_route(path, endpoint, methods=[method], operation_id=endpoint.__name__)
        self.add_api_route("/metrics", metrics, response_class=PlainTextResponse, operation_id="metrics")
        add_pages(self)

    def openapi(self) -> dict[str, Any]:
        return complete_spec(deepcopy(super().openapi()), STRUCT_ANSWERS, self.service.settings)

    def methods_of(self, path: str) -> list[str]:
        """Every method that the path takes. Starlette would name only those of the first route that matches."""
        methods = {method for route in self._matching(path) for method in getattr(route, "methods", ["GET"])}
        return sorted(methods.union(["HEAD"] * ("GET" in methods), ["POST"] * bool(post_path_of(path))))

    def template_of(self, path: str) -> str | None:
        """The path with no id in it, or None if no endpoint takes it."""
        return post_path_of(path) or next((route.path_format for route in self._matching(path)), None)

    def _matching(self, path: str) -> Iterator[Route | Mount]:
        return (route for route in self.routes if isinstance(route, Route | Mount) and route.path_regex.match(path))


async def _raise_again(request: Request, error: Exception) -> NoReturn:
    """The application around this one answers every error."""
    raise error


def _json(answer: msgspec.Struct) -> Response:
    return Response(msgspec.json.encode(answer), media_type="application/json")


def _trending(catalog: Catalog) -> list[str]:
    rows = np.flatnonzero(catalog.items.listed[1 : len(catalog.items.ids)]) + 1
    counts = catalog.trend.counts[rows, TRENDING_RATE]
    if len(rows) > TRENDING_ITEMS:
        top = np.argpartition(-counts, TRENDING_ITEMS)[:TRENDING_ITEMS]
        rows, counts = rows[top], counts[top]
    return [catalog.items.ids[row] for row in rows[np.argsort(-counts, kind="stable")]]
