"""Turns a request's body into messages for the queue."""

from typing import Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.types import Message

from picspider.contract.messages import MAX_ARRAY_TASKS, MAX_TASK_BYTES, decode_json, trimmed
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.problems import describe_problems
from picspider.contract.records import encode
from picspider.gateway.services import Refusal

MAX_ARRAY_BYTES = 32 * 1024 * 1024

Model = TypeVar("Model", bound=BaseModel)


async def read_body(request: Request) -> bytes:
    """Return the body as JSON text, whether it came as that or as a form."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_TASK_BYTES and not is_array(trimmed(bytes(body[:1024]))):
            raise TaskError(Reason.TASK_TOO_LARGE, "The task is over 1 MiB; send less in it.")
        if len(body) > MAX_ARRAY_BYTES:
            raise TaskError(Reason.TASK_TOO_LARGE, "The array is over 32 MiB; split it.")
    text = trimmed(bytes(body))
    content_type = request.headers.get("content-type", "").lower()
    # `curl -d` labels JSON as a form too.
    if text.startswith((b"{", b"[")):
        return text
    try:
        if content_type.startswith("multipart/form-data"):
            return encode(await _multipart_fields(request, bytes(body)))
        if content_type.startswith("application/x-www-form-urlencoded") and b"=" in text:
            return encode(dict(parse_qsl(text.decode(), errors="strict", max_num_fields=1000)))
    except (ValueError, HTTPException):
        raise TaskError(Reason.NOT_JSON, "The form can't be read; send it in UTF-8.") from None
    return text


async def read_model(request: Request, model: type[Model]) -> Model:
    """Return the body as a model, or refuse the request. No body counts as an empty object."""
    try:
        return model.model_validate_json(await read_body(request) or b"{}")
    except TaskError as error:
        raise Refusal(400, error.reason, error.detail) from None
    except ValidationError as error:
        raise Refusal(400, Reason.BAD_FIELD, describe_problems(error)) from None


def is_array(body: bytes) -> bool:
    """Return whether a request's body holds a JSON array of tasks."""
    return body.startswith(b"[")


def split_array(body: bytes) -> list[bytes]:
    """Return each task in a JSON array as a message of its own. Raises TaskError."""
    tasks = decode_json(body)
    if len(tasks) > MAX_ARRAY_TASKS:
        raise TaskError(
            Reason.TASK_TOO_LARGE, f"An array is at most {MAX_ARRAY_TASKS:,} tasks; split it."
        )
    return [encode(task) for task in tasks]


def documented(*models: type[BaseModel], arrays: bool = False) -> dict[str, Any]:
    """Return the OpenAPI of the body of a route that reads that itself."""
    schemas = [
        model.model_json_schema(ref_template="#/components/schemas/{model}") for model in models
    ]
    if arrays:
        items = schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}
        schemas.append({"type": "array", "items": items, "maxItems": MAX_ARRAY_TASKS})
    schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def _multipart_fields(request: Request, body: bytes) -> dict[str, Any]:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    # The request's own stream has been read already.
    return dict(await Request(request.scope, receive).form(max_files=0))
