"""Searches the queue for unfinished tasks by key, URL or id, since nothing indexes those."""

import json
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from picspider.broker.scripts import QueueScripts
from picspider.contract.placement import placement_of
from picspider.contract.records import EchoedFields, encode
from picspider.contract.tasks import TASK_TYPES
from picspider.contract.teams import unscoped

_PAGE, _MOST_FOUND, _SECONDS = 500, 100, 5


class PendingTask(NamedTuple):
    """Describes a task with no record yet. One that is still in its start key has no id."""

    spider: str
    task_id: str | None
    bucket: str
    key: str
    url: str
    batch: str  # as Redis knows it


async def find_pending(
    queues: Mapping[str, QueueScripts], text: str, bucket: str = "", team: str | None = None
) -> tuple[list[PendingTask], bool]:
    """Return the pending tasks found in a few seconds, and whether the search was cut short."""
    spellings = {encode(text)[1:-1], json.dumps(text)[1:-1].encode()}
    spellings |= {one.replace(b"/", b"\\/") for one in spellings}
    found, deadline = list[PendingTask](), time.monotonic() + _SECONDS
    for spider, scripts in queues.items():
        async for task_id, message in _messages(scripts):
            if task_id == text or any(one in message for one in spellings):
                echo = EchoedFields.salvage(TASK_TYPES[spider], message)
                batch = placement_of(TASK_TYPES[spider], message).batch
                is_wanted = text in (task_id, echo.key, echo.url) and bucket in ("", echo.bucket)
                if is_wanted and team in (None, unscoped(batch)[0]):
                    found.append(
                        PendingTask(
                            spider=spider,
                            task_id=task_id,
                            bucket=echo.bucket,
                            key=echo.key,
                            url=echo.url,
                            batch=batch,
                        )
                    )
            if len(found) == _MOST_FOUND or time.monotonic() > deadline:
                return found, True
    return found, False


async def _messages(scripts: QueueScripts) -> AsyncIterator[tuple[str | None, bytes]]:
    redis: Any = scripts.redis
    async for task_id, message in redis.hscan_iter(scripts.keys.messages, count=_PAGE):
        yield task_id.decode(), message
    seals = await redis.lrange(scripts.keys.seals, 0, -1)
    for key in [*(scripts.keys.sealed + seal.decode() for seal in seals), scripts.start_key]:
        start = 0
        if await redis.type(key) == b"list":
            while page := await redis.lrange(key, start, start + _PAGE - 1):
                start += _PAGE
                for message in page:
                    yield None, message
