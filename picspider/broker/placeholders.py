"""Passes the placeholders that a worker has found to the rest of the fleet."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError

from picspider.broker import keys
from picspider.placeholders.verdicts import Verdict, as_lines, verdicts_in

_KEPT = 5000
_LOOK_SECONDS = 1


class SharedVerdicts:
    """Shares verdicts through a stream. A lost one costs only probes, so nothing waits for it."""

    def __init__(self, redis: Any) -> None:
        self._redis = redis

    async def add(self, verdict: Verdict) -> None:
        """Tell the other workers of a verdict, if Redis can be reached."""
        with suppress(RedisError):
            await self._redis.xadd(keys.PLACEHOLDERS, {"line": as_lines([verdict])}, maxlen=_KEPT)

    async def all(self) -> list[Verdict]:
        """Return all that are kept. Raises RedisError."""
        return _verdicts_of(await self._redis.xrange(keys.PLACEHOLDERS))

    async def keep_learning(self, learn: Callable[[list[Verdict]], None]) -> None:
        """Pass on those that are there, and then each new one, until cancelled."""
        start = b"-"
        while True:
            with suppress(RedisError):
                if entries := await self._redis.xrange(keys.PLACEHOLDERS, min=start):
                    start = b"(" + entries[-1][0]
                    learn(_verdicts_of(entries))
            await asyncio.sleep(_LOOK_SECONDS)


def _verdicts_of(entries: list[Any]) -> list[Verdict]:
    return [one for _, fields in entries for one in verdicts_in(fields.get(b"line", b""))]
