"""The pages for people. They are plain files, with nothing from a CDN, so they work offline."""

from importlib.resources import files

from fastapi import APIRouter, Response

from picspider.gateway.services import problem

router = APIRouter(include_in_schema=False)

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_FILES = {file.name: file for file in (files("picspider.gateway") / "static").iterdir()}
# The second line of defence for text from tasks and sites; the first is that it is only ever text.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/")
def dashboard() -> Response:
    return static("dashboard.html")


@router.get("/docs")
def docs() -> Response:
    return static("docs.html")


@router.get("/static/{name}")
def static(name: str) -> Response:
    if name not in _FILES:
        return problem(404, "not_found", "No such file.")
    media_type = _TYPES[name.rpartition(".")[2]]
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=media_type)
