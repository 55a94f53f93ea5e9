"""The names of the latest records, in the order that their tasks finished."""

from typing import Any

from redis.asyncio import Redis

_KEY = "picspider:finished"
_PAGE = 2000


class FinishedTasks:
    """A reader's place in that stream. Redis keeps only its newest entries."""

    def __init__(self, redis: Redis) -> None:
        self._redis: Any = redis
        self._place = self._peeked = b"0-0"

    async def peek(self) -> list[str]:
        """The next names. They come again until `advance` is called."""
        entries = await self._redis.xrange(_KEY, b"(" + self._place, count=_PAGE)
        self._peeked = entries[-1][0] if entries else self._place
        return [fields[b"r"].decode() for _, fields in entries]

    def advance(self) -> None:
        self._place = self._peeked
