"""Finding unfinished tasks by their key. Nothing indexes those, so it is a search of the queue."""

import json
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from picspider.broker.scripts import QueueScripts
from picspider.contract.records import EchoedFields, encode
from picspider.contract.tasks import TASK_TYPES

_PAGE, _MOST_FOUND, _SECONDS = 500, 100, 5


class PendingTask(NamedTuple):
    """A task with no record yet. One that is still in its start key has no id."""

    spider: str
    task_id: str | None
    bucket: str
    key: str
    url: str


async def find_pending(
    queues: Mapping[str, QueueScripts], key: str, bucket: str = ""
) -> tuple[list[PendingTask], bool]:
    """Those found in a few seconds, and whether the search was cut short."""
    spellings = {encode(key)[1:-1], json.dumps(key)[1:-1].encode()}
    spellings |= {one.replace(b"/", b"\\/") for one in spellings}
    found, deadline = list[PendingTask](), time.monotonic() + _SECONDS
    for spider, scripts in queues.items():
        async for task_id, message in _messages(scripts):
            if any(one in message for one in spellings):
                echo = EchoedFields.salvage(TASK_TYPES[spider], message)
                if echo.key == key and bucket in ("", echo.bucket):
                    found.append(PendingTask(spider, task_id, echo.bucket, key, echo.url))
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
