"""Lends a task's cookie jar to a browser context."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from playwright.async_api import BrowserContext
from playwright.async_api import Error as PlaywrightError

from picspider.contract.cookies import Cookie, CookieJar

_READ_SECONDS = 5
# Playwright's names for the fields of a Cookie, in their order.
_FIELDS = ("name", "value", "domain", "path", "expires", "secure", "httpOnly", "sameSite")


@asynccontextmanager
async def lent_to(context: BrowserContext, jar: CookieJar | None) -> AsyncIterator[None]:
    """Lend a jar's cookies to a context, and take back its changes however the render ends."""
    if not jar:
        yield
        return
    before: set[Cookie] = set()
    if given := [_for_browser(cookie) for cookie in jar.cookies]:
        await _add(context, given)
        # As Chromium has them, since it fills in and rounds some of their attributes.
        before = await _cookies_in(context)
    try:
        yield
    finally:
        with suppress(Exception):  # The browser may be what went wrong.
            async with asyncio.timeout(_READ_SECONDS):
                after = await _cookies_in(context)
            for cookie in before - after:
                jar.remove(cookie)
            for cookie in after - before:
                jar.add(cookie)


async def _add(context: BrowserContext, cookies: list[Any]) -> None:
    try:
        await context.add_cookies(cookies)
    except PlaywrightError:
        for cookie in cookies:  # One that Chromium refuses must not cost the rest.
            with suppress(PlaywrightError):
                await context.add_cookies([cookie])


def _for_browser(cookie: Cookie) -> dict[str, Any]:
    fields = dict(zip(_FIELDS, cookie, strict=True))
    if not cookie.same_site:
        del fields["sameSite"]
    return fields


async def _cookies_in(context: BrowserContext) -> set[Cookie]:
    """Return a context's cookies, but for partitioned ones, which belong to a pair of sites."""
    found: list[Any] = await context.cookies()
    return {
        Cookie(*(one[name] for name in _FIELDS))
        for one in found
        if one["name"] and not one.get("partitionKey")
    }
