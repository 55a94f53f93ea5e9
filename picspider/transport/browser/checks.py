"""Refuses a task's selectors and keys that Chromium can't read, before it loads the page."""

from collections.abc import Awaitable, Iterator

from playwright.async_api import Error as PlaywrightError

from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.browser.settling import OpenPage
from picspider.transport.render_options import RenderOptions


async def check_fields(blank: OpenPage, options: RenderOptions) -> None:
    """Try each selector and key on the blank page, and raise TaskError for one that is neither.

    A mistake in a late step would otherwise show only after an earlier one had sent a form.
    """
    if (chosen := options.pictures and options.pictures.selector) and not await blank.use(
        "isSelector", chosen
    ):
        raise TaskError(Reason.BAD_FIELD, "`pictures.selector` is not a CSS selector.")
    for field, selector in _selectors_in(options):
        if await _fails(blank.page.locator(f"css={selector}").count(), about="selector"):
            raise TaskError(Reason.BAD_FIELD, f"{field} is not a CSS selector.")
    for number, action in enumerate(options.actions, start=1):
        if action.press and await _fails(
            blank.page.keyboard.press(action.press), about="unknown key"
        ):
            raise TaskError(
                Reason.BAD_FIELD,
                f"Step {number} of `actions` presses no known key, such as Enter or Control+A.",
            )


def _selectors_in(options: RenderOptions) -> Iterator[tuple[str, str]]:
    if options.wait_for:
        yield "`waitFor`", options.wait_for
    for number, action in enumerate(options.actions, start=1):
        if action.selector:
            yield f"What step {number} of `actions` names ({action})", action.selector
    if isinstance(options.screenshot, str) and options.screenshot != "full":
        yield "`screenshot`", options.screenshot


async def _fails(call: Awaitable[object], *, about: str) -> bool:
    """Return whether the call fails with these words. Any other failure is the browser's own."""
    try:
        await call
    except PlaywrightError as error:
        if about not in error.message.partition("\n")[0].lower():
            raise
        return True
    return False
