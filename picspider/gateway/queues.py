"""Takes the tasks that nobody waits for, at /queues/{spider} and in /picture_download's arrays."""

import asyncio
import time

from fastapi import APIRouter, Request, Response

from picspider.broker.client import new_ticket
from picspider.contract.outcomes import Reason, Result, TaskError
from picspider.contract.records import EchoedFields, Record, TaskHistory, build_record
from picspider.contract.tasks import TASK_TYPES, Task
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, is_array, read_body, split_array
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.calls import read_task, refuse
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
@for_teams
async def queue_tasks(request: Request, spider: str) -> Response:
    """Queue a task, or an array of them, for `picture_download`, `html`, `interface` or your own.

    Each is answered with its `task_id` and `result_url`, or with its record if it is not valid.
    """
    if not (task_type := TASK_TYPES.get(spider)):
        return problem(404, "not_found", f"The spiders are {', '.join(TASK_TYPES)}.")
    message = b""
    try:
        message = await read_body(request)
        if is_array(message):
            return await accept_array(request, task_type, split_array(message), spider)
        return await accept(request, *await _unawaited(request, task_type, message), spider)
    except TaskError as error:
        return as_json(
            await refuse(
                request=request, task_type=task_type, message=message, error=error, spider=spider
            ),
            400,
        )


async def accept(request: Request, task: Task, message: bytes, spider: str = "") -> Response:
    """Queue a task, and answer with where its record will be."""
    services = Services.of(request)
    ticket = new_ticket(message, task.target.host, batch=task.batch_name)
    await services.client.submit(spider or task.spider, [ticket], Caller.of(request).team)
    return as_json(_accepted(services, task, ticket), 202)


async def accept_array(
    request: Request, task_type: type[Task], messages: list[bytes], spider: str = ""
) -> Response:
    """Answer for each task, in order. Only one for another team's bucket stops the others."""
    services = Services.of(request)
    answers: dict[int, Record] = {}
    errors: dict[int, TaskError] = {}
    tickets = []
    for index, message in enumerate(messages):
        try:
            task, message = await _unawaited(request, task_type, message)
        except TaskError as error:
            errors[index] = error
        else:
            tickets.append(new_ticket(message, task.target.host, batch=task.batch_name))
            answers[index] = _accepted(services, task, tickets[-1])
    if tickets:
        await services.client.submit(spider or task_type.spider, tickets, Caller.of(request).team)
    refusals = (
        refuse(
            request=request, task_type=task_type, message=messages[i], error=error, spider=spider
        )
        for i, error in errors.items()
    )
    answers.update(zip(errors, await asyncio.gather(*refusals), strict=True))
    status = 400 if errors and not tickets else 202
    return as_json([answers[index] for index in range(len(messages))], status)


async def _unawaited(request: Request, task_type: type[Task], message: bytes) -> tuple[Task, bytes]:
    task, message = await read_task(request, task_type, message)
    if task.real:
        raise TaskError(
            Reason.BAD_FIELD, "`real` must be 0 in an array or a queue; send the task alone."
        )
    return task, message


def _accepted(services: Services, task: Task, ticket: Ticket) -> Record:
    history = TaskHistory(
        task_id=ticket.task_id,
        started=time.time(),
        warnings=task.warnings,
        batch=task.batch_name if task.team else task.batch,
    )
    name = record_name(task.bucket, ticket.state["date"], ticket.task_id)
    envelope = build_record(type(task), EchoedFields.of(task), history, result=Result.ACCEPTED)
    return envelope | {"result_url": record_url(services.config.base_url, name)}
