"""Serves the pages for people. They take nothing from a CDN, so they work offline."""

import stat

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from picspider.gateway.callers import for_teams
from picspider.gateway.services import problem
from picspider.storage.layout import is_segment

router = APIRouter(include_in_schema=False)

_FILES = StaticFiles(packages=[("picspider.gateway", "static")])
# The second line of defence for text from tasks and sites; the first is that it is only ever text.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/")
@for_teams
def dashboard() -> Response:
    """Serve the dashboard's page."""
    return static("dashboard.html")


@router.get("/docs")
@for_teams
def docs() -> Response:
    """Serve the page that documents the API."""
    return static("docs.html")


@router.get("/static/{name:path}")
def static(name: str) -> Response:
    """Serve one of the pages' scripts, styles or icons."""
    path, found = _FILES.lookup_path(name) if all(map(is_segment, name.split("/"))) else ("", None)
    if not (found and stat.S_ISREG(found.st_mode)):
        return problem(404, "not_found", "No such file.")
    return FileResponse(path, headers=_HEADERS, stat_result=found)
