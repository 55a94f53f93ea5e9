"""Takes picture tasks at `POST /picture_download`."""

import base64
from functools import partial

from fastapi import APIRouter, Request, Response

from picspider.contract.outcomes import TaskError
from picspider.contract.records import Record
from picspider.contract.tasks import PictureTask
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, is_array, read_body, split_array
from picspider.gateway.callers import for_teams
from picspider.gateway.calls import call_and_wait, read_task, refuse
from picspider.gateway.queues import accept, accept_array
from picspider.gateway.services import Services, as_json, problem
from picspider.storage.layout import picture_name_in

router = APIRouter()

_ANSWERS = schemas.Record | list[schemas.Record]


@router.post(
    "/picture_download",
    openapi_extra=documented(PictureTask, arrays=True),
    responses=schemas.answers(504, ok=schemas.Record, accepted=_ANSWERS, refused=_ANSWERS),
)
@for_teams
async def picture_download(request: Request) -> Response:
    """Download a picture. The body is one task, as JSON or a form, or an array of `real: 0` tasks.

    `real: 0` answers 202 with `task_id` and `result_url`. Otherwise the answer is 200 and the
    record, failures included. A task that is not valid gets 400 and its record.
    """
    services, message = Services.of(request), b""
    try:
        message = await read_body(request)
        if is_array(message):
            return await accept_array(request, PictureTask, split_array(message))
        task, message = await read_task(request, PictureTask, message)
    except TaskError as error:
        return as_json(await refuse(request, PictureTask, message, error), 400)
    if task.real:
        return await call_and_wait(request, task, message, partial(_respond, services, task))
    return await accept(request, task, message)


async def _respond(services: Services, task: PictureTask, record: Record) -> Response:
    if task.real >= 2 and record["data"]["src"]:
        stored = await services.pictures.get(picture_name_in(record["data"]["src"]))
        if stored is None:
            return problem(
                502,
                "store",
                "The worker stored the picture where this gateway can't read it; "
                "give both the same PICSPIDER_STORE.",
                task_id=record["task_id"],
            )
        record["data"]["content"] = base64.b64encode(stored.data).decode()
    return as_json(record)
