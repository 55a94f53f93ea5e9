"""Asking a host for a URL that has worked, to tell a bad URL from a bad host."""

import asyncio

from scrapy import Request
from scrapy.crawler import Crawler

from picspider.config import Config
from picspider.contract.outcomes import TaskError
from picspider.transport.attempt import Route
from picspider.transport.failures import FetchError
from picspider.transport.options import FetchOptions

# A host that is there, and wants fewer requests.
REFUSALS = (429, 503)

_GATEWAY_ERRORS = (502, 504, *range(520, 525))
_CHECK_SECONDS = 10


def is_gateway_error(status: int, *, proxied: bool) -> bool:
    """Whether something in front of the host says that it got no answer. Proxies also use 500."""
    return status in _GATEWAY_ERRORS or (proxied and status == 500)


class HostChecker:
    """Sends one HEAD at a time for a host, whose answer all who ask meanwhile share."""

    def __init__(self, crawler: Crawler, config: Config) -> None:
        self._crawler = crawler
        self._seconds = min(config.timeout, _CHECK_SECONDS)
        self._running: dict[tuple[str, bool], asyncio.Task[bool]] = {}

    async def answers(self, url: str, route: Route) -> bool:
        key = (url.split("/")[2], route.proxy is None)
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._ask(url, route))
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])

    async def _ask(self, url: str, route: Route) -> bool:
        self._crawler.stats.inc_value("hosts/checks")
        options = FetchOptions(route=route)
        meta = {"fetch": options, "download_timeout": self._seconds, "verbatim_url": True}
        handlers = self._crawler.engine.downloader.handlers
        try:
            response = await handlers.download_request_async(Request(url, method="HEAD", meta=meta))
        except TaskError as error:
            return not isinstance(error, FetchError)
        status = response.status
        return not (status in REFUSALS or is_gateway_error(status, proxied=bool(route.proxy)))
