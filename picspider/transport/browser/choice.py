"""`engine: auto`: whether a page that was fetched plainly has to be rendered too."""

import asyncio
from collections.abc import Awaitable, Callable

from scrapy.http import Response

from picspider.contract.urls import parse_url
from picspider.pages.pictures import find_pictures
from picspider.pages.scripts import ServedPage
from picspider.transport.options import FetchOptions
from picspider.transport.text import text_of


async def plain_or_rendered(
    plain: Response, options: FetchOptions, render: Callable[[], Awaitable[Response]]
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
    if served.moves_on or "Refresh" in plain.headers:
        return await render()
    if not served.has_scripts:
        return plain
    # Pictures are looked for in more places, and a fragment may be what its scripts go by.
    scope = (parse_url(plain.url).host, plain.status, bool(wanted.pictures), bool(wanted.fragment))
    kind = await asyncio.to_thread(served.kind, str(scope))
    if await kinds.is_plain(kind):
        return plain
    rendered = await render()

    def has_more() -> bool:
        pictures = find_pictures(options.rendered.documents if options.rendered else ())
        html = rendered.body.decode(errors="replace")
        return served.lacks(html, {picture.url for picture in pictures})

    has_moved = rendered.url.partition("#")[0] != plain.url or "rendered" not in rendered.flags
    if has_moved or await asyncio.to_thread(has_more):
        await kinds.note(kind, needs_browser=True)
    elif options.rendered and options.rendered.is_complete and not served.is_a_shell:
        # An empty place may be one that this page alone has nothing for.
        await kinds.note(kind, needs_browser=False, renders=5 if served.empty_places else 1)
    return rendered
