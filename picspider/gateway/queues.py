"""Tasks that nobody waits for: POST /queues/{spider}, and the arrays of /picture_download."""

import asyncio
import time

from fastapi import APIRouter, Request, Response

from picspider.broker.client import new_ticket
from picspider.contract.outcomes import Reason, Result, TaskError
from picspider.contract.records import EchoedFields, Record, TaskHistory, build_record
from picspider.contract.tasks import TASK_TYPES, Task
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, is_batch, read_body, split_batch
from picspider.gateway.calls import refuse
from picspider.gateway.services import Services, as_json, problem
from picspider.queues.tickets import Ticket
from picspider.storage.layout import record_name, record_url

router = APIRouter()

_ANSWERS = schemas.Record | list[schemas.Record]


@router.post(
    "/queues/{spider}",
    status_code=202,
    openapi_extra=documented(*TASK_TYPES.values(), arrays=True),
    responses=schemas.answers(404, accepted=_ANSWERS, refused=_ANSWERS),
)
async def queue_tasks(request: Request, spider: str) -> Response:
    """Queue a task, or an array of them, for `picture_download`, `html`, `interface` or your own.

    Each is answered with its `task_id` and `result_url`, or with its record if it is not valid.
    """
    if not (task_type := TASK_TYPES.get(spider)):
        return problem(404, "not_found", f"The spiders are {', '.join(TASK_TYPES)}.")
    services, message = Services.of(request), b""
    try:
        message = await read_body(request)
        if is_batch(message):
            return await accept_array(services, task_type, split_batch(message), spider)
        return await accept(services, _unawaited(task_type, message), message, spider)
    except TaskError as error:
        return as_json(await refuse(services, task_type, message, error, spider), 400)


async def accept(services: Services, task: Task, message: bytes, spider: str = "") -> Response:
    ticket = new_ticket(message, task.target.host, batch=task.batch_name)
    await services.client.submit(spider or task.spider, [ticket])
    return as_json(_accepted(services, task, ticket), 202)


async def accept_array(
    services: Services, task_type: type[Task], messages: list[bytes], spider: str = ""
) -> Response:
    """One answer for each task, in order. A bad task does not cost the others their place."""
    answers: dict[int, Record] = {}
    errors: dict[int, TaskError] = {}
    tickets = []
    for index, message in enumerate(messages):
        try:
            task = _unawaited(task_type, message)
        except TaskError as error:
            errors[index] = error
        else:
            tickets.append(new_ticket(message, task.target.host, batch=task.batch_name))
            answers[index] = _accepted(services, task, tickets[-1])
    if tickets:
        await services.client.submit(spider or task_type.spider, tickets)
    refusals = (
        refuse(services, task_type, messages[i], error, spider) for i, error in errors.items()
    )
    answers.update(zip(errors, await asyncio.gather(*refusals), strict=True))
    status = 400 if errors and not tickets else 202
    return as_json([answers[index] for index in range(len(messages))], status)


def _unawaited(task_type: type[Task], message: bytes) -> Task:
    task = task_type.from_message(message)
    if task.real:
        raise TaskError(
            Reason.BAD_FIELD, "`real` must be 0 in an array or a queue; send the task alone."
        )
    return task


def _accepted(services: Services, task: Task, ticket: Ticket) -> Record:
    history = TaskHistory(
        task_id=ticket.task_id, started=time.time(), warnings=task.warnings, batch=task.batch
    )
    name = record_name(task.bucket, ticket.state["date"], ticket.task_id)
    envelope = build_record(type(task), EchoedFields.of(task), history, result=Result.ACCEPTED)
    return envelope | {"result_url": record_url(services.config.base_url, name)}
