"""Decides for `engine: auto` whether a page that was fetched plainly has to be rendered too."""

import asyncio
from collections.abc import Awaitable, Callable

from scrapy.http import Response

from picspider.concurrency.one_thread import in_one_thread
from picspider.contract.urls import Url, parse_url
from picspider.pages.addresses import is_advert_or_analytics
from picspider.pages.documents import parse_html
from picspider.pages.pictures import find_pictures
from picspider.pages.referrers import referrer_policy_of
from picspider.pages.scripts import ServedPage, digest_of
from picspider.pages.subject import subject_of
from picspider.transport.attempt import Attempt
from picspider.transport.browser.script_files import Get, ScriptFiles
from picspider.transport.options import FetchOptions
from picspider.transport.render_options import RenderResult
from picspider.transport.text import text_of

Render = Callable[[], Awaitable[Response]]


class EngineChooser:
    """Renders a fetched page only if that may add to it, and learns from each render."""

    def __init__(self) -> None:
        self._first_renders: dict[str, asyncio.Event] = {}  # by kind, while under way
        self._files = ScriptFiles()

    async def choose(
        self, plain: Response, options: FetchOptions, attempt: Attempt, *, render: Render, get: Get
    ) -> Response:
        """Return the plain page or the rendered one. `get` fetches one of its script files."""
        assert options.render and options.render.unless_plain
        wanted, kinds = options.render, options.render.unless_plain
        page = await asyncio.to_thread(lambda: parse_html(text_of(plain, wanted.charset) or ""))
        if wanted.pictures and wanted.pictures.main and not wanted.wait_for:
            options.subject = await in_one_thread(
                subject_of,
                page,
                plain.url,
                referrer_policy_of(plain),
                selector=wanted.pictures.selector,
                takes_svg=wanted.takes_svg,
            )
            # Nearly every shop's scripts ask for data, and hardly any of that is its gallery.
            if options.subject.is_in_markup:
                return plain
        served = await asyncio.to_thread(ServedPage, page, plain.url)
        if wanted.pictures and served.has_frames:
            return await render()
        if wanted.wait_for:
            return plain if served.has_match(wanted.wait_for) else await render()
        if served.has_refresh or "Refresh" in plain.headers:
            return await render()
        if not served.has_scripts:
            return plain
        if await asyncio.to_thread(lambda: served.asks_for_data):
            return await render()
        page_url = parse_url(plain.url)
        # Pictures are looked for in more places, and a fragment may be what its scripts go by.
        scope = (
            page_url.host,
            plain.status,
            bool(wanted.pictures),
            bool(wanted.fragment),
        )
        template = await asyncio.to_thread(served.kind, str(scope))
        if await kinds.look_up(template) == "scripted":
            return await render()
        urls = [url for url in served.script_files if not is_advert_or_analytics(url, page_url)]
        if (files := await self._files.read(urls, get, attempt)) is None:
            return await render()
        if any(file.asks_for_data for file in files):
            await kinds.note(template, needs_browser=True)
            return await render()
        # A template is never plain as such, but only with the script files that were tried.
        kind = digest_of([template, *sorted({file.digest for file in files})])
        verdict = await kinds.look_up(kind)
        if verdict == "new" and kind in self._first_renders:
            await attempt.off_the_clock(self._first_renders[kind].wait())
            verdict = await kinds.look_up(kind)
        if verdict == "plain":
            return plain
        if verdict == "scripted":
            return await render()
        ended = self._first_renders.setdefault(kind, asyncio.Event())
        try:
            rendered = await render()
            if not options.rendered:
                return rendered
            if await _needs_browser(served, urls, rendered, options.rendered):
                await kinds.note(template, needs_browser=True)
                await kinds.note(kind, needs_browser=True)  # for the pages that wait for this one
            elif not (options.rendered.met_trouble or served.is_a_shell):
                # An empty place may be one that this page alone has nothing for.
                renders = 5 if served.empty_places else 1
                await kinds.note(kind, needs_browser=False, renders=renders)
            return rendered
        finally:
            if self._first_renders.get(kind) is ended:
                del self._first_renders[kind]
            ended.set()


async def _needs_browser(
    served: ServedPage, files: list[Url], rendered: Response, result: RenderResult
) -> bool:
    """Return whether rendering added to this page, or might add to another of its kind."""

    def has_more() -> bool:
        pictures = {picture.url for picture in find_pictures(result.documents)}
        return served.lacks(rendered.body.decode(errors="replace"), pictures)

    has_moved = rendered.url.partition("#")[0] != served.url or "rendered" not in rendered.flags
    # A script that the markup does not name may be data, as JSONP is, and its changes go unseen.
    loads_more = not result.scripts <= {url.href for url in files}
    return has_moved or result.asked_for_data or loads_more or await asyncio.to_thread(has_more)
