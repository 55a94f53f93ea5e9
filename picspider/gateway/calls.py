"""Refuses a message, or waits for its reply, for both routes that take tasks."""

import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from fastapi import Request, Response
from pydantic_core import from_json
from redis.exceptions import RedisError
from starlette.background import BackgroundTask

from picspider.broker.client import new_ticket
from picspider.broker.receipts import acknowledge
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import (
    INVALID_BUCKET,
    EchoedFields,
    Record,
    TaskHistory,
    build_record,
    encode,
    today,
)
from picspider.contract.tasks import Task
from picspider.gateway.callers import Caller, as_message_of, team_of_tasks
from picspider.gateway.services import Refusal, Services, problem
from picspider.queues.interface import Receipt
from picspider.storage.layout import record_name, record_url

logger = logging.getLogger(__name__)

TaskT = TypeVar("TaskT", bound=Task)


async def read_task(
    request: Request, task_type: type[TaskT], message: bytes
) -> tuple[TaskT, bytes]:
    """Return a caller's task and its message, both as its team's. Raises TaskError and Refusal."""
    message = as_message_of(await team_of_tasks(request), task_type, message)
    try:
        return task_type.from_message(message), message
    except TaskError as error:
        if error.reason is Reason.FORBIDDEN:
            raise Refusal(403, error.reason, error.detail) from None
        raise


async def refuse(
    request: Request, task_type: type[Task], message: bytes, error: TaskError, spider: str = ""
) -> Record:
    """Write and return the record of a message that is no valid task, which needs no worker."""
    services, echo = Services.of(request), EchoedFields.salvage(task_type, message)
    is_own = Caller.of(request).sees(echo.bucket)
    echo = echo if is_own else echo._replace(bucket=INVALID_BUCKET)
    history = TaskHistory(task_id=str(uuid.uuid4()), started=time.time())
    record = build_record(task_type, echo, history, error=error)
    record["batch"] = None  # It was never accepted, so no batch counts it.
    if not is_own:
        return record
    name = record_name(echo.bucket, today(), history.task_id)
    try:
        await services.results.create(name, encode(record) + b"\n")
    except OSError as failure:
        logger.warning("The record of a refused task could not be written: %s", failure)
    else:
        with suppress(RedisError):
            queue = services.client.queues[spider or task_type.spider]
            await acknowledge(queue, [Receipt(record, name)], worker=None)
    return record


async def call_and_wait(
    request: Request, task: Task, message: bytes, respond: Callable[[Record], Awaitable[Response]]
) -> Response:
    """Queue an awaited task and respond with its record, or with a 504 if it takes long."""
    services = Services.of(request)
    ticket = new_ticket(message, task.target.host, fast=True, batch=task.batch_name)
    reply = await services.client.call(task.spider, ticket, Caller.of(request).team)
    if reply is None:
        name = record_name(task.bucket, ticket.state["date"], ticket.task_id)
        return problem(
            504,
            "still_running",
            f"No result within {services.config.reply_seconds:g} s. The task goes on; "
            f"ask /tasks/{ticket.task_id} later.",
            task_id=ticket.task_id,
            result_url=record_url(services.config.base_url, name),
            **({"warnings": task.warnings} if task.warnings else {}),
        )
    response = await respond(from_json(reply))
    # A caller who has hung up can still collect the reply from /tasks.
    if not await request.is_disconnected():
        response.background = BackgroundTask(services.client.forget_reply, ticket.task_id)
    return response
