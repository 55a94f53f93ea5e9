"""Remembers, for the whole fleet, which pages need a browser."""

from contextlib import suppress

from redis.exceptions import RedisError

from picspider.broker.scripts import QueueScripts
from picspider.queues.page_kinds import PAGES_BETWEEN_CHECKS, REMEMBERED_SECONDS


class SharedPageKinds:
    """Remembers, for an hour, what rendering added to each kind of page. Without Redis, nothing.

    It implements `queues.page_kinds.PageKinds`, which describes its methods.
    """

    def __init__(self, scripts: QueueScripts) -> None:
        self._scripts = scripts

    async def look_up(self, kind: str) -> str:
        return (await self._run(kind) or b"doubtful").decode()

    async def note(self, kind: str, *, needs_browser: bool, renders: int = 1) -> None:
        await self._run(kind, needs_browser=needs_browser, renders=renders)

    async def _run(self, kind: str, **finding: int) -> bytes | None:
        with suppress(RedisError):
            answer: bytes | None = await self._scripts.run(
                "page_kinds",
                needs_memory=True,
                kind=kind,
                between_checks=PAGES_BETWEEN_CHECKS,
                seconds=REMEMBERED_SECONDS,
                **finding,
            )
            return answer
        return None
