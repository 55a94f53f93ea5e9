"""Serves the routes that take a list into a batch, and give its pictures and failures back."""

import asyncio
import itertools
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from pydantic_core import from_json
from redis.exceptions import RedisError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from picspider.archive.batch_archive import DEFAULT_NAME, write_archive
from picspider.archive.batch_failures import write_failures
from picspider.archive.listings import STATE_FOLDER
from picspider.broker.client import new_ticket
from picspider.broker.scripts import ADD_AT_ONCE
from picspider.config import ConfigError
from picspider.contract.batches import BatchChanges
from picspider.contract.problems import describe_problems
from picspider.contract.teams import unscoped
from picspider.gateway import schemas
from picspider.gateway.batches import Name, known_finder
from picspider.gateway.callers import Caller, for_teams, team_of_tasks
from picspider.gateway.helper import output_of
from picspider.gateway.limits import BodyRefused
from picspider.gateway.services import Refusal, Services, as_json, problem
from picspider.lists.uploads import ListForm, ListSummary, read_upload
from picspider.storage.scratch import scratch_folder

router = APIRouter(prefix="/batches")

_FILE = {"type": "string", "format": "binary", "description": "In any format of a list."}
_REPEATED_FIELDS = ("url_column",)


def _documented_form() -> dict[str, Any]:
    schema = ListForm.model_json_schema()
    schema["properties"] = {"file": _FILE} | schema["properties"]
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }


def _a_file(kind: str, description: str) -> dict[int | str, dict[str, Any]]:
    content = {kind: {"schema": {"type": "string", "format": "binary"}}}
    return schemas.answers(400, 404) | {200: {"description": description, "content": content}}


@router.post(
    "/{name}/list",
    status_code=202,
    openapi_extra=_documented_form(),
    responses=schemas.answers(400, 429, ok=ListSummary, accepted=ListSummary),
)
@for_teams
async def upload_list(request: Request, name: Name) -> Response:
    """Queue a list's rows in a batch. Nothing is queued unless the whole list can be read.

    With `preview=1` it queues nothing, and gives the columns and the first rows as understood.
    """
    services, team = Services.of(request), await team_of_tasks(request)
    with scratch_folder() as folder:
        form, path = await _saved_form(request, folder)
        async with services.turns_of(Caller.of(request).acts_for):
            reading = output_of(
                read_upload,
                config=services.config,
                form=form,
                path=path,
                batch=unscoped(name)[1],
                team=team,
                key_folder=_key_folder_of(services, name),
                tasks_file=folder / "tasks",
            )
            summary = ListSummary.model_validate_json(b"".join([one async for one in reading]))
        if summary.error:
            status = 403 if summary.error["reason"] == "forbidden" else 400
            return as_json(summary, status)
        if form.preview:
            return as_json(summary)
        async with services.room_for(team, summary.queued):
            await services.batches.change(name, BatchChanges())
            if trouble := await _queue_all(services, name, folder / "tasks"):
                return trouble
    if form.close:
        await services.batches.act(name, "close", seconds=0)
    return as_json(summary, 202)


@router.get(
    "/{name}/pictures.zip",
    response_class=StreamingResponse,
    responses=_a_file(
        "application/octet-stream", "A zip file of the pictures, and `manifest.csv`."
    ),
)
@for_teams
async def batch_archive(
    request: Request,
    batch: Name,
    template: Annotated[str, Query(alias="name", description="As `--name`.")] = DEFAULT_NAME,
) -> Response:
    """Download the pictures that a batch has stored so far, under names from its columns."""
    team = Caller.of(request).team
    return await _download(request, batch, ".zip", write_archive, template=template, team=team)


@router.get(
    "/{name}/failures.csv",
    response_class=StreamingResponse,
    responses=_a_file("text/csv", "A list."),
)
@for_teams
async def batch_failures(request: Request, name: Name) -> Response:
    """Download the rows that have failed, as a list that can be mended and sent again."""
    key_folder = _key_folder_of(Services.of(request), name)
    return await _download(request, name, "-failures.csv", write_failures, key_folder=key_folder)


async def _download(
    request: Request, batch: str, ending: str, write: Callable[..., None], **arguments: Any
) -> Response:
    services = Services.of(request)
    await known_finder(services, batch)

    async def chunks() -> AsyncIterator[bytes]:
        writing = output_of(write, config=services.config, batch=batch, **arguments)
        async with services.turns_of(Caller.of(request).acts_for), aclosing(writing):
            async for chunk in writing:
                yield chunk

    async def joined(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield first
        async for chunk in rest:
            yield chunk

    try:
        first = await anext(rest := chunks())
    except ConfigError as error:
        raise Refusal(400, "bad_field", str(error)) from None
    file = quote(unscoped(batch)[1][:100].replace("/", "_") + ending, safe="")
    return StreamingResponse(
        joined(first, rest),
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{file}"},
        media_type="application/zip" if ending == ".zip" else "text/csv; charset=utf-8",
    )


async def _saved_form(request: Request, folder: Path) -> tuple[ListForm, Path | None]:
    """Return a request's fields, and where its file has been put."""
    given: dict[str, Any] = {"preview": request.query_params.get("preview") or False}
    path = None
    try:
        async with request.form(max_files=1, max_fields=100) as fields:
            for field, value in fields.multi_items():
                field = field.replace("-", "_")
                if isinstance(value, UploadFile):
                    # Only its ending is kept, which can tell its format.
                    ending = "".join(Path(value.filename or "").suffixes[-2:])
                    path = (
                        folder / f"list{ending if ending.replace('.', '').isalnum() else ''}"[:20]
                    )
                    with path.open("wb") as file:
                        await asyncio.to_thread(shutil.copyfileobj, value.file, file)
                elif value and field in _REPEATED_FIELDS:
                    given.setdefault(field, []).append(value)
                elif value:
                    given[field] = value
        form = ListForm.model_validate(given)
    except BodyRefused:
        raise
    except HTTPException as error:
        raise Refusal(400, "bad_field", f"The form can't be read. {error.detail}") from None
    except ValidationError as error:
        raise Refusal(400, "bad_field", describe_problems(error)) from None
    if bool(path) == bool(form.url):
        raise Refusal(400, "bad_field", "Send a multipart form with either a `file` or a `url`.")
    return form, path


async def _queue_all(services: Services, batch: str, tasks: Path) -> Response | None:
    """Queue the tasks in a file, and return the answer if that has stopped short."""
    cancelled, queued = await services.batches.last_cancelled(batch), 0
    with tasks.open("rb") as file:
        try:
            while lines := list(itertools.islice(file, ADD_AT_ONCE)):
                parts = (line.rstrip().split(b"\t", 2) for line in lines)
                for spider, group in itertools.groupby(parts, itemgetter(0)):
                    tickets = [
                        new_ticket(message, from_json(host), batch=batch)
                        for _, host, message in group
                    ]
                    await services.client.submit(spider.decode(), tickets)
                    queued += len(tickets)
                if await services.batches.last_cancelled(batch) != cancelled:
                    # The latest tasks may have come just after, and opened it again.
                    await services.batches.act(batch, "cancel")
                    return problem(409, "cancelled", "The batch has been cancelled.", queued=queued)
        except RedisError:
            detail = f"Redis is down or full. The first {queued:,} tasks were queued."
            return problem(503, "redis", detail, queued=queued)
    return None


def _key_folder_of(services: Services, batch: str) -> Path:
    """Return where the key is that hides secrets in failures.csv. Each team has its own."""
    return Path(services.config.output, STATE_FOLDER, "teams", unscoped(batch)[0] or "")
