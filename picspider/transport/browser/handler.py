"""The `html` spider's download handler: the usual one, plus a browser for requests that ask."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url
from picspider.transport.attempt import Attempt
from picspider.transport.browser.chromium import Chromium
from picspider.transport.browser.forwarder import forwarder
from picspider.transport.browser.interceptor import RequestInterceptor
from picspider.transport.browser.render import PageRender
from picspider.transport.failures import FetchError
from picspider.transport.handler import HttpDownloadHandler
from picspider.transport.options import FetchOptions

logger = logging.getLogger(__name__)


class BrowserDownloadHandler(HttpDownloadHandler):
    """Starts Chromium on first use, and replaces it when it breaks or has rendered its share."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._current: Chromium | None = None
        self._launch: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def fetch(self, request: Request, url: Url, attempt: Attempt) -> Response:
        if not FetchOptions.of(request).render:
            return await super().fetch(request, url, attempt)
        # A page's responses come side by side, and the number of pages already bounds their bytes.
        attempt.allowance = None
        interceptor = RequestInterceptor(self.client, request, url, attempt, self.default_headers)
        visit = PageRender(request, url, attempt, interceptor, self.config.settle_seconds)
        async with (
            self._chromium(attempt) as chromium,
            forwarder(self.client.sessions, attempt) as proxy,
        ):
            options = {
                # Without the rule, Chromium would go to loopback and link-local addresses directly.
                "proxy": {"server": proxy, "bypass": "<-loopback>"},
                "user_agent": interceptor.user_agent,
                "ignore_https_errors": not self.config.verify_certificates,
                "service_workers": "block",
                "accept_downloads": False,
            }
            return await chromium.in_new_context(url.href, options, visit.run)

    async def close(self) -> None:
        if self._launch:
            await asyncio.wait([self._launch])
        if self._current:
            self._close_later(self._current)
            self._current = None
        await asyncio.gather(*self._closing)
        await super().close()

    @asynccontextmanager
    async def _chromium(self, attempt: Attempt) -> AsyncIterator[Chromium]:
        if not (self._current and self._launch):
            self._current = Chromium(self.crawler, self.config.browser)
            self._launch = asyncio.create_task(self._current.launch())
        chromium, launch = self._current, self._launch
        chromium.renders += 1
        chromium.open_renders += 1
        if chromium.renders >= self.config.browser_renew_after:
            self._current = None
        try:
            await attempt.off_the_clock(asyncio.shield(launch))
            yield chromium
        except TaskError:
            chromium.is_broken |= launch.done() and launch.exception() is not None
            raise
        except Exception as error:  # With its driver dead, Playwright raises a bare Exception.
            if not chromium.is_broken:
                logger.warning("Replacing the browser: %s", str(error).partition("\n")[0])
            chromium.is_broken = True
            raise FetchError(
                Reason.BROWSER, "The browser died or the page crashed it; try again."
            ) from None
        finally:
            chromium.open_renders -= 1
            if chromium.is_broken and chromium is self._current:
                self._current = None
            if chromium is not self._current and not chromium.open_renders:
                self._close_later(chromium)

    def _close_later(self, chromium: Chromium) -> None:
        task = asyncio.create_task(chromium.shut_down())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
