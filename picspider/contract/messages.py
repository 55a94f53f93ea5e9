"""Decodes the bytes of a message into its fields, within the stated limits."""

import codecs
import re
from typing import Any

from pydantic_core import from_json

from picspider.contract.outcomes import Reason, TaskError

MAX_TASK_BYTES = 1024 * 1024
MAX_TASK_DEPTH = 32
MAX_ARRAY_TASKS = 1000

Fields = dict[str, Any]

_SCHEME = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]*:\S")


def decode_message(message: bytes) -> Fields | str:
    """Return a JSON task's fields, or the text of a bare URL."""
    if len(message) > MAX_TASK_BYTES:
        raise TaskError(
            Reason.TASK_TOO_LARGE, "The task is over 1 MiB; send less `meta` or `data`."
        )
    message = trimmed(message)
    if _SCHEME.match(message):
        try:
            return message.decode()
        except UnicodeDecodeError:
            raise TaskError(Reason.NOT_JSON, "The message is not UTF-8; re-encode it.") from None
    value = decode_json(message)
    if isinstance(value, str):
        return value
    if not isinstance(value, dict):
        raise TaskError(Reason.NOT_JSON, "A task is one JSON object, or a bare URL.")
    if message.count(b"{") + message.count(b"[") > MAX_TASK_DEPTH and _too_deep(value):
        raise TaskError(
            Reason.TASK_TOO_LARGE, f"The task is over {MAX_TASK_DEPTH} levels deep; flatten it."
        )
    return value


def decode_json(text: bytes) -> Any:
    """Return the value in a message of JSON. Raises TaskError."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        # The text itself stays out of the record: it may hold headers.
        raise TaskError(
            Reason.NOT_JSON, f"The message is not JSON ({error}); send a JSON object in UTF-8."
        ) from None


def trimmed(message: bytes) -> bytes:
    """Return a message without its byte order mark and the white space around it."""
    return message.removeprefix(codecs.BOM_UTF8).strip()


def _too_deep(fields: Fields) -> bool:
    level: list[Any] = [fields]
    for _ in range(MAX_TASK_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)
