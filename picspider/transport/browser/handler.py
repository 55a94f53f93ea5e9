"""Extends the usual download handler with a browser, for the requests that ask for one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.cookies import CookieJar, is_same_site
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, parse_url
from picspider.transport.attempt import Attempt
from picspider.transport.browser.choice import EngineChooser, Render
from picspider.transport.browser.chromium import Chromium
from picspider.transport.browser.forwarder import forwarder
from picspider.transport.browser.interceptor import RequestInterceptor, is_page
from picspider.transport.browser.render import PageRender, page_methods_of
from picspider.transport.failures import FetchError
from picspider.transport.handler import HttpDownloadHandler, headers_of
from picspider.transport.hops import add_cookies
from picspider.transport.messages import HttpRequest, HttpResponse
from picspider.transport.options import FetchOptions

logger = logging.getLogger(__name__)


class BrowserDownloadHandler(HttpDownloadHandler):
    """Starts Chromium on first use, and replaces it when it breaks or has rendered its share."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        # Images are on or off for a whole browser, so pages that load them have another.
        self._browsers: dict[bool, tuple[Chromium, asyncio.Task[None]]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._has_browser = True  # as far as is known
        self._chooser = EngineChooser()
        self._pages = asyncio.Semaphore(self.config.browser_pages)

    async def fetch(self, request: Request, url: Url, attempt: Attempt) -> Response:
        options = FetchOptions.of(request)
        options.rendered, options.subject, options.lacks_browser = None, None, False
        if not options.render:
            return await super().fetch(request, url, attempt)
        if not options.render.unless_plain and request.method == "GET":
            return await self._render(request, url, attempt, None)
        # The browser is given this same response, so the site is asked for the page only once.
        options.cookies = options.cookies or CookieJar()
        plain = await super().fetch(request, url, attempt)
        render = partial(self._render, request, url, attempt, plain)
        if not is_page(plain):
            return plain
        if options.render.unless_plain and not page_methods_of(request):
            get = partial(self._get_script, request, url, attempt)
            if options.render.may_lack_browser:
                render = partial(self._render_if_possible, render, options, plain)
            return await self._chooser.choose(plain, options, attempt, render=render, get=get)
        return await render()

    async def close(self) -> None:
        while self._browsers:
            _, (chromium, launch) = self._browsers.popitem()
            await asyncio.wait([launch])
            self._close_later(chromium)
        await asyncio.gather(*self._closing)
        await super().close()

    async def _render_if_possible(
        self, render: Render, options: FetchOptions, plain: Response
    ) -> Response:
        if self._has_browser:
            try:
                return await render()
            except TaskError as error:
                if error.reason is not Reason.NO_BROWSER:
                    raise
                self._has_browser = False
        options.rendered, options.lacks_browser = None, True
        return plain

    async def _get_script(
        self, request: Request, home: Url, attempt: Attempt, url: Url
    ) -> HttpResponse:
        """Fetch a page's script file, with the headers and cookies that a render would send."""
        attempt.allowance = None  # As in a render, the responses come side by side.
        headers = headers_of(request, home).for_url(url, self.default_headers)
        if (jar := FetchOptions.of(request).cookies) and is_same_site(url, home):
            add_cookies(headers, [f"{one.name}={one.value}" for one in jar.for_url(url)])
        return await self.client.send(
            HttpRequest("GET", url, headers), attempt, wants_body=lambda head: head.status == 200
        )

    async def _render(
        self, request: Request, url: Url, attempt: Attempt, fetched: Response | None
    ) -> Response:
        # A page's responses come side by side, and the number of pages already bounds their bytes.
        attempt.allowance = None
        interceptor = RequestInterceptor(
            client=self.client,
            request=request,
            url=url,
            attempt=attempt,
            default_headers=self.default_headers,
        )
        interceptor.fetched = fetched
        start = parse_url(fetched.url) if fetched else url
        visit = PageRender(
            request=request,
            url=start,
            attempt=attempt,
            interceptor=interceptor,
            settle_seconds=self.config.settle_seconds,
        )
        render = FetchOptions.of(request).render
        async with (
            self._turn(attempt),
            self._chromium(attempt, images=bool(render and "image" in render.load)) as chromium,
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

    @asynccontextmanager
    async def _turn(self, attempt: Attempt) -> AsyncIterator[None]:
        await attempt.off_the_clock(self._pages.acquire())
        try:
            yield
        finally:
            self._pages.release()

    @asynccontextmanager
    async def _chromium(self, attempt: Attempt, *, images: bool) -> AsyncIterator[Chromium]:
        if images not in self._browsers:
            new = Chromium(self.crawler, self.config.browser, images=images)
            self._browsers[images] = new, asyncio.create_task(new.launch())
        chromium, launch = running = self._browsers[images]
        chromium.renders += 1
        chromium.open_renders += 1
        chromium.memory.has_pages.set()
        if chromium.renders >= self.config.browser_renew_after:
            del self._browsers[images]
        try:
            await attempt.off_the_clock(asyncio.shield(launch))
            yield chromium
        except Exception as error:
            raise _explain(error, chromium, launch) from None
        finally:
            chromium.open_renders -= 1
            if chromium.is_broken and self._browsers.get(images) is running:
                del self._browsers[images]
            if not chromium.open_renders:
                chromium.memory.has_pages.clear()
                if self._browsers.get(images) is not running:
                    self._close_later(chromium)

    def _close_later(self, chromium: Chromium) -> None:
        task = asyncio.create_task(chromium.shut_down())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


def _explain(error: Exception, chromium: Chromium, launch: asyncio.Task[None]) -> TaskError:
    """Return a failed render's error, and mark the browser as broken if it is."""
    is_crash = not isinstance(error, TaskError) or error.reason is Reason.BROWSER
    if is_crash and chromium.memory.explains_crash():
        return TaskError(
            Reason.TOO_LARGE,
            f"The page took over {chromium.memory.limit / 2**20:,.0f} MiB of memory; "
            "raise PICSPIDER_PAGE_MEMORY, or send `engine: http`.",
        )
    if isinstance(error, TaskError):
        chromium.is_broken |= launch.done() and launch.exception() is not None
        return error
    # With its driver dead, Playwright raises a bare Exception.
    if not chromium.is_broken:
        logger.warning("Replacing the browser: %s", str(error).partition("\n")[0])
    chromium.is_broken = True
    return FetchError(Reason.BROWSER, "The browser died or the page crashed it; try again.")
