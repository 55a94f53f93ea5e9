"""Obeys robots.txt. Scrapy's own middleware keeps all rules for ever, and uses no proxy."""

import asyncio
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from cachetools import TTLCache
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Proxy, Url
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.middlewares.robots_file import PARSED_BYTES, RobotsFile
from picspider.queues.crawl_delays import seconds_until_turn
from picspider.transport.failures import FetchError
from picspider.transport.handler import route_named_in, target_of
from picspider.transport.options import FetchOptions
from picspider.worker.side_requests import PROBE_FOR

_ORIGINS_KEPT = 2000
_KEPT_SECONDS = 3600
_FETCHED_BYTES = 4 * 1024 * 1024
# One byte more than is parsed, which shows that the last line may be cut short.
_ONLY_THE_START = {"Range": f"bytes=0-{PARSED_BYTES}", "Accept-Encoding": "identity"}

# A file's rules, or None for a file that is too large to fetch.
_Fetch = asyncio.Task[RobotsFile | None]


class RobotsMiddleware(WorkerMiddleware):
    """Refuses what robots.txt forbids, on every hop."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        if not self.config.obey_robots:
            raise NotConfigured
        self._rules: TTLCache[tuple[str, Proxy | None, bool], _Fetch] = TTLCache(
            _ORIGINS_KEPT, _KEPT_SECONDS
        )

    async def process_request(self, request: Request) -> None:
        """Check the URL and its redirects against robots.txt, and keep its Crawl-delay."""
        if is_probe := PROBE_FOR in request.meta:
            route = route_named_in(request) or self.worker.side_requests.route_of_probe(request)
            FetchOptions.of(request).route = route
        if (is_probe or delivery_of(request)) and target_of(request).host:
            FetchOptions.of(request).before_redirect = partial(self._check, request)
            delay = await self._check(request, target_of(request))
            if delay and self.worker.role.turns:
                await self._wait_for_turn(request, self.worker.role.turns, delay)

    async def _wait_for_turn(self, request: Request, turns: Path, delay: float) -> None:
        delivery = delivery_of(request)
        with delivery.in_line() if delivery else nullcontext():
            await asyncio.sleep(seconds_until_turn(turns, target_of(request).host, delay))
        if delivery:
            delivery.attempt.began = time.monotonic()

    async def _check(self, request: Request, url: Url) -> float | None:
        """Raise TaskError for a URL that is forbidden, and else return its site's `Crawl-delay`."""
        rules = await asyncio.shield(self._rules_for(request, url.origin))
        if rules is None:
            raise TaskError(
                Reason.ROBOTS,
                f"{url.origin}/robots.txt is over {_FETCHED_BYTES:,} bytes and the site won't send "
                "a part of it, so its rules are unknown, and ROBOTSTXT_OBEY is on.",
            )
        own_agent = (request.headers.get("User-Agent") or b"").decode(errors="replace")
        agent = self.crawler.settings["ROBOTSTXT_USER_AGENT"] or own_agent or self.config.user_agent
        if not rules.allowed(url.href, agent):
            raise TaskError(
                Reason.ROBOTS,
                f"{url.origin}/robots.txt forbids this URL, and ROBOTSTXT_OBEY is on.",
            )
        return rules.crawl_delay(agent)

    def _rules_for(self, request: Request, origin: str) -> _Fetch:
        route = FetchOptions.of(request).route
        # A caller's own proxy, or a demand for one that is not set, must not answer for everyone.
        key = (origin, None if route.trusted else route.proxy, route.only_allowed)
        fetch = self._rules.get(key)
        if not fetch or (fetch.done() and fetch.exception()):
            fetch = self._rules[key] = asyncio.create_task(self._fetch(request, origin))
        return fetch

    async def _fetch(self, request: Request, origin: str) -> RobotsFile | None:
        for headers in ({}, _ONLY_THE_START):
            try:
                response = await self._download(request, origin, headers)
            except TaskError as error:
                if error.reason is Reason.TOO_MANY_REDIRECTS:
                    return RobotsFile(b"")  # RFC 9309, section 2.3.1.2
                if error.reason is not Reason.TOO_LARGE:
                    raise
            else:
                return await self._read(request, origin, response)
        return None

    async def _download(self, request: Request, origin: str, headers: dict[str, str]) -> Response:
        own = FetchOptions.of(request)
        meta = {
            "fetch": FetchOptions(
                route=own.route, site_headers=own.site_headers, only_good_body=True
            ),
            "download_timeout": request.meta.get("download_timeout"),
            "download_maxsize": _FETCHED_BYTES,
        }
        return await self.crawler.engine.download_async(
            Request(f"{origin}/robots.txt", headers=headers, meta=meta)
        )

    async def _read(self, request: Request, origin: str, response: Response) -> RobotsFile:
        # RFC 9309, section 2.3.1: a missing file allows everything, an unreachable one nothing.
        if response.status >= 500 or response.status == 429:
            raise FetchError(
                Reason.ROBOTS,
                f"{origin}/robots.txt answered {response.status}, and ROBOTSTXT_OBEY is on; "
                "try again later.",
                reached_site=False,
            )
        body = response.body if response.status < 300 else b""
        rules = await asyncio.to_thread(RobotsFile, body)
        await self.crawler.signals.send_catch_log_async(
            signals.robots_parsed, robotparser=rules, request=request
        )
        return rules
