"""What needs no token, since it says nothing of the repository: health and the page."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

from ramet.server.responses import Health
from ramet.server.state import CurrentServer

router = APIRouter()

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.name: file for file in (files("ramet.server") / "static").iterdir()}


@router.get("/health", tags=["access"])
async def health() -> Health:
    """Whether the server is up."""
    return Health(status="ok")


@router.get("/", include_in_schema=False)
def dashboard(server: CurrentServer) -> Response:
    page = _FILES["index.html"].read_text(encoding="utf-8")
    return Response(page.replace("{prefix}", server.options.prefix), media_type="text/html")


@router.get("/static/{name}", include_in_schema=False)
def dashboard_file(name: str) -> Response:
    media_type = _MEDIA_TYPES.get(PurePath(name).suffix)
    if not (media_type and name in _FILES):
        raise HTTPException(404)
    return Response(_FILES[name].read_bytes(), media_type=media_type)
