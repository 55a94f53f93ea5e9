"""Gives the dashboard its pictures. These routes may change with that page."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import from_json

from picspider.archive.batch_records import shown_cells_of
from picspider.archive.finder import RecordFinder
from picspider.archive.index import IndexEntry
from picspider.broker.gallery import latest_pictures
from picspider.contract.records import Record
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Services, as_json
from picspider.gateway.stored_pictures import thumbnail_response
from picspider.storage.layout import escape, picture_name_in, unescape

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_BUCKETS_SEARCHED, _BUCKETS_LISTED = 200, 5000
_PICTURES_FOUND, _PAGE, _MOST_COUNTED = 100, 24, 100_000
_THUMBNAIL_SIDE, _PREVIEW_SIDE = 320, 1600


@router.get("/buckets")
@for_teams
async def buckets(request: Request) -> Response:
    """Give the buckets that have pictures, those with the latest first."""
    services = Services.of(request)
    folders = await _folders_for(request)
    latest = [
        name for name in await latest_pictures(services.client.redis) if escape(name) in folders
    ]
    return as_json(list(dict.fromkeys([*latest, *map(unescape, folders)]))[:_BUCKETS_LISTED])


@router.get("/gallery")
@for_teams
async def gallery(
    request: Request,
    bucket: Annotated[str, Query(min_length=1)],
    page: Annotated[int, Query(ge=1, le=_MOST_COUNTED // _PAGE + 1)] = 1,
) -> Response:
    """Give a page of a bucket's pictures, newest first."""
    finder = await Services.of(request).complete_finder()
    start = (page - 1) * _PAGE
    entries = await finder.ask(lambda index: index.pictures(bucket, start=start, limit=_PAGE))
    count = await finder.ask(lambda index: index.count_pictures(bucket, most=_MOST_COUNTED))
    found = list(map(_picture_of, await _records_of(finder, entries)))
    return as_json(
        {"pictures": found, "count": count, "has_more": count == _MOST_COUNTED, "page_size": _PAGE}
    )


@router.get("/batch/pictures")
@for_teams
async def pictures_of_batch(request: Request, name: str) -> Response:
    """Give a batch's latest pictures, and the columns that they can be named by."""
    finder, caller = await Services.of(request).complete_finder(), Caller.of(request)
    entries = await finder.ask(lambda index: index.latest_of_batch(caller.batch(name), 2 * _PAGE))
    records = await _records_of(finder, entries)
    stored = [one for one in records if one["data"]["src"] and caller.sees(one["bucket"])]
    pictures = {one["data"]["src"]: _picture_of(one) for one in stored}
    columns = dict.fromkeys(column for one in stored for column in shown_cells_of(one))
    return as_json({"pictures": list(pictures.values())[:_PAGE], "columns": list(columns)})


@router.get("/pictures")
@for_teams
async def pictures(
    request: Request, key: Annotated[str, Query(min_length=1)], bucket: str = ""
) -> Response:
    """Give a key's pictures, in one bucket or in any. It needs no index."""
    store = Services.of(request).pictures
    buckets = [escape(bucket)] if bucket else await _folders_for(request)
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
@for_teams
async def thumbnail(
    request: Request, bucket: str, key: str, file: str, large: bool = False, version: str = ""
) -> Response:
    """Give a small copy of a picture. Only one with a `version` is cached."""
    side = _PREVIEW_SIDE if large else _THUMBNAIL_SIDE
    response = await thumbnail_response(request, bucket, key, file, width=side, height=side)
    response.headers["Cache-Control"] = "private, max-age=86400" if version else "no-store"
    return response


async def _folders_for(request: Request) -> list[str]:
    return list(filter(Caller.of(request).sees_file, await Services.of(request).pictures.folders()))


async def _records_of(finder: RecordFinder, entries: Sequence[IndexEntry]) -> list[Record]:
    return [from_json(one) async for some in finder.bodies(entries) for one in some]


def _picture_of(record: Record) -> dict[str, Any]:
    data = record["data"]
    meta = {name.casefold(): cell for name, cell in (record["meta"] or {}).items()}
    facts = {"version": data["sha256"][:16], "width": data["width"], "height": data["height"]}
    label = next(filter(None, map(meta.get, ("sku", "id", "title", "name"))), None)
    return _described(picture_name_in(data["src"])) | facts | {"label": label and str(label)[:200]}


def _described(name: str) -> dict[str, Any]:
    bucket, key, _ = map(unescape, name.split("/"))
    return {"bucket": bucket, "key": key, "path": quote(name)}
