"""Reads the names of the latest records, in the order that their tasks finished."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from picspider.broker import keys
from picspider.broker.receipts import FINISHED_KEPT

_START = b"0-0"
_PAGE = 2000
_BOOKMARK_SECONDS = 30 * 24 * 3600


class FinishedTasks:
    """Follows the stream of finished tasks, of which Redis keeps only the newest."""

    def __init__(self, redis: Redis, bookmark: str = "") -> None:
        """Start where a reader with the same `bookmark` last saved its place."""
        self._redis: Any = redis
        self._bookmark = bookmark and keys.BOOKMARK + bookmark
        self._place = self._peeked = _START

    @property
    def place(self) -> bytes:
        return self._place

    @place.setter
    def place(self, place: bytes) -> None:
        self._place = self._peeked = place

    async def peek(self) -> list[str]:
        """Return the names of the next records. They come again until `advance` is called."""
        return [fields[b"r"].decode() for fields in await self._peek()]

    async def peek_at_changes(self) -> list[tuple[str, bool]]:
        """Return the next names, each with True if its record was added and False if deleted."""
        return [
            ((fields.get(b"d") or fields[b"r"]).decode(), b"d" not in fields)
            for fields in await self._peek()
        ]

    async def _peek(self) -> list[dict[bytes, bytes]]:
        if self._bookmark and self._place == _START:
            self._place = await self._redis.get(self._bookmark) or _START
        entries = await self._redis.xrange(keys.FINISHED, b"(" + self._place, count=_PAGE)
        self._peeked = entries[-1][0] if entries else self._place
        return [fields for _, fields in entries]

    async def newest(self) -> bytes | None:
        """Return the stream id of the task that finished last, or None if there is none."""
        newest = await self._redis.xrevrange(keys.FINISHED, count=1)
        return newest[0][0] if newest else None

    async def peek_to_the_end(self) -> None:
        """Let `advance` pass over all that has finished until now."""
        # An empty stream has no entry to keep a place by, so a blank one is added.
        self._peeked = await self.newest() or await self._redis.xadd(keys.FINISHED, {"r": ""})

    def advance(self) -> None:
        """Move past the entries that were last read."""
        self._place = self._peeked

    async def has_lost_its_place(self) -> bool:
        """Return whether the stream may have dropped names that this reader has not read."""
        return not await self._redis.xrange(keys.FINISHED, self._place, self._place)

    async def save(self) -> None:
        """Keep the reader's place in Redis, for the next reader to start from."""
        with suppress(ResponseError):  # Redis is full. The next reader will only repeat some names.
            await self._redis.set(self._bookmark, self._place, ex=_BOOKMARK_SECONDS)


async def announce_deleted(redis: Redis, names: Sequence[str]) -> None:
    """Tell the gateways' indexes that some records have been deleted."""
    # Other readers pass over an entry with no name in `r`.
    async with redis.pipeline(transaction=False) as pipeline:
        for name in names:
            pipeline.xadd(keys.FINISHED, {"r": "", "d": name}, maxlen=FINISHED_KEPT)
        await pipeline.execute()
