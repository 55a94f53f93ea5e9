"""The fleet's memory of which pages need a browser."""

from contextlib import suppress

from redis.exceptions import RedisError

from picspider.broker.scripts import QueueScripts

_PAGES_BETWEEN_CHECKS = 50
_SECONDS = 3600


class PageKinds:
    """Remembers, for an hour, what rendering added to each kind of page. Without Redis, nothing."""

    def __init__(self, scripts: QueueScripts) -> None:
        self._scripts = scripts

    async def is_plain(self, kind: str) -> bool:
        """False now and then even so, to have the finding checked."""
        return await self._run(kind, None)

    async def note(self, kind: str, *, needs_browser: bool, renders: int = 1) -> None:
        """A kind is plain once that many renders have added nothing."""
        await self._run(kind, needs_browser, renders)

    async def _run(self, kind: str, needs_browser: bool | None, renders: int = 1) -> bool:
        with suppress(RedisError):
            return bool(
                await self._scripts.run(
                    "page_kinds",
                    needs_memory=True,
                    kind=kind,
                    renders=renders,
                    needs_browser=needs_browser,
                    between_checks=_PAGES_BETWEEN_CHECKS,
                    seconds=_SECONDS,
                )
            )
        return False
