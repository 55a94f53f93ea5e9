"""Takes the steps that a task asks for in its page, under the attempt's one deadline."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Locator
from pydantic_core import from_json
from scrapy_playwright.page import PageMethod

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import Action, typed_values
from picspider.contract.records import encode
from picspider.pages.redaction import without
from picspider.transport.attempt import Attempt
from picspider.transport.browser.reading import PageReader
from picspider.transport.browser.settling import OpenPage, has_moved_on
from picspider.transport.options import FetchOptions

logger = logging.getLogger(__name__)

MAX_SCREENS = 200

# Kept back from the steps, to return the page as it stood.
_RESERVE_FRACTION, _RESERVE_SECONDS = 0.25, 4
# In mid-page only a short timer is waited for. At the end, any may be what brings more.
_SCROLL_HORIZON_SECONDS = 0.3
_SCROLL_FRACTION = 0.75
# How much of the time that is left may go on waiting for what one step has asked for.
_SETTLE_FRACTION = 0.75
# How the names of a page's methods start, if they change nothing and so are safe to repeat.
_READ_ONLY_METHODS = (
    "wait_for",
    "screenshot",
    "content",
    "title",
    "pdf",
    "inner_",
    "text_",
    "is_",
    "get_",
)
_BROWSER_IS_GONE = ("has been closed", "crashed", "Connection closed")
_IS_SHOWN = "element => element.checkVisibility({visibilityProperty: true})"
# A link around a blocked picture has no size, though a person would see it.
_HAS_NO_SIZE = f"""element => ({_IS_SHOWN})(element)
    && !(element.getBoundingClientRect().width && element.getBoundingClientRect().height)"""
_IS_IN_REACH = """([element]) => {
    element?.scrollIntoViewIfNeeded();
    const box = element?.getClientRects()[0];
    const middle = box && [box.left + box.width / 2, box.top + box.height / 2];
    return Boolean(box) && element.contains(element.getRootNode().elementFromPoint(...middle));
}"""
_STAY_IN_THIS_PAGE = "element => element.closest('[target=_blank]')?.removeAttribute('target')"


class StepRunner:
    """Takes a page's `actions`, its `PageMethod`s and its `scroll`. A failure is a TaskError."""

    def __init__(
        self, open_page: OpenPage, reader: PageReader, options: FetchOptions, attempt: Attempt
    ) -> None:
        assert options.render and options.rendered
        self._open = open_page
        self._page = open_page.page
        self._reader = reader
        self._render, self._result = options.render, options.rendered
        self._typed = typed_values(options.render.actions)
        self._before_effect = options.before_effect
        self._attempt = attempt

    async def run(self, page_methods: Sequence[PageMethod]) -> None:
        """Take the task's actions, then its PageMethods, and then scroll if it asks for that."""
        for number, action in enumerate(self._render.actions):
            result = await self.guarded(
                self._name(number), partial(self._take, action), action.selector
            )
            self._result.action_results.append(result)
        for number, method in enumerate(page_methods, start=1):
            name = getattr(method.method, "__name__", method.method)
            await self.guarded(f"PageMethod {number} ({name})", partial(self._call, method))
        if self._render.scroll:
            await self.guarded("`scroll`", self._scroll)

    def end_early(self) -> None:
        """End the actions, since the step under way has led to something that is no page."""
        results = self._result.action_results
        if len(results) < len(self._render.actions):
            results.append(None)
        if len(results) < len(self._render.actions):
            detail = f"{self._name(len(results))} had no page: the step before led away from it."
            self._result.failure = TaskError(Reason.ACTION, detail)

    async def guarded(
        self, name: str, step: Callable[[], Awaitable[Any]], selector: str | None = None
    ) -> Any:
        """Take a step in the time that is left. A failure names it, and hides what was typed."""
        self._attempt.stalled = self._too_slow(name)
        try:
            async with asyncio.timeout(self._seconds_left):
                result = await step()
        except TimeoutError:
            await self._open.stop()
            cause = await self._what_is_wrong_with(selector) if selector else None
            raise self._too_slow(name, cause) from None
        except PlaywrightError as error:
            # The lines after the first repeat the call, with its values.
            first_line = error.message.partition("\n")[0]
            if any(sign in first_line for sign in _BROWSER_IS_GONE):
                raise
            cause = without(first_line.split(": ", 1)[-1], self._typed)
            raise TaskError(Reason.ACTION, f"{name} failed: {cause[:300]}") from None
        if problem := self._open.failed_navigation:
            problem = without(problem, self._typed)
            raise TaskError(Reason.ACTION, f"{name} led to a page that did not come: {problem}")
        return result

    def _too_slow(self, name: str, cause: str | None = None) -> TaskError:
        late = f"{name} was not over within the {self._attempt.seconds:g} s that the task has"
        detail = f"{late}: {cause}." if cause else f"{late}; check it, or raise `timeout`."
        return TaskError(Reason.ACTION, detail, http_code=self._attempt.http_code)

    async def _what_is_wrong_with(self, selector: str) -> str | None:
        with suppress(TimeoutError, PlaywrightError):
            async with asyncio.timeout(self._attempt.seconds_left / 3):
                if not await self._page.locator(f"css={selector}").count():
                    return "nothing matched, outside of frames"
                if not await self._visible(selector).count():
                    return "what matched is hidden"
                return "it is covered or disabled, lacks that option, or led to a slow page"
        return None

    @property
    def _seconds_left(self) -> float:
        reserve = min(self._attempt.seconds * _RESERVE_FRACTION, _RESERVE_SECONDS)
        return self._attempt.seconds_left - reserve

    def _name(self, index: int) -> str:
        return f"Step {index + 1} of `actions` ({self._render.actions[index]})"

    async def _take(self, action: Action) -> Any:
        if action.click:
            return await self._click(action.click, action.repeat)
        if action.scroll:
            return await self._scroll()
        if action.wait is not None:
            return await asyncio.sleep(action.wait)
        if action.selector:
            await self._page.locator(f"css={action.selector}").first.wait_for(
                state="attached", timeout=0
            )
        result = None
        if not action.wait_for:
            await self._prepare_for_effect()
        if action.fill:
            field = self._visible(action.fill)
            async with self._unstyled(if_needed=not await field.count()):
                await self._fill(field, action.value or "")
        elif action.select:
            # Pages hide the real list, and draw one of their own.
            chooser = self._page.locator(f"css={action.select}").first
            await chooser.select_option(action.value, force=True, timeout=0)
        elif action.press:
            await self._page.keyboard.press(action.press)
        elif action.evaluate:
            result = await self._evaluate(action.evaluate)
        await self._settle()
        return result

    async def _click(self, selector: str, repeat: int | None) -> int:
        matches = self._page.locator(f"css={selector}")
        if not repeat:
            await matches.first.wait_for(state="attached", timeout=0)
        for clicks in range(repeat or 1):
            shown = await matches.evaluate_all(f"all => all.findIndex({_IS_SHOWN})")
            target = matches.nth(shown) if shown >= 0 else self._visible(selector)
            if repeat and (shown < 0 or await target.is_disabled(timeout=0)):
                return clicks
            async with self._unstyled(if_needed=not await target.evaluate_all(_IS_IN_REACH)):
                await target.wait_for(state="attached", timeout=0)
                await self._prepare_for_effect()
                await target.evaluate(_STAY_IN_THIS_PAGE, timeout=0)
                if await target.evaluate(_HAS_NO_SIZE, timeout=0):
                    await target.dispatch_event("click", timeout=0)
                else:
                    await target.click(timeout=0)
            await self._settle()
        return repeat or 1

    @asynccontextmanager
    async def _unstyled(self, *, if_needed: bool) -> AsyncIterator[bool]:
        """Switch off optional stylesheets meanwhile, and yield whether there were any.

        They may stand in a step's way, with a closed menu or a cookie banner.
        """
        may_switch = if_needed and self._render.styles_are_optional
        is_unstyled = may_switch and await self._open.use("useStyles", False)
        yield is_unstyled
        # Not after a failure, when the page may answer nothing more.
        if is_unstyled:
            await self._open.use("useStyles", True)

    async def _fill(self, field: Locator, value: str) -> None:
        if (await field.get_attribute("type", timeout=0) or "").lower() == "password":
            self._result.passwords.add(value)
        await field.fill(value, timeout=0)

    async def _evaluate(self, script: str) -> Any:
        try:
            text = encode(await self._page.evaluate(script))
        except PlaywrightError as error:
            if not has_moved_on(error):
                raise
            return None
        except ValueError:
            raise PlaywrightError("its result is not JSON") from None
        self._attempt.receive(len(text))
        return from_json(text)

    async def _call(self, call: PageMethod) -> None:
        if not (isinstance(call.method, str) and call.method.startswith(_READ_ONLY_METHODS)):
            await self._prepare_for_effect()
        try:
            if isinstance(call.method, str):
                result = getattr(self._page, call.method)(*call.args, **call.kwargs)
            else:
                result = call.method(self._page, *call.args, **call.kwargs)
            call.result = await result if inspect.isawaitable(result) else result
        except PlaywrightError:
            raise
        except Exception as error:
            logger.exception("A PageMethod failed.")
            raise PlaywrightError(f"it raised {type(error).__name__}") from None
        await self._settle()

    async def _scroll(self) -> int:
        """Return how many screens it scrolled. A page that never ends is no failure."""
        screens = await self._scroll_to_the_end()
        # A dialog's styles may have locked the page in place.
        async with self._unstyled(if_needed=not screens) as is_unstyled:
            return await self._scroll_to_the_end() if is_unstyled else screens

    async def _scroll_to_the_end(self) -> int:
        must_be_left = self._seconds_left * (1 - _SCROLL_FRACTION)
        for screens in range(MAX_SCREENS):
            if self._seconds_left <= must_be_left:
                break
            await self._reader.note_pictures()
            size = await self._open.use("size")
            self._open.begin_step()
            if await self._open.use("scroll"):
                seconds = self._seconds_left * _SETTLE_FRACTION
                await self._open.settle_again(seconds, _SCROLL_HORIZON_SECONDS)
                continue
            await self._settle()
            last = await self._open.use("size")
            if not any(now > before for now, before in zip(last, size, strict=True)):
                return screens
        else:
            screens = MAX_SCREENS
        limit = "is the limit" if screens == MAX_SCREENS else "is all that `timeout` allowed"
        self._result.warnings.append(f"The page goes on after {screens} screens, which {limit}.")
        self._result.is_incomplete = True
        return screens

    def _visible(self, selector: str) -> Locator:
        return self._page.locator(f"css={selector}").filter(visible=True).first

    async def _prepare_for_effect(self) -> None:
        self._open.begin_step()
        await self._reader.keep_pictures()
        if self._before_effect:
            await self._before_effect()

    async def _settle(self) -> None:
        await self._open.settle_again(self._seconds_left * _SETTLE_FRACTION)
        await self._reader.note_pictures(after_step=True)
