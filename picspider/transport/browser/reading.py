"""Takes a page's HTML, frames, pictures and screenshot, once it has settled."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import FloatRect, Frame

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import typed_values
from picspider.pages.documents import CANDIDATES, HOLDS_AN_ADDRESS, Document, Element
from picspider.transport.attempt import Attempt
from picspider.transport.browser.settling import OpenPage, html_of
from picspider.transport.failures import too_large
from picspider.transport.render_options import RenderOptions, RenderResult

MAX_FRAMES = 100
MAX_SCREENSHOT_WIDTH, MAX_SCREENSHOT_HEIGHT = 4096, 16_384

_CANDIDATES = [CANDIDATES, HOLDS_AN_ADDRESS]
# A frame whose site never answers has nothing to read.
_FRAME_SECONDS = 2
_FRAME_SETTLED = "window.__picspider?.settled(1000, 0, false)"
_BOX = """element => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return [left + scrollX, top + scrollY, width, height];
}"""
_PAGE_BOX = (
    "() => [0, 0, document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
)


class PageReader:
    """Reads an open page into a RenderResult."""

    def __init__(
        self, open_page: OpenPage, options: RenderOptions, result: RenderResult, attempt: Attempt
    ) -> None:
        self._open = open_page
        self._page = open_page.page
        self._options = options
        self._result = result
        self._attempt = attempt
        self._selector = options.pictures and options.pictures.selector
        self._visited: dict[float, Document] = {}  # what the main frame has held

    async def note_pictures(self, *, after_step: bool = False) -> None:
        """Have the page remember its pictures, since the next scroll may take some out."""
        if self._options.pictures:
            await self._open.use("notePictures", _CANDIDATES, self._selector, after_step)

    async def keep_pictures(self) -> None:
        """Read the page's pictures now, since the next step may leave it."""
        if self._options.pictures:
            document = await self._document(self._page.main_frame)
            self._visited[await self._open.use("identity")] = document

    @property
    def screenshot_selector(self) -> str | None:
        wanted = self._options.screenshot
        return wanted if isinstance(wanted, str) and wanted != "full" else None

    async def take_screenshot(self) -> None:
        """Take the screenshot that the task asks for: of the window, the page or an element."""
        selector, clip = self.screenshot_selector, None
        if self._options.screenshot is not True:
            element = self._page.locator(f"css={selector}").first if selector else None
            if element:
                await element.scroll_into_view_if_needed(timeout=0)
            await self._open.use("loadLazyPictures")
            await self._open.settle_again(self._attempt.seconds_left / 3)
            x, y, width, height = await (
                element.evaluate(_BOX, timeout=0) if element else self._page.evaluate(_PAGE_BOX)
            )
            if width > MAX_SCREENSHOT_WIDTH or height > MAX_SCREENSHOT_HEIGHT:
                self._result.warnings.append("The screenshot was cut at 4,096 by 16,384 pixels.")
                self._result.is_incomplete = True
            width, height = min(width, MAX_SCREENSHOT_WIDTH), min(height, MAX_SCREENSHOT_HEIGHT)
            clip = FloatRect(x=x, y=y, width=width, height=height)
        picture = await self._page.screenshot(full_page=bool(clip), clip=clip, timeout=0)
        self._result.screenshot = self._within_limit(picture)

    async def read(self) -> tuple[str, str | None]:
        """Return the page's URL and its HTML, which is None if that is too long."""
        options = self._options
        if typed := typed_values(options.actions):
            await self._open.use("forget", typed)
        if options.frames or options.pictures:
            await self._read_frames()
        url, html = await self._open.call("snapshot", options.shadow_dom, self._attempt.max_size)
        return url, html

    async def _read_frames(self) -> None:
        frames = [one for one in self._page.frames[1:] if not one.url.startswith("chrome-error:")]
        if len(frames) > MAX_FRAMES:
            self._result.warnings.append(f"Only the first {MAX_FRAMES} frames were read.")
            self._result.is_incomplete = True
        read = await asyncio.gather(*map(self._read_frame, frames[:MAX_FRAMES]))
        await self.keep_pictures()
        self._result.documents += self._visited.values()
        self._result.documents += [document for _, document in read if document]
        self._result.frames = [
            (frame.url, html) for frame, (html, _) in zip(frames, read, strict=False) if html
        ]

    async def _read_frame(self, frame: Frame) -> tuple[str | None, Document | None]:
        html = document = None
        seconds = min(_FRAME_SECONDS, self._attempt.seconds_left / 3)
        with suppress(TimeoutError, PlaywrightError):
            async with asyncio.timeout(seconds):
                await frame.evaluate(_FRAME_SETTLED)
        try:
            async with asyncio.timeout(seconds):
                if self._options.frames:
                    shadows, limit = self._options.shadow_dom, self._attempt.max_size
                    html = self._within_limit(await html_of(frame, shadows, limit))
                if self._options.pictures:
                    document = await self._document(frame)
        except (TimeoutError, PlaywrightError):
            # A frame that has no address yet is judged by its request, and may be an advert.
            self._result.is_incomplete |= bool(frame.url) and not frame.is_detached()
        except TaskError as error:
            if error.reason is Reason.TOO_LARGE:
                raise
            self._result.is_incomplete = True
        return html, document

    async def _document(self, frame: Frame) -> Document:
        selector = None if await self._is_chosen(frame) else self._selector
        url, base, policy, elements = await self._open.use(
            "pictures", _CANDIDATES, selector, self._attempt.max_size, frame=frame
        )
        # A frame that its parent wrote has no address of its own.
        parent = frame.parent_frame
        while parent and not url.startswith("http"):
            url, parent = parent.url, parent.parent_frame
        if elements is None:
            raise too_large(self._attempt.max_size, http_code=self._attempt.http_code)
        return Document(url, base, policy, [Element(*one) for one in json.loads(elements)])

    async def _is_chosen(self, frame: Frame) -> bool:
        """Return whether a whole frame is within the selector."""
        if not (self._selector and (parent := frame.parent_frame)):
            return False
        element = await frame.frame_element()
        is_within = await self._open.use("isWithin", element, self._selector, frame=parent)
        return is_within or await self._is_chosen(parent)

    def _within_limit(self, content: Any) -> Any:
        """Count some content among the attempt's bytes. None stands for one too long."""
        self._attempt.receive(self._attempt.max_size + 1 if content is None else len(content))
        return content
