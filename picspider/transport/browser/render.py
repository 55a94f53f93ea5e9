"""One page, from navigation until it has settled."""

import asyncio
import time
from contextlib import suppress
from importlib.resources import files
from typing import Any

from playwright.async_api import CDPSession, Page
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Request as PageRequest
from playwright.async_api import Response as PageResponse
from scrapy import Request
from scrapy.http import HtmlResponse, Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, without_password
from picspider.transport.attempt import Attempt
from picspider.transport.browser.interceptor import RequestInterceptor
from picspider.transport.failures import FetchError, too_large
from picspider.transport.options import FetchOptions
from picspider.transport.render_options import RenderOptions

_PAGE_SCRIPT = (files("picspider.transport.browser") / "page.js").read_text("utf-8")
# A timer is waited for if it is due within this long of the page's latest request.
_TIMER_HORIZON_SECONDS = 2
# A module is compiled in another thread after it has loaded, and nothing tells when that ends.
_COMPILE_SECONDS = 0.05
_PAGE_MOVED_ON = ("context was destroyed", "navigated or closed", "Cannot find default execution")


class _Traffic:
    """The page's open requests. These events keep their order with the page's own answers."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._open: set[PageRequest] = set()
        self.idle = asyncio.Event()
        self.idle.set()
        self.latest = time.monotonic()
        self.latest_script = 0.0
        page.on("request", self._started)
        page.on("response", self._answered)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)

    def _started(self, request: PageRequest) -> None:
        if request.resource_type in ("eventsource", "ping", "media"):
            return
        if request.is_navigation_request() and request.frame is self._page.main_frame:
            self._open.clear()  # The old document's requests may never be heard of again.
        self._open.add(request)
        self.idle.clear()
        self.latest = time.monotonic()

    def _answered(self, response: PageResponse) -> None:
        # A fetch whose body the page never reads never finishes. page.js watches the reading.
        if response.request.resource_type == "fetch":
            self._ended(response.request)

    def _ended(self, request: PageRequest) -> None:
        if request in self._open:
            self._open.remove(request)
            self.latest = time.monotonic()
            if request.resource_type == "script":
                self.latest_script = self.latest
            if not self._open:
                self.idle.set()


class PageRender:
    """Loads one page, waits for it to settle, and takes its HTML."""

    def __init__(
        self,
        request: Request,
        url: Url,
        attempt: Attempt,
        interceptor: RequestInterceptor,
        settle_seconds: float,
    ) -> None:
        self._request = request
        self._options = FetchOptions.of(request).render or RenderOptions()
        self._url = url
        self._attempt = attempt
        self._interceptor = interceptor
        self._settle_seconds = settle_seconds
        self._session: CDPSession

    async def run(self, page: Page) -> Response:
        interceptor = self._interceptor
        self._session = await page.context.new_cdp_session(page)
        await asyncio.gather(interceptor.attach(self._session), page.add_init_script(_PAGE_SCRIPT))
        rendering = asyncio.create_task(self._render(page))
        ends: list[asyncio.Future[Any]] = [rendering, interceptor.verdict, _death_of(page)]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if not interceptor.verdict.done():
                if not rendering.done():
                    raise FetchError(Reason.BROWSER, "The page crashed or lost its browser.")
                return rendering.result()
            if isinstance(verdict := interceptor.verdict.result(), Exception):
                raise verdict
            return verdict
        finally:
            interceptor.close()
            if not rendering.cancel():
                rendering.exception()

    async def _render(self, page: Page) -> Response:
        traffic = _Traffic(page)
        try:
            await page.goto(self._url.href + self._options.fragment, wait_until="commit", timeout=0)
        except PlaywrightError as error:
            if "net::" not in error.message:
                raise
            cause = error.message.partition("net::")[2].split()[0]
            loops = cause == "ERR_TOO_MANY_REDIRECTS"
            reason = Reason.TOO_MANY_REDIRECTS if loops else Reason.BAD_RESPONSE
            raise TaskError(reason, f"Chromium refused the page ({cause}).") from None
        self._if_stalled("The page's scripts were still loading or running")
        await self._call("parsed()")
        if self._options.wait_for:
            self._if_stalled("Nothing matched `waitFor`")
            await _wait_for_selector(page, self._options.wait_for)
            self._if_stalled("The page's scripts were still running")
        # Some of the time is kept back, so that a page that is never quiet is still returned.
        spare = (self._attempt.seconds_left - self._options.extra_seconds) * 0.8
        with suppress(TimeoutError):
            async with asyncio.timeout(min(self._settle_seconds, spare)):
                await self._settle(traffic)
        if self._options.extra_seconds:
            self._if_stalled("The task's `wait` was not over")
            await asyncio.sleep(self._options.extra_seconds)
        return await self._snapshot()

    async def _settle(self, traffic: _Traffic) -> None:
        while True:
            await traffic.idle.wait()
            seen, document, now = traffic.latest, self._interceptor.document, time.monotonic()
            horizon_ms = (seen + _TIMER_HORIZON_SECONDS - now) * 1000
            compile_ms = (traffic.latest_script + _COMPILE_SECONDS - now) * 1000
            refreshes = str(document is not None and "Refresh" in document.headers).lower()
            await self._call(f"settled({horizon_ms:.0f}, {compile_ms:.0f}, {refreshes})")
            if traffic.latest == seen:
                return

    async def _snapshot(self) -> Response:
        limit = self._attempt.max_size
        url, html = await self._call(f"snapshot({limit})")
        document = self._interceptor.document
        if document is None or url.startswith("chrome-error:"):
            raise TaskError(Reason.BAD_RESPONSE, "Chromium could not show the page.")
        if html is None or len(body := html.encode()) > limit:
            raise too_large(limit, http_code=document.status)
        return HtmlResponse(
            without_password(url),
            status=document.status,
            headers=document.headers,
            body=body,
            encoding="utf-8",
            request=self._request,
            flags=["rendered"],
        )

    async def _call(self, call: str) -> Any:
        """Run a function of page.js, in the next document if this one goes away meanwhile."""
        arguments = {
            "expression": f"__picspider.{call}",
            "awaitPromise": True,
            "returnByValue": True,
        }
        while True:
            try:
                answer = await self._session.send("Runtime.evaluate", arguments)
            except PlaywrightError as error:
                if not any(sign in error.message for sign in _PAGE_MOVED_ON):
                    raise
                await asyncio.sleep(0.01)
                continue
            if "exceptionDetails" in answer:
                raise TaskError(Reason.BAD_RESPONSE, "The page's scripts made it unreadable.")
            return answer["result"].get("value")

    def _if_stalled(self, what: str) -> None:
        """The site has answered, so a time-out from here on would only happen again on a retry."""
        self._attempt.stalled = TaskError(
            Reason.TIMEOUT,
            f"{what} after {self._attempt.seconds:g} s; raise `timeout`, or send `engine: http`.",
            http_code=self._interceptor.document.status if self._interceptor.document else 0,
        )


async def _wait_for_selector(page: Page, selector: str) -> None:
    try:
        await page.wait_for_selector(f"css={selector}", state="attached", timeout=0)
    except PlaywrightError as error:
        if "selector" not in error.message.partition(":")[2].partition("\n")[0].lower():
            raise
        raise TaskError(Reason.BAD_FIELD, "`waitFor` is not a CSS selector.") from None


def _death_of(page: Page) -> asyncio.Future[None]:
    """A DevTools call to a crashed page is never answered, so the crash must be listened for."""
    death: asyncio.Future[None] = asyncio.Future()
    page.on("crash", lambda _: None if death.done() else death.set_result(None))
    page.on("close", lambda _: None if death.done() else death.set_result(None))
    return death
