"""`engine: auto`: whether a page that was fetched plainly has to be rendered too."""

import asyncio
from collections.abc import Awaitable, Callable

from scrapy.http import Response

from picspider.contract.urls import parse_url
from picspider.pages.pictures import find_pictures
from picspider.pages.scripts import ServedPage
from picspider.transport.attempt import Attempt
from picspider.transport.options import FetchOptions
from picspider.transport.text import text_of

Render = Callable[[], Awaitable[Response]]


class EngineChooser:
    """Renders a fetched page only if that may add to it, and learns from each render."""

    def __init__(self) -> None:
        self._first_renders: dict[str, asyncio.Event] = {}  # by kind, while under way

    async def choose(
        self, plain: Response, options: FetchOptions, attempt: Attempt, render: Render
    ) -> Response:
        assert options.render and options.render.unless_plain
        wanted, kinds = options.render, options.render.unless_plain
        served = await asyncio.to_thread(
            lambda: ServedPage(text_of(plain, wanted.charset) or "", plain.url)
        )
        if wanted.pictures and served.has_frames:
            return await render()
        if wanted.wait_for:
            return plain if served.has_match(wanted.wait_for) else await render()
        if served.has_refresh or "Refresh" in plain.headers:
            return await render()
        if not served.has_scripts:
            return plain
        # Pictures are looked for in more places, and a fragment may be what its scripts go by.
        scope = (
            parse_url(plain.url).host,
            plain.status,
            bool(wanted.pictures),
            bool(wanted.fragment),
        )
        kind = await asyncio.to_thread(served.kind, str(scope))
        verdict = await kinds.look_up(kind)
        if verdict == "new" and kind in self._first_renders:
            await attempt.off_the_clock(self._first_renders[kind].wait())
            verdict = await kinds.look_up(kind)
        if verdict in ("plain", "scripted"):
            return plain if verdict == "plain" else await render()
        ended = self._first_renders.setdefault(kind, asyncio.Event())
        try:
            rendered = await render()
            await _note_what_it_added(kind, served, rendered, options)
            return rendered
        finally:
            if self._first_renders.get(kind) is ended:
                del self._first_renders[kind]
            ended.set()


async def _note_what_it_added(
    kind: str, served: ServedPage, rendered: Response, options: FetchOptions
) -> None:
    assert options.rendered and options.render and options.render.unless_plain
    result, kinds = options.rendered, options.render.unless_plain

    def has_more() -> bool:
        pictures = {picture.url for picture in find_pictures(result.documents)}
        return served.lacks(rendered.body.decode(errors="replace"), pictures)

    has_moved = rendered.url.partition("#")[0] != served.url or "rendered" not in rendered.flags
    if has_moved or await asyncio.to_thread(has_more):
        await kinds.note(kind, needs_browser=True)
    elif result.is_complete and not served.is_a_shell:
        # An empty place may be one that this page alone has nothing for.
        await kinds.note(kind, needs_browser=False, renders=5 if served.empty_places else 1)
