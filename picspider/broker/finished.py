"""The names of the latest records, in the order that their tasks finished."""

from typing import Any

from redis.asyncio import Redis

_KEY = "picspider:finished"
_PAGE = 2000
_BOOKMARK_SECONDS = 30 * 24 * 3600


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

    async def peek_to_the_end(self) -> None:
        """Let `advance` pass over all that has finished until now."""
        # An empty stream has no entry to keep a place by, so a blank one is added.
        self._peeked = await self._redis.xadd(_KEY, {"r": ""})

    def advance(self) -> None:
        self._place = self._peeked

    async def has_lost_its_place(self) -> bool:
        """Whether names may have been dropped unread."""
        return not await self._redis.xrange(_KEY, self._place, self._place)

    async def save(self, bookmark: str) -> None:
        await self._redis.set(f"{_KEY}:{bookmark}", self._place, ex=_BOOKMARK_SECONDS)

    async def resume(self, bookmark: str) -> None:
        self._place = await self._redis.get(f"{_KEY}:{bookmark}") or self._place
