"""Builds the one JSON record that every task ends in."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import psutil
from pydantic_core import to_json

from picspider.contract.batches import batch_of_bucket
from picspider.contract.data_urls import shown_url
from picspider.contract.fields import as_text
from picspider.contract.messages import Fields, decode_message
from picspider.contract.outcomes import Result, TaskError
from picspider.contract.tasks import Task, url_in
from picspider.contract.teams import Membership, scoped, unscoped
from picspider.contract.urls import MAX_URL_BYTES

INVALID_BUCKET = "_invalid"

Record = dict[str, Any]


class EchoedFields(NamedTuple):
    """Holds what a record repeats of its task."""

    bucket: str
    key: str
    url: str
    real: int
    proxy: int
    meta: Fields | None

    @classmethod
    def of(cls, task: Task) -> Self:
        """Return what a valid task's record repeats of it, with the URL's secrets masked."""
        url = shown_url(task.url)
        return cls(
            bucket=task.bucket,
            key=task.key,
            url=url,
            real=task.real,
            proxy=task.proxy,
            meta=task.meta,
        )

    @classmethod
    def salvage(cls, task_type: type[Task], message: bytes) -> Self:
        """Keep what is usable of a message that is no valid task, so its caller can find it."""
        fields: Fields = {}
        with suppress(TaskError):
            decoded = decode_message(message)
            fields = task_type.bare_fields(decoded) if isinstance(decoded, str) else decoded

        def text(value: Any) -> str:
            value = as_text(value)
            return value if isinstance(value, str) else ""

        def number(name: str, allowed: range) -> int:
            given = str(fields.get(name)).lower().replace("true", "1").replace("false", "0")
            default: int = task_type.model_fields[name].default
            return next((value for value in allowed if str(value) == given), default)

        meta, team = fields.get("meta"), Membership.in_fields(fields)
        bucket = text(fields.get("bucket", task_type.model_fields["bucket"].default))
        # Not even the record of a refusal goes into another team's bucket.
        is_own = not team or team.owns(bucket)
        return cls(
            bucket=bucket if bucket and is_own else INVALID_BUCKET,
            key=text(fields.get("key")),
            url=shown_url(text(url_in(fields)))[:MAX_URL_BYTES],
            real=number("real", range(4)),
            proxy=number("proxy", range(2)),
            meta=meta if isinstance(meta, dict) else None,
        )


@dataclass(slots=True, kw_only=True)
class TaskHistory:
    """Says how the work on a task went."""

    task_id: str
    started: float
    attempts: int = 0
    proxy_used: str | None = None
    retry_of: str | None = None
    warnings: Sequence[str] = ()
    batch: str | None = None  # if it was named, or is not the bucket's
    parent: str | None = None


def build_record(
    task_type: type[Task],
    echo: EchoedFields,
    history: TaskHistory,
    *,
    http_code: int = 0,
    data: Fields | None = None,
    error: TaskError | None = None,
    result: Result = Result.SUCCESSFUL,
) -> Record:
    """Return the record of a task that ends now. An `error` decides its result."""
    ended = time.time()
    used = max(0.0, ended - history.started)
    end_time, offset = _local_time(int(ended))
    if error:
        result = error.reason.result
    record = {
        "spider_name": task_type.spider,
        "platform_name": task_type.platform,
        "http_code": http_code,
        "message": result.message(http_code),
        "task_result": result.value,
        "bucket": echo.bucket,
        "parames": {
            "spider_start_time": _local_time(int(history.started))[0],
            "spider_end_time": end_time,
            "spider_used_time": round(used),
            "server_host": server_host(),
            "url": echo.url,
            "real": echo.real,
            "proxy": echo.proxy,
            "spider_used_ms": round(used * 1000),
            "attempts": history.attempts,
            "proxy_used": history.proxy_used,
        },
        "data": {"key": echo.key, "bucket": echo.bucket, "src": "", "content": "", **(data or {})},
        "task_id": history.task_id,
        "@timestamp": f"{end_time.replace(' ', 'T')}.{int(ended % 1 * 1000):03}{offset}",
        "error": {"reason": error.reason.value, "detail": error.detail} if error else None,
        "meta": echo.meta,
    }
    if history.batch:
        team, record["batch"] = unscoped(history.batch)
        if team:
            record["team"] = team
    if history.retry_of:
        record["retry_of"] = history.retry_of
    if history.parent:
        record["parent"] = history.parent
    if history.warnings:
        record["warnings"] = list(history.warnings)
    return record


def batch_of(record: Record) -> str | None:
    """Return the batch of a record as Redis knows it, or None if the gateway refused its task."""
    if "batch" not in record:
        return batch_of_bucket(record["bucket"])
    return record["batch"] and scoped(record.get("team"), record["batch"])


def encode(value: Any) -> bytes:
    """Return a value as one line of UTF-8 JSON, without the newline."""
    return to_json(value, inf_nan_mode="null")


def today() -> str:
    """Return the local date, as the folders of records are named."""
    return time.strftime("%Y-%m-%d")


@cache
def server_host() -> str:
    """Return this machine's first IPv4 address beyond loopback."""
    addresses = (
        address.address
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family == socket.AF_INET and not address.address.startswith("127.")
    )
    return next(addresses, "127.0.0.1")


@lru_cache(maxsize=64)
def _local_time(second: int) -> tuple[str, str]:
    text = datetime.fromtimestamp(second, UTC).astimezone().isoformat(" ")
    return text[:19], text[19:]
