"""Remembers for `engine: auto` which pages need a browser."""

from typing import Protocol

from cachetools import TTLCache

PAGES_BETWEEN_CHECKS = 50
REMEMBERED_SECONDS = 3600

_KINDS_KEPT = 100_000
_SCRIPTED = -1


class PageKinds(Protocol):
    """Remembers, for an hour, what rendering added to each kind of page."""

    async def look_up(self, kind: str) -> str:
        """Return `plain`, `scripted`, `new`, or `doubtful` for one that is to be checked."""

    async def note(self, kind: str, *, needs_browser: bool, renders: int = 1) -> None:
        """Note a render's finding. A kind is plain once that many renders have added nothing."""


class LocalPageKinds:
    """Does in one worker's memory what broker/lua/page_kinds.lua does for a fleet.

    It implements `PageKinds`, which describes its methods.
    """

    def __init__(self) -> None:
        self._pages_left: TTLCache[str, int] = TTLCache(_KINDS_KEPT, REMEMBERED_SECONDS)

    async def look_up(self, kind: str) -> str:
        if (left := self._pages_left.get(kind)) is None:
            return "new"
        if left == _SCRIPTED:
            return "scripted"
        if left <= PAGES_BETWEEN_CHECKS:
            self._pages_left[kind] = left - 1 if left else PAGES_BETWEEN_CHECKS
        return "plain" if 0 < left <= PAGES_BETWEEN_CHECKS else "doubtful"

    async def note(self, kind: str, *, needs_browser: bool, renders: int = 1) -> None:
        left = self._pages_left.get(kind, PAGES_BETWEEN_CHECKS + renders)
        is_scripted = needs_browser or left == _SCRIPTED
        self._pages_left[kind] = _SCRIPTED if is_scripted else max(left - 1, PAGES_BETWEEN_CHECKS)
