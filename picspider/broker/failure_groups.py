"""Counts the failures that Redis keeps by their batch, cause and host."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from picspider.broker.failures import objection_to
from picspider.broker.scripts import QueueScripts

_PAGE = 200
# A count is used again for this many times as long as it took, which bounds what counting costs.
_REST_FACTOR = 10


class FailureGroup(NamedTuple):
    """Holds what some kept failures have in common."""

    spider: str
    batch: str  # as Redis knows it
    reason: str
    code: str  # the HTTP status, for the reason `status`
    host: str
    may_be_retried: bool

    @property
    def cause(self) -> str:
        """Return the reason, with any status."""
        return f"{self.reason} {self.code}".strip()


class FailureCounts:
    """Counts the groups of all queues, and remembers that until the failures change."""

    def __init__(self, queues: Mapping[str, QueueScripts]) -> None:
        self._queues = queues
        self._turn = asyncio.Lock()
        self._counts = Counter[FailureGroup]()
        self._stamps: list[Any] = []
        self._rests_until = 0.0

    async def read(self) -> Counter[FailureGroup]:
        """Return how many failures each group has."""
        async with self._turn:
            if (began := time.monotonic()) >= self._rests_until:
                stamps = [await _stamp_of(scripts) for scripts in self._queues.values()]
                if stamps != self._stamps:
                    counts = Counter[FailureGroup]()
                    for scripts in self._queues.values():
                        counts.update(await _count(scripts))
                    self._counts, self._stamps = counts, stamps
                    self._rests_until = began + (time.monotonic() - began) * _REST_FACTOR
            return self._counts

    def outdate(self) -> None:
        """Have the next `read` look again, since its caller has just changed the failures."""
        self._rests_until = 0


async def _stamp_of(scripts: QueueScripts) -> tuple[int, Any]:
    redis: Any = scripts.redis
    newest = await redis.xrevrange(scripts.keys.failed, count=1)
    return await redis.xlen(scripts.keys.failed), newest and newest[0][0]


async def _count(scripts: QueueScripts) -> Counter[FailureGroup]:
    counts, start = Counter[FailureGroup](), "-"
    # Only as many pages as there are now, since more failures may come faster than they are read.
    for _ in range(-(-await scripts.redis.xlen(scripts.keys.failed) // _PAGE)):
        if not (page := await scripts.run("group_failures", start=start, count=_PAGE)):
            break
        for batch, reason, code, host, repeatable, count in from_json(page[1]):
            may_be_retried = not objection_to(reason, is_repeatable=repeatable != "0")
            counts[
                FailureGroup(
                    spider=scripts.spider,
                    batch=batch,
                    reason=reason,
                    code=code,
                    host=host,
                    may_be_retried=may_be_retried,
                )
            ] += count
        start = f"({page[0].decode()}"
    return counts
