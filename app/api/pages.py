"""The files of the status page and of the API's page. They need no key, and hold no data."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import RedirectResponse

_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "cache-control": "no-cache",  # or an upgrade could mix old and new scripts
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
served = APIRouter(include_in_schema=False)


@served.get("/ui")
async def status_page() -> Response:
    return _file("status.html")


@served.get("/docs")
async def docs_page() -> Response:
    return _file("docs.html")


@served.get("/ui/")
async def status_page_with_slash() -> Response:
    """The pages' links are relative, so that they work behind a path prefix."""
    return RedirectResponse("../ui")


@served.get("/docs/")
async def docs_page_with_slash() -> Response:
    return RedirectResponse("../docs")


@served.get("/ui/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _contents():
        raise HTTPException(404)
    return _file(name)


def _file(name: str) -> Response:
    return Response(_contents()[name], 200, _HEADERS, _MEDIA_TYPES[name.rpartition(".")[2]])


@cache
def _contents() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files("app.api") / "static").iterdir()}
