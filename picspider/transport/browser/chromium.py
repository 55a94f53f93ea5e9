"""Runs one Chromium and its Playwright driver, through scrapy-playwright."""

import asyncio
import logging
import os
import re
import shutil
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy_playwright.handler import ScrapyPlaywrightDownloadHandler

from picspider.concurrency.cancelling import cancel_all
from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.browser.memory import MemoryWatch
from picspider.transport.failures import FetchError

logger = logging.getLogger(__name__)
# Its debug lines give each request's URL, where a form may have put what was filled in.
logging.getLogger("scrapy-playwright").addFilter(lambda record: record.levelno > logging.DEBUG)

# The headless shell first: it renders two to three times as many pages a second.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
# Blocking an image instead would make <img onerror="this.src=..."> loop for ever.
_NO_IMAGES = "--blink-settings=imagesEnabled=false"
_ARGUMENTS = [
    # Frames share their page's process, so that one interception sees all their requests.
    "--disable-site-isolation-trials",
    "--block-new-web-contents",
    # Nothing leaves but through the forwarder: no lookups, no direct TCP, and no UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-gpu",
]
_SANDBOX_TROUBLE = re.compile(r"sandboxing failed|usable sandbox|SUID sandbox|namespace", re.I)
_LAUNCH_SECONDS = 45
_CLOSE_SECONDS = 10

Visitor = Callable[[Page], Awaitable[Response]]


class Chromium(ScrapyPlaywrightDownloadHandler):  # type: ignore[misc]
    """Runs one browser, and gives each page a context of its own."""

    def __init__(self, crawler: Crawler, program: str, *, images: bool = False) -> None:
        super().__init__(crawler)
        self._program = program
        self._arguments = _ARGUMENTS if images else [*_ARGUMENTS, _NO_IMAGES]
        self._watching: asyncio.Task[None] | None = None
        self.memory = MemoryWatch(Config.from_settings(crawler.settings).page_memory)
        self.config.browser_type_name = "chromium"
        # A retry is the queue's decision.
        self.config.target_closed_max_retries = 0
        self.renders = 0
        self.open_renders = 0
        self.is_broken = False

    async def launch(self) -> None:
        """Start the browser, in its sandbox if possible, and watch its memory. Raises TaskError."""
        self.config.launch_options = {
            "executable_path": find_program(self._program),
            "ignore_default_args": ["--disable-popup-blocking"],
            # On Ctrl-C the worker still needs its browser, to finish the pages under way.
            "handle_sigint": False,
            **self.config.launch_options,
            "args": [*self._arguments, *self.config.launch_options.get("args", ())],
        }
        try:
            async with asyncio.timeout(_LAUNCH_SECONDS):
                await self._launch()
                await self._launch_in_sandbox_if_possible()
        except Exception as error:
            if "Executable doesn't exist" in str(error):
                raise _not_installed("No Chromium is installed") from None
            logger.error("Chromium did not start: %s", error)
            raise FetchError(
                Reason.BROWSER, "Chromium did not start; the worker's log says why."
            ) from None
        self._watching = asyncio.create_task(self.memory.run(self.browser))

    async def in_new_context(self, url: str, options: dict[str, Any], visit: Visitor) -> Response:
        """Give `visit` a page that shares nothing with any other, and close all that it opened."""
        name = uuid.uuid4().hex
        meta = {
            "playwright_context": name,
            "playwright_context_kwargs": options,
            "verbatim_url": True,
        }
        try:
            # scrapy-playwright's own download would route each request through Playwright, wait
            # for `load` without bound, and fail on a 204.
            page = await self._create_page(Request(url, meta=meta), self._crawler.spider)
            return await visit(page)
        finally:
            await self._close_context(name)

    async def shut_down(self) -> None:
        """Close the browser, or stop its driver if the browser does not answer."""
        await cancel_all(filter(None, [self._watching]))
        # Whatever went wrong with the browser, stopping its driver takes it down too.
        for step in (self.close, lambda: self.browser_provider.close()):
            with suppress(Exception):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await step()
                return

    async def _launch_in_sandbox_if_possible(self) -> None:
        options = self.config.launch_options
        if "chromium_sandbox" not in options:
            if os.geteuid() == 0:
                _warn_of_no_sandbox("it refuses one to root; run the worker as another user")
            else:
                try:
                    options["chromium_sandbox"] = True
                    await self._maybe_launch_browser()
                except PlaywrightError as error:
                    if not _SANDBOX_TROUBLE.search(error.message):
                        raise
                    options["chromium_sandbox"] = False
                    _warn_of_no_sandbox(
                        "this machine allows it none; allow user namespaces, "
                        "or install chromium-sandbox"
                    )
        await self._maybe_launch_browser()

    async def _close_context(self, name: str) -> None:
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self.context_wrappers[name].context.close()
        except Exception:
            # It is stuck, or was still being made. Only closing the browser gets rid of it now.
            self.is_broken = True


@cache
def _warn_of_no_sandbox(cause: str) -> None:
    logger.warning("Chromium runs without its sandbox, because %s.", cause)


def find_program(configured: str) -> str | None:
    """Return Chromium's path, or None for the one that `playwright install` downloads."""
    if not configured:
        return next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if path := shutil.which(configured):
        return path
    raise _not_installed(f"PICSPIDER_BROWSER names {configured}, which is not a program here")


def _not_installed(problem: str) -> TaskError:
    return TaskError(
        Reason.NO_BROWSER,
        f"{problem}. On the worker, run `sudo apt-get install chromium-headless-shell` or "
        "`playwright install --with-deps chromium-headless-shell`; or send `engine: http`.",
    )
