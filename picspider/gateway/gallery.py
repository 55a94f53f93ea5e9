"""The dashboard's pictures. These routes serve that page alone, and may change with it."""

import asyncio
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import from_json

from picspider.broker.gallery import latest_pictures
from picspider.contract.outcomes import TaskError
from picspider.gateway.records import Cursor
from picspider.gateway.services import Services, as_json, problem, read_file
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import format_of, read_header
from picspider.storage.layout import escape, picture_name_in, unescape

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_BUCKETS_SEARCHED, _BUCKETS_LISTED = 200, 5000
_PICTURES_FOUND, _PAGE = 100, 24
_THUMBNAIL_SIDE, _PREVIEW_SIDE = 320, 1600


@router.get("/buckets")
async def buckets(request: Request) -> Response:
    """Those that have pictures. The ones with the latest come first, in case there are too many."""
    services = Services.of(request)
    folders = await services.pictures.folders()
    latest = [
        name for name in await latest_pictures(services.client.redis) if escape(name) in folders
    ]
    return as_json(list(dict.fromkeys([*latest, *map(unescape, folders)]))[:_BUCKETS_LISTED])


@router.get("/gallery")
async def gallery(request: Request, bucket: str, after: Cursor = "") -> Response:
    """A page of a bucket's pictures, newest first."""
    catalog = await Services.of(request).complete_catalog()
    entries = await catalog.ask(lambda index: index.pictures(bucket, after=after, limit=_PAGE + 1))
    found = [
        from_json(one)["data"] async for some in catalog.bodies(entries[:_PAGE]) for one in some
    ]
    return as_json(
        {
            "pictures": [
                _described(picture_name_in(data["src"])) | {"version": data["sha256"][:16]}
                for data in found
            ],
            "following": entries[_PAGE - 1].cursor if len(entries) > _PAGE else None,
        }
    )


@router.get("/pictures")
async def pictures(
    request: Request, key: Annotated[str, Query(min_length=1)], bucket: str = ""
) -> Response:
    """A key's pictures, in one bucket or in any. It needs no index."""
    store = Services.of(request).pictures
    buckets = [escape(bucket)] if bucket else await store.folders()
    folders = [f"{bucket}/{escape(key)}" for bucket in buckets[:_BUCKETS_SEARCHED]]
    pages = await asyncio.gather(*(store.page(folder, limit=_PICTURES_FOUND) for folder in folders))
    found = [
        _described(f"{folder}/{file}")
        for folder, files in zip(folders, pages, strict=True)
        for file in files
    ]
    return as_json(
        {
            "pictures": found[:_PICTURES_FOUND],
            "is_partial": len(buckets) > len(folders) or len(found) >= _PICTURES_FOUND,
        }
    )


@router.get("/thumbnails/{bucket}/{key}/{file}")
async def thumbnail(
    request: Request, bucket: str, key: str, file: str, large: bool = False, version: str = ""
) -> Response:
    """A JPEG, since browsers show neither TIFF nor HEIC. Only one with a `version` is cached."""
    services = Services.of(request)
    side = _PREVIEW_SIDE if large else _THUMBNAIL_SIDE
    conversion = Conversion("jpeg", 80, side, "keep_ratio_largest", services.config.max_pixels)
    # One at a time, so that a gallery costs the gateway's callers little.
    async with services.thumbnail_turn:
        stored = await read_file(services.pictures, bucket, key, file)
        small = await asyncio.to_thread(_shrunk, stored.data, conversion) if stored else None
    if not small:
        return problem(404, "not_found", "No such picture, or it can't be decoded.")
    caching = "private, max-age=86400" if version else "no-store"
    return Response(small, headers={"Cache-Control": caching}, media_type="image/jpeg")


def _shrunk(data: bytes, conversion: Conversion) -> bytes | None:
    try:
        header = read_header(data, format_of(data), conversion.max_pixels)
        return conversion.apply(data, header.format)[0]
    except (TaskError, OSError):
        return None


def _described(name: str) -> dict[str, Any]:
    bucket, key, _ = map(unescape, name.split("/"))
    return {"bucket": bucket, "key": key, "path": quote(name)}
