"""What the dashboard asks for. These routes serve that page alone, and may change with it."""

import asyncio
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from picspider.broker.failures import FailureFilter, retry_failures
from picspider.broker.gallery import latest_pictures
from picspider.broker.receipts import PACE_SLOTS
from picspider.broker.stats import all_queue_stats
from picspider.contract.outcomes import TaskError
from picspider.gateway.services import Services, as_json, problem, read_file
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import format_of, read_header
from picspider.storage.layout import escape, unescape

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_BUCKETS_SEARCHED = 200
_PICTURES_FOUND = 100
# Made one at a time and within this limit, so that a gallery costs the gateway's callers little.
_THUMBNAIL = Conversion("jpeg", 80, 320, "keep_ratio_largest", max_pixels=64_000_000)


class RetryRequest(BaseModel):
    """The group of failures that the dashboard asks to retry."""

    spider: str
    reason: str
    host: str | None = None


@router.get("/overview")
async def overview(request: Request) -> Response:
    client = Services.of(request).client
    galleries = await latest_pictures(client.redis)
    return as_json(
        {
            "queues": await all_queue_stats(client.queues, pace_slots=PACE_SLOTS),
            "galleries": [
                {"bucket": bucket, "pictures": [_described(name) for name in names]}
                for bucket, names in galleries.items()
            ],
        }
    )


@router.post("/retry")
async def retry(request: Request, group: RetryRequest) -> Response:
    queues = Services.of(request).client.queues
    if group.spider not in queues:
        return problem(404, "not_found", "No such spider.")
    selection = FailureFilter(reason=group.reason, host=group.host)
    return as_json(await retry_failures(queues[group.spider], selection))


@router.get("/pictures")
async def pictures(
    request: Request, key: Annotated[str, Query(min_length=1)], bucket: str = ""
) -> Response:
    """A key's pictures, in one bucket or in any."""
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
async def thumbnail(request: Request, bucket: str, key: str, file: str) -> Response:
    """Small, and a JPEG, since browsers show neither TIFF nor HEIC."""
    services = Services.of(request)
    async with services.thumbnail_turn:
        stored = await read_file(services.pictures, bucket, key, file)
        small = await asyncio.to_thread(_shrunk, stored.data) if stored else None
    if not small:
        return problem(404, "not_found", "No such picture, or it is too large to preview.")
    return Response(
        small, headers={"Cache-Control": "private, max-age=300"}, media_type="image/jpeg"
    )


def _shrunk(data: bytes) -> bytes | None:
    try:
        header = read_header(data, format_of(data), _THUMBNAIL.max_pixels)
        return _THUMBNAIL.apply(data, header.format)[0]
    except (TaskError, OSError):
        return None


def _described(name: str) -> dict[str, str]:
    bucket, key, _ = map(unescape, name.split("/"))
    return {"bucket": bucket, "key": key, "path": quote(name)}
