"""The names of the latest records, in the order that their tasks finished."""

from contextlib import suppress
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from picspider.broker import keys

_START = b"0-0"
_PAGE = 2000
_BOOKMARK_SECONDS = 30 * 24 * 3600


class FinishedTasks:
    """A reader's place in that stream. Redis keeps only its newest entries."""

    def __init__(self, redis: Redis, bookmark: str = "") -> None:
        """It starts where a reader with the same `bookmark` last saved its place."""
        self._redis: Any = redis
        self._bookmark = bookmark and keys.BOOKMARK + bookmark
        self._place = self._peeked = _START

    async def peek(self) -> list[str]:
        """The next names. They come again until `advance` is called."""
        if self._bookmark and self._place == _START:
            self._place = await self._redis.get(self._bookmark) or _START
        entries = await self._redis.xrange(keys.FINISHED, b"(" + self._place, count=_PAGE)
        self._peeked = entries[-1][0] if entries else self._place
        return [fields[b"r"].decode() for _, fields in entries]

    async def peek_to_the_end(self) -> None:
        """Let `advance` pass over all that has finished until now."""
        newest = await self._redis.xrevrange(keys.FINISHED, count=1)
        # An empty stream has no entry to keep a place by, so a blank one is added.
        self._peeked = newest[0][0] if newest else await self._redis.xadd(keys.FINISHED, {"r": ""})

    def advance(self) -> None:
        self._place = self._peeked

    async def has_lost_its_place(self) -> bool:
        """Whether names may have been dropped unread."""
        return not await self._redis.xrange(keys.FINISHED, self._place, self._place)

    async def save(self) -> None:
        with suppress(ResponseError):  # Redis is full. The next reader will only repeat some names.
            await self._redis.set(self._bookmark, self._place, ex=_BOOKMARK_SECONDS)
