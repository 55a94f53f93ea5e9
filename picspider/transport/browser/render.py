"""Renders one page, from navigation through its steps until it is read."""

import asyncio
from typing import Any

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page
from scrapy import Request
from scrapy.http import HtmlResponse, Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, without_password
from picspider.transport.attempt import Attempt
from picspider.transport.browser.actions import StepRunner
from picspider.transport.browser.checks import check_fields
from picspider.transport.browser.cookies import lent_to
from picspider.transport.browser.interceptor import RequestInterceptor, is_trouble
from picspider.transport.browser.reading import PageReader
from picspider.transport.browser.settling import OpenPage, page_script
from picspider.transport.failures import FetchError, too_large
from picspider.transport.options import FetchOptions

# Kept back from the waiting, to read a page that never finishes.
_READING_FRACTION, _READING_SECONDS = 0.2, 2.5
# How much of the time may go on waiting, where steps or a screenshot are still to come.
_FRACTION_BEFORE_MORE_WORK = 0.6


class PageRender:
    """Loads one page, waits for it to settle, takes the task's steps, and reads it."""

    def __init__(
        self,
        request: Request,
        url: Url,
        attempt: Attempt,
        interceptor: RequestInterceptor,
        settle_seconds: float,
    ) -> None:
        self._request = request
        self._fetch = FetchOptions.of(request)
        self._options, self._result = interceptor.options, interceptor.result
        self._url = url
        self._attempt = attempt
        self._interceptor = interceptor
        self._settle_seconds = settle_seconds
        self._steps: StepRunner | None = None

    async def run(self, page: Page) -> Response:
        """Load the task's URL in a blank page, with its cookies, and return the result."""
        session = await page.context.new_cdp_session(page)
        await asyncio.gather(
            self._interceptor.attach(session), page.add_init_script(page_script(self._options.load))
        )
        async with lent_to(page.context, self._fetch.cookies):
            return await self._race(
                OpenPage(page, session, self._interceptor, self._settle_seconds)
            )

    async def _race(self, open_page: OpenPage) -> Response:
        """Return the render, unless a response or a crash ends it first."""
        interceptor = self._interceptor
        rendering = asyncio.create_task(self._render(open_page))
        crash = _crash_of(open_page.page)
        ends: list[asyncio.Future[Any]] = [rendering, interceptor.verdict, crash]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if not interceptor.verdict.done():
                if not rendering.done():
                    raise FetchError(Reason.BROWSER, "The page crashed or lost its browser.")
                return rendering.result()
            if isinstance(verdict := interceptor.verdict.result(), Exception):
                raise verdict
            if self._steps:
                self._steps.end_early()
            return verdict
        finally:
            interceptor.close()
            if not rendering.cancel():
                rendering.exception()  # Or asyncio would log it as never retrieved.

    async def _render(self, open_page: OpenPage) -> Response:
        open_page.page.on("websocket", self._note_websocket)
        await check_fields(open_page, self._options)
        await self._load(open_page)
        reader = PageReader(open_page, self._options, self._result, self._attempt)
        steps = self._steps = StepRunner(open_page, reader, self._fetch, self._attempt)
        try:
            # A site in trouble is asked again, which a click would rule out.
            if not ((document := self._interceptor.document) and is_trouble(document.status)):
                methods = page_methods_of(self._request)
                self._interceptor.is_taking_steps = bool(self._options.actions or methods)
                await steps.run(methods)
            if self._options.extra_seconds:
                self._if_stalled("The task's `wait` was not over")
                await asyncio.sleep(self._options.extra_seconds)
            fraction = _FRACTION_BEFORE_MORE_WORK if self._options.screenshot else 1
            await open_page.finish(self._seconds_to_wait * fraction)
            if self._options.screenshot:
                selector = reader.screenshot_selector
                await steps.guarded("`screenshot`", reader.take_screenshot, selector)
        except TaskError as error:
            if error.reason is not Reason.ACTION:
                raise
            self._result.failure = self._attempt.stalled = error.detached()
        else:
            self._if_stalled("The page's scripts were still running")
        return self._as_response(*await reader.read())

    async def _load(self, open_page: OpenPage) -> None:
        page = open_page.page
        try:
            await page.goto(self._url.href + self._options.fragment, wait_until="commit", timeout=0)
        except PlaywrightError as error:
            if "net::" not in error.message:
                raise
            cause = error.message.partition("net::")[2].split()[0]
            if cause == "ERR_ABORTED":  # As when the browser is told to stop. It is not the site's.
                raise FetchError(
                    Reason.BROWSER, "Chromium broke off the page; try again."
                ) from None
            loops = cause == "ERR_TOO_MANY_REDIRECTS"
            reason = Reason.TOO_MANY_REDIRECTS if loops else Reason.BAD_RESPONSE
            raise TaskError(reason, f"Chromium refused the page ({cause}).") from None
        self._if_stalled("The page's scripts were still loading or running")
        options = self._options
        has_steps = options.actions or options.scroll or page_methods_of(self._request)
        fraction = _FRACTION_BEFORE_MORE_WORK if has_steps or options.screenshot else 1
        await open_page.parse((self._seconds_to_wait - options.extra_seconds) * fraction)
        if self._options.wait_for:
            self._if_stalled("Nothing matched `waitFor`")
            await page.wait_for_selector(
                f"css={self._options.wait_for}", state="attached", timeout=0
            )
            self._if_stalled("The page's scripts were still running")
        await open_page.settle((self._seconds_to_wait - options.extra_seconds) * fraction)

    @property
    def _seconds_to_wait(self) -> float:
        reserve = min(self._attempt.seconds * _READING_FRACTION, _READING_SECONDS)
        return self._attempt.seconds_left - reserve

    def _note_websocket(self, _: object) -> None:
        self._result.asked_for_data = True

    def _as_response(self, url: str, html: str | None) -> Response:
        limit = self._attempt.max_size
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

    def _if_stalled(self, what: str) -> None:
        """Set the error that a time-out from now on is to be."""
        # The site has answered, so a time-out from here on would only happen again on a retry.
        self._attempt.stalled = TaskError(
            Reason.TIMEOUT,
            f"{what} after {self._attempt.seconds:g} s; raise `timeout`, or send `engine: http`.",
            http_code=self._interceptor.document.status if self._interceptor.document else 0,
        )


def page_methods_of(request: Request) -> list[Any]:
    """Return the PageMethods in a request's `meta`, where they may be a list or a dict."""
    methods = request.meta.get("playwright_page_methods") or ()
    return list(methods.values() if isinstance(methods, dict) else methods)


def _crash_of(page: Page) -> asyncio.Future[None]:
    """Return a future that is done once a page crashes or closes."""
    # A DevTools call to a crashed page is never answered, so the crash must be listened for.
    crash: asyncio.Future[None] = asyncio.Future()
    page.on("crash", lambda _: None if crash.done() else crash.set_result(None))
    page.on("close", lambda _: None if crash.done() else crash.set_result(None))
    return crash
