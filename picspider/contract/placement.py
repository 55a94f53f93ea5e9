"""Finds where a message waits in the queue, without the cost of checking its whole task."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from picspider.contract.batches import batch_of_bucket
from picspider.contract.fields import MAX_NAME_BYTES, as_text
from picspider.contract.messages import MAX_TASK_BYTES, Fields, decode_message, trimmed
from picspider.contract.outcomes import TaskError
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.tasks import Task, default_bucket, given_fields, url_in
from picspider.contract.teams import Membership, scoped
from picspider.contract.urls import MAX_URL_BYTES, parse_url


class Placement(NamedTuple):
    """Holds a task's host and the name of its batch."""

    host: str  # "" if it has none
    batch: str


def placement_of(task_type: type[Task], message: bytes) -> Placement:
    """Return the host and batch of a message's task.

    A message that is no valid task is placed by what can be read of it, so that the batch which
    it names counts its failure.
    """
    fields = _readable_fields(message)
    if issubclass(task_type, ParsedTask):
        fields = task_type.defaults | given_fields(fields)
    batch = _as_name(fields.get("batch"))
    if not batch or len(batch.encode()) > MAX_NAME_BYTES:
        batch = batch_of_bucket(_as_name(fields.get("bucket")) or default_bucket(task_type.spider))
    team = Membership.in_fields(fields)
    return Placement(
        host_in(fields.get("url") or url_in(fields)), scoped(team.name if team else None, batch)
    )


def host_in(url: Any) -> str:
    """Return the host of an http(s) URL, and "" for any other value."""
    if not isinstance(url, str) or len(url) > MAX_URL_BYTES:
        return ""
    try:
        return parse_url(url).host
    except TaskError:
        return ""


def _readable_fields(message: bytes) -> Fields:
    if len(message) > MAX_TASK_BYTES:
        return {}
    with suppress(ValueError):  # Nearly every message is a JSON object or a bare URL.
        if message.startswith(b"{"):
            fields: Fields = from_json(message)
            return fields
    with suppress(TaskError):
        decoded = decode_message(message)
        return {"url": decoded} if isinstance(decoded, str) else decoded
    with suppress(ValueError, RecursionError):
        # This parser forgives more: any depth, control characters, and bytes that are not UTF-8.
        value = json.loads(trimmed(message).decode(errors="surrogateescape"), strict=False)
        return value if isinstance(value, dict) else {}
    return {}


def _as_name(value: Any) -> str:
    """Return the value as a name, or "" if it is neither a whole number nor text in UTF-8."""
    name = as_text(value)
    if not isinstance(name, str):
        return ""
    try:
        name.encode()
    except UnicodeEncodeError:
        return ""
    return name
