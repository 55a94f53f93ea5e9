"""POST /picture_download."""

import asyncio
import base64
import time
from functools import partial

from fastapi import APIRouter, Request, Response

from picspider.broker.client import new_ticket
from picspider.broker.tickets import Ticket
from picspider.contract.outcomes import Reason, Result, TaskError
from picspider.contract.records import EchoedFields, Record, TaskHistory, build_record
from picspider.contract.tasks import PictureTask
from picspider.gateway.bodies import documented, is_batch, read_body, split_batch
from picspider.gateway.calls import call_and_wait, refuse
from picspider.gateway.services import Services, as_json, problem
from picspider.storage.layout import picture_name_in, record_name, record_url

router = APIRouter()


@router.post("/picture_download", openapi_extra=documented(PictureTask))
async def picture_download(request: Request) -> Response:
    """Download a picture. The body is one task, as JSON or a form, or an array of `real: 0` tasks.

    `real: 0` answers 202 with `task_id` and `result_url`. Otherwise the answer is 200 and the
    record, failures included. A task that is not valid gets 400 and its record.
    """
    services, message = Services.of(request), b""
    try:
        message = await read_body(request)
        if is_batch(message):
            return await _accept_batch(services, split_batch(message))
        task = PictureTask.from_message(message)
    except TaskError as error:
        return as_json(await refuse(services, PictureTask, message, error), 400)
    if task.real:
        return await call_and_wait(request, task, message, partial(_respond, services, task))
    ticket = new_ticket(message, task.target.host)
    await services.client.submit(task.spider, [ticket])
    return as_json(_accepted(services, task, ticket), 202)


async def _accept_batch(services: Services, messages: list[bytes]) -> Response:
    """One answer for each task, in order. A bad task does not cost the others their place."""
    answers: dict[int, Record] = {}
    errors: dict[int, TaskError] = {}
    tickets = []
    for index, message in enumerate(messages):
        try:
            task = PictureTask.from_message(message)
            if task.real:
                raise TaskError(Reason.BAD_FIELD, "`real` must be 0 in an array; send it alone.")
        except TaskError as error:
            errors[index] = error
        else:
            tickets.append(new_ticket(message, task.target.host))
            answers[index] = _accepted(services, task, tickets[-1])
    if tickets:
        await services.client.submit(PictureTask.spider, tickets)
    refusals = (refuse(services, PictureTask, messages[i], error) for i, error in errors.items())
    answers.update(zip(errors, await asyncio.gather(*refusals), strict=True))
    status = 400 if errors and not tickets else 202
    return as_json([answers[index] for index in range(len(messages))], status)


def _accepted(services: Services, task: PictureTask, ticket: Ticket) -> Record:
    history = TaskHistory(task_id=ticket.task_id, started=time.time(), warnings=task.warnings)
    name = record_name(task.bucket, ticket.state["date"], ticket.task_id)
    envelope = build_record(PictureTask, EchoedFields.of(task), history, result=Result.ACCEPTED)
    return envelope | {"result_url": record_url(services.config.base_url, name)}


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
