"""ROBOTSTXT_OBEY. Scrapy's own keeps every host's rules for ever, and fetches them direct."""

import asyncio
import re
from functools import partial

from cachetools import TTLCache
from protego import Protego
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.robotstxt import ProtegoRobotParser

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.failures import FetchError
from picspider.transport.handler import target_of
from picspider.transport.options import FetchOptions

_ORIGINS_KEPT = 2000
_KEPT_SECONDS = 3600
_PARSED_BYTES = 512 * 1024  # RFC 9309, section 2.5
_FETCHED_BYTES = 4 * 1024 * 1024
_TOKEN = r"[A-Za-z][\w-]*"
# A crawler that starts as browsers do names itself after `compatible;`.
_PRODUCT = re.compile(rf"compatible; *(?!MSIE)({_TOKEN})|^\s*(?!Mozilla\b)({_TOKEN})")


class RobotsMiddleware(WorkerMiddleware):
    """Refuses what robots.txt forbids, on every hop."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        if not self.config.obey_robots:
            raise NotConfigured
        self._rules: TTLCache[str, asyncio.Task[Protego]] = TTLCache(_ORIGINS_KEPT, _KEPT_SECONDS)

    async def process_request(self, request: Request) -> None:
        if delivery_of(request) and target_of(request).host:
            FetchOptions.of(request).before_redirect = partial(self._check, request)
            await self._check(request, target_of(request))

    async def _check(self, request: Request, url: Url) -> None:
        rules = await asyncio.shield(self._rules_for(request, url.origin))
        own_agent = (request.headers.get("User-Agent") or b"").decode(errors="replace")
        agent = self.crawler.settings["ROBOTSTXT_USER_AGENT"] or own_agent or self.config.user_agent
        if not rules.can_fetch(url.href, product_token(agent)):
            raise TaskError(
                Reason.ROBOTS,
                f"{url.origin}/robots.txt forbids this URL, and ROBOTSTXT_OBEY is on.",
            )

    def _rules_for(self, request: Request, origin: str) -> asyncio.Task[Protego]:
        fetch = self._rules.get(origin)
        if not fetch or (fetch.done() and fetch.exception()):
            fetch = self._rules[origin] = asyncio.create_task(self._fetch(request, origin))
        return fetch

    async def _fetch(self, request: Request, origin: str) -> Protego:
        meta = {
            "fetch": FetchOptions(route=FetchOptions.of(request).route, only_good_body=True),
            "download_timeout": request.meta.get("download_timeout"),
            "download_maxsize": _FETCHED_BYTES,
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
        parser = await asyncio.to_thread(ProtegoRobotParser, text.encode(), self.crawler.spider)
        await self.crawler.signals.send_catch_log_async(
            signals.robots_parsed, robotparser=parser, request=request
        )
        return parser.rp


def product_token(user_agent: str) -> str:
    """The name that robots.txt's groups are matched against (RFC 9309, section 2.2.1)."""
    found = _PRODUCT.search(user_agent)
    return (found[1] or found[2]) if found else "picspider"
