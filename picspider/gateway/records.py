"""Serves records from the index, at /records, and a day's records in one stream."""

from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from picspider.contract.records import encode
from picspider.gateway import schemas
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Services, as_json_lines, problem
from picspider.storage.layout import is_segment

router = APIRouter()

Cursor = Annotated[str, Query(pattern=r"^(\d+\.\d+ .*)?$")]


@router.get("/records", responses=schemas.answers(400, ok=schemas.RecordPage))
@for_teams
async def find_records(
    request: Request,
    bucket: str = "",
    key: str = "",
    url: str = "",
    task_id: str = "",
    after: Cursor = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    """Find the records of a `key`, a `url` or a `task_id`, newest first. `bucket` narrows them."""
    if not (key or url or task_id):
        return problem(400, "bad_field", "Give `key`, `url` or `task_id`.")
    services = Services.of(request)
    finder = await services.complete_finder()
    given = {"bucket": bucket, "key": key, "url": url, "task_id": task_id}
    wanted = {field: text for field, text in given.items() if text}
    is_seen = Caller.of(request).sees_file
    entries = await finder.ask(
        lambda index: index.find(wanted, after=after, limit=limit + 1, is_seen=is_seen)
    )
    following = None
    if len(entries) > limit:
        query = urlencode(wanted | {"after": entries[limit - 1].cursor, "limit": limit})
        following = f"{services.config.base_url}/records?{query}"

    # In parts, since a page's record may be 64 MiB.
    async def parts() -> AsyncIterator[bytes]:
        yield b'{"records":['
        comma = b""
        async for bodies in finder.bodies(entries[:limit]):
            yield comma + b",".join(bodies)
            comma = b","
        yield b'],"next":' + encode(following) + b"}"

    return StreamingResponse(parts(), media_type="application/json")


@router.get(
    "/results/{bucket}/{date}.jsonl",
    response_class=StreamingResponse,
    responses=schemas.json_lines(404),
)
@for_teams
async def day_of_records(request: Request, bucket: str, date: str) -> Response:
    """Give the records of the tasks that a bucket accepted on one day, as JSON Lines."""
    if not (is_segment(bucket) and is_segment(date)):
        return problem(404, "not_found", "No such folder of records.")
    finder = await Services.of(request).complete_finder()
    lines = finder.lines_in_folder(f"{bucket}/{date}")
    return as_json_lines(request, lines)
