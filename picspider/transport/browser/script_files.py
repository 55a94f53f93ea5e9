"""Fetches a page's script files for `engine: auto`, as the site serves them now."""

import asyncio
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from cachetools import TLRUCache

from picspider.contract.outcomes import TaskError
from picspider.contract.urls import Url
from picspider.pages.scripts import asks_for_data
from picspider.transport.attempt import Attempt
from picspider.transport.browser.interceptor import is_trouble
from picspider.transport.hops import is_redirect, redirect_target
from picspider.transport.messages import HttpResponse

Get = Callable[[Url], Awaitable[HttpResponse]]

_MOST_FILES = 24
_REMEMBERED_FILES, _REMEMBERED_SECONDS = 4096, 3600
# The rest of the task's time is kept for rendering, in case the files don't come.
_FRACTION_OF_THE_TIME = 0.15
_MAX_AGE = re.compile(rb"\bmax-age=(\d{1,10})")


class ScriptFile(NamedTuple):
    """Holds what `engine: auto` needs to know of one script file."""

    digest: str
    asks_for_data: bool
    fresh_seconds: int


class ScriptFiles:
    """Fetches script files, and remembers each for as long as its `Cache-Control` allows."""

    def __init__(self) -> None:
        self._known: TLRUCache[str, ScriptFile] = TLRUCache(
            _REMEMBERED_FILES, lambda _, file, now: now + file.fresh_seconds, time.monotonic
        )

    async def read(
        self, urls: Sequence[Url], get: Get, attempt: Attempt
    ) -> list[ScriptFile] | None:
        """Return the files in their order, or None if they are too many or one did not come."""
        if len(urls) > _MOST_FILES:
            return None
        received, http_code = attempt.received, attempt.http_code
        try:
            async with asyncio.timeout(attempt.seconds_left * _FRACTION_OF_THE_TIME):
                files = await asyncio.gather(*(self._read_one(url, get) for url in urls))
        except TimeoutError:
            return None
        finally:
            # They are no part of the page's response, and a render would count them again.
            attempt.received, attempt.http_code = received, http_code
        found = [file for file in files if file]
        return found if len(found) == len(urls) else None

    async def _read_one(self, url: Url, get: Get) -> ScriptFile | None:
        if known := self._known.get(url.href):
            return known
        try:
            location, redirects = url, 0
            while is_redirect(answer := await get(location)):
                location = redirect_target(answer, location, redirects)
                redirects += 1
        except TaskError:
            return None
        if is_trouble(answer.status):
            return None
        code = answer.body if answer.status == 200 else b""
        self._known[url.href] = file = ScriptFile(
            digest=hashlib.sha256(code).hexdigest(),
            asks_for_data=await asyncio.to_thread(asks_for_data, code.decode("latin-1"), url.href),
            fresh_seconds=0 if redirects else _fresh_seconds(answer),
        )
        return file


def _fresh_seconds(answer: HttpResponse) -> int:
    rules = answer.value(b"cache-control").lower()
    max_age = _MAX_AGE.search(rules)
    if not max_age or any(rule in rules for rule in (b"no-cache", b"no-store", b"private")):
        return 0
    return min(int(max_age[1]), _REMEMBERED_SECONDS)
