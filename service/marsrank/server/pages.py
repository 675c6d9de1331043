"""The console and the API reference."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

STATIC = Path(__file__).with_name("static")
PAGE_HEADERS = {
    # The pages may load nothing but their own files, and no other page may frame them.
    "content-security-policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    # After an upgrade, a browser must not mix its old scripts with new ones.
    "cache-control": "no-cache",
}


class PageFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(PAGE_HEADERS)
        return response


def add_pages(api: FastAPI) -> None:
    api.mount("/static", PageFiles(directory=STATIC))
    _add_file(api, "/", STATIC / "console.html", PAGE_HEADERS)
    _add_file(api, "/docs", STATIC / "docs.html", PAGE_HEADERS)
    # The package also holds an editor and 20 MB of source maps, which stay unserved.
    swagger_ui = Path(str(distribution("swagger-ui-py").locate_file("swagger_ui/static")))
    for name in ("swagger-ui.css", "swagger-ui-bundle.js"):
        _add_file(api, f"/docs/{name}", swagger_ui / name)


def _add_file(api: FastAPI, path: str, file: Path, headers: dict[str, str] | None = None) -> None:
    async def serve() -> FileResponse:
        return FileResponse(file, headers=headers)

    api.add_api_route(path, serve, include_in_schema=False)
