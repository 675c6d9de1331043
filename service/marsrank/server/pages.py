"""The console and the API reference."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")
# The pages may load nothing but their own files, and no other page may frame them.
PAGE_HEADERS = {"content-security-policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"}


def add_pages(api: FastAPI) -> None:
    api.mount("/static", StaticFiles(directory=STATIC))
    api.add_api_route("/", _console, include_in_schema=False)
    api.add_api_route("/docs", _docs, include_in_schema=False)


async def _console() -> FileResponse:
    return FileResponse(STATIC / "console.html", headers=PAGE_HEADERS)


async def _docs() -> FileResponse:
    return FileResponse(STATIC / "docs.html", headers=PAGE_HEADERS)
