"""The FastAPI application."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from marsrank.ranker.messages import BadRequestError
from marsrank.server.endpoints import build_router
from marsrank.server.front import Front
from marsrank.server.replies import problem_body, to_refusal
from marsrank.server.service import Service
from marsrank.server.spec import complete_spec
from marsrank.store.store import StoreError

STATIC = Path(__file__).with_name("static")
# The pages may load nothing but their own files, and no other page may frame them.
PAGE_HEADERS = {"content-security-policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"}


class App(FastAPI):
    def __init__(self, service: Service) -> None:
        super().__init__(
            title="marsrank",
            version=version("marsrank"),
            description="Scores candidates for a user, at this moment.",
            lifespan=_lifespan,
            # FastAPI's own pages load their scripts from a CDN.
            docs_url=None,
            redoc_url=None,
            # Its spans would carry paths, and so user ids, to any exporter that the environment names.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers={BadRequestError: _refuse, StoreError: _refuse},
        )
        self.state.service = service
        self.include_router(build_router())
        self.mount("/static", StaticFiles(directory=STATIC))
        self.add_api_route("/", _console, include_in_schema=False)
        self.add_api_route("/docs", _docs, include_in_schema=False)
        self._front = Front(service, super().__call__)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith("/v1/"):
            await self._front(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        settings = self.state.service.settings
        return complete_spec(deepcopy(super().openapi()), needs_key=bool(settings.api_key or settings.read_key))


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with app.state.service.running():
        # What exists by now stays, and a full collection over it would pause requests for tens of milliseconds.
        gc.freeze()
        # Requests leave few cycles, and by default a long queue of them is searched again and again.
        gc.set_threshold(50_000)
        yield


async def _refuse(request: Request, error: Exception) -> Response:
    refusal = to_refusal(error)
    return Response(problem_body(refusal), refusal.status, media_type="application/json")


async def _console() -> FileResponse:
    return FileResponse(STATIC / "console.html", headers=PAGE_HEADERS)


async def _docs() -> FileResponse:
    return FileResponse(STATIC / "docs.html", headers=PAGE_HEADERS)
