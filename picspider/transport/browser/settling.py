"""Calls into an open page, and waits until it has nothing left to do."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

from playwright.async_api import CDPSession, Frame, Page
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Request as PageRequest
from playwright.async_api import Response as PageResponse

from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.browser.interceptor import RequestInterceptor
from picspider.transport.browser.own_data import OpenRequest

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
# For the page to act on a request that was cut: to go on loading, or to read a stream's start.
_AFTER_A_CUT_SECONDS = 0.5
# A page that drops a request of its own tells only the browser, so the wait looks again.
_LOOK_AGAIN_SECONDS = 0.25
_HOLD_UP_PARSING = ("Script", "Stylesheet")
_HOLD_UP_LOADING = (*_HOLD_UP_PARSING, "Document", "Image")
# What page.js throws where it would have to wait, and has no timers.
_ASK_AGAIN = "ask again"
_POLL_SECONDS = 0.01


def page_script(loaded: Collection[str]) -> str:
    """Return the script that runs before a page's own, given the kinds of file that it loads."""
    return f"({_PAGE_SCRIPT})({json.dumps(list(loaded))}, {_MARKUP_SCRIPT})"


async def html_of(frame: Frame, with_shadow_roots: bool, limit: int) -> str | None:
    """Return a frame's HTML, or None if it is over the limit."""
    html: str | None = await _evaluate(frame, _MARKUP_SCRIPT, [with_shadow_roots, limit])
    return html


def has_moved_on(error: PlaywrightError) -> bool:
    """Return whether an error means only that the page has navigated."""
    return any(sign in error.message for sign in _PAGE_MOVED_ON)


