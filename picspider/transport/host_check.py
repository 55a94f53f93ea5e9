"""Asks a host for a URL that has worked, to tell a bad URL from a bad host."""

import asyncio
import uuid
from urllib.parse import urljoin

from scrapy import Request
from scrapy.crawler import Crawler

from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.attempt import Route
from picspider.transport.failures import FetchError
from picspider.transport.options import FetchOptions
from picspider.transport.scrapy_adapter import call_handler

# A host that is there, and wants fewer requests.
REFUSALS = (429, 503)

_GATEWAY_ERRORS = (502, 504, *range(520, 525))
_CHECK_SECONDS = 10


def is_gateway_error(status: int, *, proxied: bool) -> bool:
    """Return whether something in front of the host says that it got no answer."""
    # Proxies also use 500.
    return status in _GATEWAY_ERRORS or (proxied and status == 500)


class HostChecker:
    """Makes one check at a time of a host, whose answer all who ask meanwhile share."""

    def __init__(self, crawler: Crawler, config: Config) -> None:
        self._crawler = crawler
        self._seconds = min(config.timeout, _CHECK_SECONDS)
        self._running: dict[tuple[str, bool, bool], asyncio.Task[bool]] = {}

    async def answers(self, url: str, route: Route, *, past_caches: bool = False) -> bool:
        """Return whether a host answers for a URL. `past_caches` asks for a made-up one too."""
        if not await self._shared(url, route, is_made_up=False):
            return False
        # A CDN serves what it has while its origin is down, but it can't have a random name.
        return not past_caches or await self._shared(url, route, is_made_up=True)

    async def _shared(self, url: str, route: Route, *, is_made_up: bool) -> bool:
        key = (url.split("/")[2], route.proxy is None, is_made_up)
        if key not in self._running:
            if is_made_up:
                url = urljoin(url, f"picspider-check-{uuid.uuid4().hex[:12]}")
            self._running[key] = asyncio.create_task(self._check(url, route))
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])

    async def _check(self, url: str, route: Route) -> bool:
        self._crawler.stats.inc_value("hosts/checks")
        proxied = route.proxy is not None
        for method in ("HEAD", "GET"):  # Some servers break on a HEAD alone.
            try:
                status = await self._status_of(method, url, route)
            except FetchError as error:
                if error.reason is Reason.TIMEOUT or not error.reached_site:
                    return False
            else:
                if not is_gateway_error(status, proxied=proxied):
                    return status not in REFUSALS
        return False

    async def _status_of(self, method: str, url: str, route: Route) -> int:
        meta = {
            "fetch": FetchOptions(route=route, only_good_body=True),
            "download_timeout": self._seconds,
            "download_maxsize": 1,  # The body is not wanted.
            "verbatim_url": True,
        }
        try:
            response = await call_handler(self._crawler, Request(url, method=method, meta=meta))
        except FetchError:
            raise
        except TaskError as error:
            return error.http_code
        return response.status
