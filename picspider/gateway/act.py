"""Takes pages and API calls at `POST /act`, over Seneca's HTTP transport."""

from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from picspider.contract.messages import decode_message
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import Record
from picspider.contract.tasks import HtmlTask, InterfaceTask, Task
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, read_body
from picspider.gateway.callers import for_teams
from picspider.gateway.calls import call_and_wait, read_task, refuse
from picspider.gateway.services import as_json, problem

router = APIRouter()

_COMMANDS: dict[str, type[Task]] = {
    "html": HtmlTask,
    "interface": InterfaceTask,
    "interfaces": InterfaceTask,
}
_ENVELOPE_FIELDS = ("key", "bucket", "src", "content")
_HAVE_A_PAGE = (Reason.STATUS, Reason.ACTION, Reason.CHALLENGE)
_BODY_LOST = {
    "reason": Reason.MAYBE_DELIVERED.value,
    "detail": "The call was answered, but its worker died before passing the body on. "
    "It was not sent again.",
}


@router.post(
    "/act",
    openapi_extra=documented(schemas.HtmlCall, schemas.InterfaceCall),
    responses=schemas.answers(504, ok=schemas.ActReply, refused=schemas.ActReply),
)
@for_teams
async def act(request: Request) -> Response:
    """Render a page or call an API. Send a task with `"role": "crawler.plugin.downloader"` and
    `"cmd": "html"` or `"cmd": "interface"`.

    The answer is 200 for every task that ran, with the site's `statusCode`, `responseBody` and
    `header`. When no response came, `statusCode` is 0 and `error` says why. A bad message gets 400.
    """
    try:
        message = await read_body(request)
        task_type = _task_type(message)
    except TaskError as error:
        return problem(400, error.reason, error.detail, task_result=error.reason.result.value)
    try:
        task, message = await read_task(request, task_type, message)
    except TaskError as error:
        return as_json(_reply(await refuse(request, task_type, message, error)), 400)
    return await call_and_wait(request, task, message, _respond)


def _task_type(message: bytes) -> type[Task]:
    fields = decode_message(message)
    if isinstance(fields, str) or fields.get("role") != schemas.ROLE:
        raise TaskError(Reason.BAD_FIELD, f'`role` must be "{schemas.ROLE}".')
    if (command := str(fields.get("cmd"))) not in _COMMANDS:
        raise TaskError(Reason.BAD_FIELD, '`cmd` must be "html" or "interface".')
    return _COMMANDS[command]


async def _respond(record: Record) -> Response:
    return as_json(_reply(record))


def _reply(record: Record) -> dict[str, Any]:
    data, error = record["data"], record["error"]
    if "responseBody" in data and (error is None or error["reason"] in _HAVE_A_PAGE):
        reply = {name: value for name, value in data.items() if name not in _ENVELOPE_FIELDS}
        if error and error["reason"] != Reason.STATUS:
            reply |= {"task_result": record["task_result"], "error": error}
    else:
        if error is None or error["reason"] == Reason.STATUS:
            error = _BODY_LOST
        result = Reason(error["reason"]).result.value  # type: ignore[call-arg]
        reply = {"statusCode": 0, "responseBody": "", "task_result": result, "error": error}
    return reply | {name: record[name] for name in ("task_id", "warnings") if name in record}


class SenecaHeaders:
    """Echoes Seneca's headers on every response, errors too: its client hangs without them."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        echoed = [
            header
            for header in scope.get("headers", ())
            if header[0] in (b"seneca-id", b"seneca-origin")
        ]

        async def send_with_echo(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *echoed]
            await send(message)

        await self._app(scope, receive, send_with_echo if echoed else send)
