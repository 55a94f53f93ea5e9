"""An open page: calling into it, and waiting until it has nothing left to do."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from importlib.resources import files
from typing import Any

from playwright.async_api import CDPSession, Frame, Page
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Request as PageRequest
from playwright.async_api import Response as PageResponse

from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.browser.interceptor import RequestInterceptor

# A timer is waited for if it is due within this long of the page's latest request.
TIMER_HORIZON_SECONDS = 2.0

_PAGE_SCRIPT, _TOOLS_SCRIPT, _MARKUP_SCRIPT = (
    (files("picspider.transport.browser") / name).read_text("utf-8")
    for name in ("page.js", "tools.js", "markup.js")
)
# A module is compiled in another thread after it has loaded, and nothing tells when that ends.
_COMPILE_SECONDS = 0.05
_PAGE_MOVED_ON = (
    "context was destroyed",
    "navigated or closed",
    "Cannot find default execution",
    "Execution was terminated",
)
# Between steps: for a page that is never quiet, and for a worker that is told to wait for none.
_SHORT_SECONDS = 1
_HUNG_SECONDS = 0.5
# What page.js throws where it would have to wait, and has no timers.
_ASK_AGAIN = "ask again"
_POLL_SECONDS = 0.01


def page_script(loaded: Collection[str]) -> str:
    return f"({_PAGE_SCRIPT})({json.dumps(list(loaded))}, {_MARKUP_SCRIPT})"


async def html_of(frame: Frame, with_shadow_roots: bool, limit: int) -> str | None:
    """None if it is over the limit."""
    html: str | None = await _evaluate(frame, _MARKUP_SCRIPT, [with_shadow_roots, limit])
    return html


def has_moved_on(error: PlaywrightError) -> bool:
    return any(sign in error.message for sign in _PAGE_MOVED_ON)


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

    def forget_open(self) -> None:
        self._open.clear()
        self.idle.set()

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


class OpenPage:
    """A page in the browser, with what tells when it has settled."""

    def __init__(
        self,
        page: Page,
        session: CDPSession,
        interceptor: RequestInterceptor,
        settle_seconds: float,
    ) -> None:
        self.page = page
        self._session = session
        self._interceptor = interceptor
        self._settle_seconds = settle_seconds
        self._traffic = _Traffic(page)
        self.was_cut_short = False  # the latest wait ran out of time
        self._is_restless = False  # and so did the one before it

    async def settle(self, at_most: float) -> None:
        """After it has loaded."""
        await self._wait(min(self._settle_seconds, at_most), TIMER_HORIZON_SECONDS)

    async def settle_again(self, at_most: float, horizon: float = TIMER_HORIZON_SECONDS) -> None:
        """After a step. What was never quiet before the step is not waited for at length again."""
        seconds = max(self._settle_seconds, _SHORT_SECONDS)
        if self._is_restless and horizon < TIMER_HORIZON_SECONDS:
            seconds = _SHORT_SECONDS / 4
        self._traffic.latest = time.monotonic()
        await self.call("expectWork")
        await self._wait(min(seconds, at_most), horizon)

    async def call(self, function: str, *arguments: object) -> Any:
        """Run a function of page.js. Playwright's `evaluate` would take more round trips."""
        command = {
            "expression": f"__picspider.{function}({json.dumps(arguments)[1:-1]})",
            "awaitPromise": True,
            "returnByValue": True,
        }
        send = partial(self._session.send, "Runtime.evaluate", command)
        while "exceptionDetails" in (answer := await _in_any_document(send)):
            if answer["result"].get("value") != _ASK_AGAIN:
                raise _unreadable()
            await asyncio.sleep(_POLL_SECONDS)
        return answer["result"].get("value")

    async def use(self, tool: str, *arguments: Any, frame: Frame | None = None) -> Any:
        """Run a function of tools.js."""
        return await _evaluate(frame or self.page.main_frame, _TOOLS_SCRIPT, [tool, *arguments])

    @property
    def failed_navigation(self) -> str:
        return self._interceptor.failed_navigation

    async def stop(self) -> None:
        """Whatever would keep the page from being read: a navigation, or a script."""
        await self._session.send("Page.stopLoading")
        try:
            async with asyncio.timeout(_HUNG_SECONDS):
                await self.call("expectWork")
        except TimeoutError:
            await self._session.send("Runtime.terminateExecution")

    async def _wait(self, seconds: float, horizon: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._until_quiet(horizon)
        except TimeoutError:
            # With a request open it may only be slow, and forgetting that one is enough.
            self._is_restless = self.was_cut_short
            self.was_cut_short = True
            self._traffic.forget_open()
        else:
            self._is_restless = self.was_cut_short = False

    async def _until_quiet(self, horizon: float) -> None:
        traffic = self._traffic
        while True:
            await traffic.idle.wait()
            seen, document, now = traffic.latest, self._interceptor.document, time.monotonic()
            horizon_ms = (seen + horizon - now) * 1000
            compile_ms = (traffic.latest_script + _COMPILE_SECONDS - now) * 1000
            refreshes = document is not None and "Refresh" in document.headers
            await self.call("settled", horizon_ms, compile_ms, refreshes)
            if traffic.latest == seen:
                return


async def _evaluate(frame: Frame, script: str, arguments: list[Any]) -> Any:
    try:
        return await _in_any_document(partial(frame.evaluate, script, arguments))
    except PlaywrightError as error:
        if "Error:" not in error.message.partition("\n")[0]:
            raise
        raise _unreadable() from None


async def _in_any_document(call: Callable[[], Awaitable[Any]]) -> Any:
    """In the next one, if this one goes away meanwhile."""
    while True:
        try:
            return await call()
        except PlaywrightError as error:
            if not has_moved_on(error):
                raise
        await asyncio.sleep(_POLL_SECONDS)


def _unreadable() -> TaskError:
    return TaskError(Reason.BAD_RESPONSE, "The page's scripts made it unreadable.")
