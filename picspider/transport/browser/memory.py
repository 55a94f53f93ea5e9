"""Limits a page's memory. V8's own covers neither buffers nor the DOM."""

import asyncio
import itertools
import os
import time
from contextlib import suppress

import psutil
from playwright.async_api import Browser
from playwright.async_api import Error as PlaywrightError

_LOOK_SECONDS = 0.1
_LOOKS_BETWEEN_LISTS = 4
_CRASH_HEARD_WITHIN_SECONDS = 10


class MemoryWatch:
    """Kills the process of a page that has outgrown the limit. Each page has its own."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.has_pages = asyncio.Event()
        self._kills: list[float] = []

    async def run(self, browser: Browser) -> None:
        """Kill each page's process that passes the limit, for as long as the browser runs."""
        renderers: dict[int, psutil.Process | None] = {}
        with suppress(PlaywrightError):  # The browser has gone.
            session = await browser.new_browser_cdp_session()
            for look in itertools.count():
                await self.has_pages.wait()
                await asyncio.sleep(_LOOK_SECONDS)
                if not look % _LOOKS_BETWEEN_LISTS:
                    listed = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
                    pids = (one["id"] for one in listed if one["type"] == "renderer")
                    renderers = {
                        pid: renderers[pid] if pid in renderers else _process(pid) for pid in pids
                    }
                for pid, process in renderers.items():
                    if process and self._kill_if_over(process):
                        renderers[pid] = None

    def explains_crash(self) -> bool:
        """Return whether a kill for memory explains a crash. Each kill explains one."""
        since = time.monotonic() - _CRASH_HEARD_WITHIN_SECONDS
        self._kills = [when for when in self._kills if when > since]
        return bool(self._kills and self._kills.pop())

    def _kill_if_over(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            # A browser on another machine has process ids that mean nothing here.
            is_over = process.memory_info().rss > self.limit
            if is_over and any(parent.pid == os.getpid() for parent in process.parents()):
                self._kills.append(time.monotonic())
                process.kill()
                return True
        return False


def _process(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None
