"""Serves what tasks have produced, at /tasks, /save and /results."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import from_json

from picspider.contract.teams import unscoped
from picspider.gateway import schemas
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Services, as_json, problem, read_file
from picspider.gateway.stored_pictures import picture_response
from picspider.storage.layout import is_segment, record_url
from picspider.storage.results import task_id_in
from picspider.storage.store import StoredFile

router = APIRouter()

_BYTES = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}
_QUICKLY_LISTED = 2000


@router.get(
    "/tasks/{task_id}",
    responses=schemas.answers(404, ok=schemas.Record, accepted=schemas.PendingTask),
)
@for_teams
async def task(request: Request, task_id: str) -> Response:
    """Give a task's record, 202 while it is pending, or 404 if it is unknown or long past."""
    services = Services.of(request)
    caller = Caller.of(request)
    pending, record_name = await services.client.locate(task_id)
    record = await services.client.undelivered_reply(task_id)
    if not record and record_name and (stored := await services.results.get(record_name)):
        record = stored.data
    if record and (not caller.team or caller.sees_record(from_json(record))):
        return as_json(record)
    if pending and caller.team:
        # One that has no batch any longer has finished, and its record waits to be packed.
        batch = await services.client.batch_of_pending(task_id)
        pending = batch is None or unscoped(batch)[0] == caller.team.name
    if pending and not record:
        return as_json({"task_id": task_id, "task_result": 0, "message": "accepted"}, 202)
    return problem(
        404,
        "not_found",
        f"No such task is pending or has finished in the last {services.config.task_seconds} s; "
        "/records?task_id=… finds it at any age.",
    )


@router.get(
    "/save/{bucket}/{key}/{file}",
    response_class=Response,
    responses=schemas.answers(404) | {200: _BYTES},
)
@router.head("/save/{bucket}/{key}/{file}", include_in_schema=False)
@for_teams
async def picture(request: Request, bucket: str, key: str, file: str) -> Response:
    """Give a stored picture, byte for byte."""
    return await picture_response(request, bucket, key, file)


@router.get("/results/{bucket}/{date}/", responses=schemas.answers(404, ok=schemas.AddressPage))
@for_teams
async def records(
    request: Request,
    bucket: str,
    date: str,
    after: str = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    """List a page of one day's records, in the order of their ids. `next` is the following page."""
    services = Services.of(request)
    if not (is_segment(bucket) and is_segment(date)):
        return problem(404, "not_found", "No such folder of records.")
    folder = f"{bucket}/{date}"
    files = await _files_in(services, folder, after and f"{after}.json", limit + 1)
    address = record_url(services.config.base_url, folder)
    page = [
        {"task_id": task_id_in(f"{folder}/{file}"), "result_url": f"{address}/{file}"}
        for file in files[:limit]
    ]
    following = None
    if len(files) > limit:
        last = files[limit - 1].removesuffix(".json")
        following = f"{address}/?{urlencode({'after': last, 'limit': limit})}"
    return as_json({"records": page, "next": following})


@router.get(
    "/results/{bucket}/{date}/{task_id}.json", responses=schemas.answers(404, ok=schemas.Record)
)
@for_teams
async def record(request: Request, bucket: str, date: str, task_id: str) -> Response:
    """Give a record's file."""
    services = Services.of(request)
    stored = await read_file(services.results, bucket, date, f"{task_id}.json")
    if not stored and is_segment(bucket) and is_segment(date):
        stored = await _packed_record(services, f"{bucket}/{date}", task_id)
    if not stored:
        return problem(404, "not_found", "No such record; its task may still be pending.")
    return as_json(stored.data, headers={"X-Content-Type-Options": "nosniff"})


async def _packed_record(services: Services, folder: str, task_id: str) -> StoredFile | None:
    if not (services.finder and await services.results.has_packs(folder)):
        return None
    finder = await services.complete_finder()
    found = await finder.ask(lambda index: index.find({"task_id": task_id}, after="", limit=1))
    is_there = found and found[0].name.startswith(f"{folder}/")
    return await services.results.get(found[0].name) if is_there else None


async def _files_in(services: Services, folder: str, after: str, limit: int) -> list[str]:
    """Return a page of the names in a folder of records, from the index if the folder is large."""
    # A folder on a disk has no order, so each page of a large one would mean reading all of it.
    if finder := services.finder:
        with suppress(OSError):
            is_large = await finder.ask(lambda index: index.has_more_than(_QUICKLY_LISTED, folder))
            if (is_large or await services.results.has_packs(folder)) and await finder.catch_up(0):
                found = await finder.ask(
                    lambda index: index.in_folder(folder, after=after, limit=limit)
                )
                return [entry.name.rpartition("/")[2] for entry in found]
    return await services.results.page(folder, after=after, limit=limit)
