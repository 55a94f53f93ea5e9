"""ROBOTSTXT_OBEY. Scrapy's own keeps every host's rules for ever, and fetches them direct."""

import asyncio
import time
from collections import OrderedDict
from functools import partial

from protego import Protego
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url
from picspider.middlewares.base import WorkerMiddleware, job_of
from picspider.transport.attempt import DIRECT
from picspider.transport.failures import FetchError
from picspider.transport.handler import target_of

_ORIGINS_KEPT = 2000
_KEPT_SECONDS = 3600
_PARSED_BYTES = 512 * 1024  # RFC 9309, section 2.5
_FETCHED_BYTES = 4 * 1024 * 1024


class RobotsMiddleware(WorkerMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        if not self.config.obey_robots:
            raise NotConfigured
        self._rules: OrderedDict[str, tuple[asyncio.Task[Protego], float]] = OrderedDict()

    async def process_request(self, request: Request) -> None:
        if job_of(request):
            request.meta["before_redirect"] = partial(self._check, request)
            await self._check(request, target_of(request))

    async def _check(self, request: Request, url: Url) -> None:
        rules = await asyncio.shield(self._rules_for(request, url.origin))
        own_agent = (request.headers.get("User-Agent") or b"").decode(errors="replace")
        agent = self.crawler.settings["ROBOTSTXT_USER_AGENT"] or own_agent or self.config.user_agent
        if not rules.can_fetch(url.href, agent):
            raise TaskError(
                Reason.ROBOTS,
                f"{url.origin}/robots.txt forbids this URL, and ROBOTSTXT_OBEY is on.",
            )

    def _rules_for(self, request: Request, origin: str) -> asyncio.Task[Protego]:
        fetch, expires = self._rules.pop(origin, (None, 0))
        if not fetch or expires < time.monotonic() or (fetch.done() and fetch.exception()):
            fetch = asyncio.create_task(self._fetch(request, origin))
            expires = time.monotonic() + _KEPT_SECONDS
        self._rules[origin] = (fetch, expires)
        if len(self._rules) > _ORIGINS_KEPT:
            self._rules.popitem(last=False)
        return fetch

    async def _fetch(self, request: Request, origin: str) -> Protego:
        meta = {
            "route": request.meta.get("route", DIRECT),
            "download_timeout": request.meta.get("download_timeout"),
            "download_maxsize": _FETCHED_BYTES,
            "only_good_body": True,
        }
        try:
            response = await self.crawler.engine.download_async(
                Request(f"{origin}/robots.txt", meta=meta)
            )
        except TaskError as error:
            if error.reason not in (Reason.TOO_MANY_REDIRECTS, Reason.TOO_LARGE):
                raise
            return Protego.parse("")
        # RFC 9309, section 2.3.1: a missing file allows everything, an unreachable one nothing.
        if response.status >= 500 or response.status == 429:
            raise FetchError(
                Reason.ROBOTS,
                f"{origin}/robots.txt answered {response.status}, and ROBOTSTXT_OBEY is on; "
                "try again later.",
                reached_site=False,
            )
        text = response.body[:_PARSED_BYTES].decode("utf-8-sig", errors="replace")
        return await asyncio.to_thread(Protego.parse, text)