class _Traffic:
    """Tracks the page's open requests. Their events keep their order with the page's answers."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._open: set[PageRequest] = set()
        self._awaited: set[PageRequest] = set()  # those that keep the page from being idle
        self.idle = asyncio.Event()
        self.idle.set()
        self.latest = time.monotonic()
        self.latest_script = 0.0
        page.on("request", self._started)
        page.on("response", self._answered)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)

    @property
    def urls(self) -> set[str]:
        return {request.url for request in self._open}

    def await_only(self, urls: Collection[str]) -> None:
        """Count the page as idle once these have ended, whatever else is open now."""
        self._awaited = {request for request in self._open if request.url in urls}
        if self._awaited:
            self.idle.clear()
        else:
            self.idle.set()

    def _started(self, request: PageRequest) -> None:
        if request.resource_type in ("eventsource", "ping", "media"):
            return
        if request.is_navigation_request() and request.frame is self._page.main_frame:
            self._open.clear()  # The old document's requests may never be heard of again.
            self._awaited.clear()
        self._open.add(request)
        self._awaited.add(request)
        self.idle.clear()
        self.latest = time.monotonic()

    def _answered(self, response: PageResponse) -> None:
        # A fetch whose body the page never reads never finishes. page.js watches the reading.
        if response.request.resource_type == "fetch":
            self._ended(response.request)

    def _ended(self, request: PageRequest) -> None:
        self._open.discard(request)
        if request in self._awaited:
            self._awaited.remove(request)
            self.latest = time.monotonic()
            if request.resource_type == "script":
                self.latest_script = self.latest
            if not self._awaited:
                self.idle.set()


class OpenPage:
    """Calls into a page in the browser, and tells when it has settled."""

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
        self._requests = interceptor.requests
        self._result = interceptor.result
        self._was_cut_short = False  # the latest wait ran out of time
        self._is_restless = False  # and so did the one before it
        self._has_streams = False  # the browser reads a response by itself
        self._lacks_a_body = False  # and the page waits for the end of one

    async def parse(self, at_most: float) -> None:
        """Wait for the end of the markup, giving up on files that hold it up for too long."""
        cutting = asyncio.create_task(self._cut_late_files(at_most))
        try:
            await self.call("parsed")
        finally:
            cutting.cancel()

    async def settle(self, at_most: float) -> None:
        """Wait for a page that has just been parsed."""
        if self._settle_seconds:
            await self._wait(self._settle_seconds, at_most, TIMER_HORIZON_SECONDS)
        self._result.met_trouble |= self._was_cut_short or not self._settle_seconds

    def begin_step(self) -> None:
        """Note that the task is about to click, type or scroll."""
        self._result.is_incomplete |= any(request.is_overdue for request in self._own_requests())
        self._requests.begin_step()

    async def settle_again(self, at_most: float, horizon: float = TIMER_HORIZON_SECONDS) -> None:
        """Wait after a step. A page that was never quiet before it gets only a short wait."""
        seconds = max(self._settle_seconds, _SHORT_SECONDS)
        if self._is_restless and horizon < TIMER_HORIZON_SECONDS:
            seconds = _SHORT_SECONDS / 4
        self._traffic.latest = time.monotonic()
        await self.call("expectWork")
        await self._wait(seconds, at_most, horizon)

    async def finish(self, at_most: float) -> None:
        """Give the page's own requests the time that is left, and note if it still lacks any."""
        if (self._own_requests() or self._lacks_a_body) and self._settle_seconds:
            for request in self._requests.open:
                request.is_overdue = False
            await self._wait(0, at_most, TIMER_HORIZON_SECONDS)
        # A stream that is still with us counts too: the page has had none of it.
        is_waiting = bool(self._wanted_requests()) or self._lacks_a_body
        self._result.is_incomplete |= is_waiting or self._requests.has_failures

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
        """Stop any navigation or script that would keep the page from being read."""
        await self._session.send("Page.stopLoading")
        try:
            async with asyncio.timeout(_HUNG_SECONDS):
                await self.call("expectWork")
        except TimeoutError:
            await self._session.send("Runtime.terminateExecution")

    async def _cut_late_files(self, at_most: float) -> None:
        """Cut off adverts first, then other sites' files, and last the page's own."""
        start = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            for file in (one for one in self._requests.open if one.kind in _HOLD_UP_PARSING):
                if file.is_own:
                    patience = at_most if file.is_same_site else at_most / 2
                else:
                    patience = min(max(self._settle_seconds, _SHORT_SECONDS), at_most / 2)
                if time.monotonic() - start >= patience:
                    file.cut()
                    self._result.met_trouble = True
                    self._result.is_incomplete |= file.is_own

    async def _wait(self, seconds: float, at_most: float, horizon: float) -> None:
        """Wait `seconds` for the page to go quiet, and up to `at_most` while its own data comes."""
        is_quiet = False
        try:
            async with asyncio.timeout(at_most):
                # Half of the time is kept for what the page does once its adverts are cut off.
                is_quiet = await self._is_quiet_within(min(seconds, at_most / 2), horizon)
                if not is_quiet:
                    await self._wait_for_own_data(horizon)
        except TimeoutError:
            for request in self._own_requests():
                request.is_overdue = True
            # Time ran out between two links of a chain of requests.
            self._result.is_incomplete |= (
                not self._own_requests()
                and time.monotonic() - self._requests.own_ended_at < _LOOK_AGAIN_SECONDS
            )
        if is_quiet:
            self._lacks_a_body = False
        else:
            self._traffic.await_only(())
        self._is_restless = self._was_cut_short and not is_quiet
        self._was_cut_short = not is_quiet

    async def _wait_for_own_data(self, horizon: float) -> None:
        """Wait for the page's own requests and what follows from them, and for nothing else."""
        requests = self._requests
        cut_at = 0.0
        while True:
            if self._own_requests():
                requests.set_aside(await self.call("asides"))
            if not cut_at and await self._cut_what_never_ends():
                await asyncio.sleep(_AFTER_A_CUT_SECONDS)
                cut_at = time.monotonic()
                continue
            own = [request for request in self._own_requests() if not request.is_overdue]
            if own and self._settle_seconds:
                self._traffic.await_only({request.browser_url for request in own})
                requests.one_ended.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                        await requests.one_ended.wait()
                continue
            if not self._settle_seconds:
                return
            # What looked like a stream is a slow download, if the page wants it in one piece.
            self._lacks_a_body = self._has_streams and await self.call("awaitsWholeBody")
            if self._lacks_a_body:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                requests.own_ended_at = time.monotonic()
                continue
            seconds = max(requests.own_ended_at, cut_at) + horizon - time.monotonic()
            if seconds <= 0 or await self._is_quiet_within(seconds, horizon):
                return

    async def _cut_what_never_ends(self) -> bool:
        """Let the page have its streams and its `load` event. Return whether anything was cut."""
        requests, options = self._requests, self._interceptor.options

        def holds_up_loading(request: OpenRequest) -> bool:
            return request.kind in _HOLD_UP_LOADING and not request.is_own

        cut = requests.cut(lambda request: request.is_stream)
        self._has_streams |= any(request.is_wanted for request in cut)
        # A task that names waits of its own may be waiting for just these.
        is_patient = options.extra_seconds or any(
            action.wait or action.wait_for for action in options.actions
        )
        is_held_up = not is_patient and any(map(holds_up_loading, requests.open))
        if is_held_up and not await self.call("hasLoaded"):
            cut += requests.cut(holds_up_loading)
        self._result.is_incomplete |= any(
            request.kind == "Image" and not requests.is_by_the_way(request.url) for request in cut
        )
        return bool(cut)

    def _own_requests(self) -> list[OpenRequest]:
        return [request for request in self._wanted_requests() if request.is_own]

    def _wanted_requests(self) -> list[OpenRequest]:
        """Return the open requests for the page's content, less those that it has aborted."""
        wanted = [request for request in self._requests.open if request.is_wanted]
        urls = self._traffic.urls if wanted else set()
        return [request for request in wanted if request.browser_url in urls]

    async def _is_quiet_within(self, seconds: float, horizon: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._until_quiet(horizon)
                return True
        return False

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
    """Make a call in the page, and again in its next document if this one goes away meanwhile."""
    while True:
        try:
            return await call()
        except PlaywrightError as error:
            if not has_moved_on(error):
                raise
        await asyncio.sleep(_POLL_SECONDS)


def _unreadable() -> TaskError:
    return TaskError(Reason.BAD_RESPONSE, "The page's scripts made it unreadable.")
