"""Defines what a request asks of the browser, and gets, without loading Playwright."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy.http import Response

from picspider.contract.outcomes import TaskError
from picspider.contract.pages import Action, PictureChoice
from picspider.pages.documents import Document
from picspider.queues.page_kinds import PageKinds


class RenderOptions(NamedTuple):
    """Says how a page is rendered. A request without these is fetched as usual."""

    fragment: str = ""  # never sent to a site, but pages route by it
    charset: str | None = None
    wait_for: str | None = None
    extra_seconds: float = 0
    actions: Sequence[Action] = ()
    scroll: bool = False
    screenshot: bool | str = False
    capture: Sequence[str] = ()
    load: Collection[str] = ()  # the kinds of resource that are let through
    styles_are_optional: bool = False  # stylesheets are let through only to help the steps
    shadow_dom: bool = False
    frames: bool = False
    pictures: PictureChoice | None = None
    takes_svg: bool = False
    may_lack_browser: bool = False  # With none installed, the plain page is better than nothing.
    unless_plain: PageKinds | None = None  # with this, it is rendered only if it needs to be


@dataclass(slots=True)
class RenderResult:
    """Holds what a render brought besides the page's HTML."""

    action_results: list[Any] = field(default_factory=list)
    failure: TaskError | None = None  # of a step
    captured: list[Response] = field(default_factory=list)
    frames: list[tuple[str, str]] = field(default_factory=list)  # each one's URL and HTML
    documents: list[Document] = field(default_factory=list)  # for `pictures`
    screenshot: bytes = b""
    passwords: set[str] = field(default_factory=set)  # of the values that it has filled in
    is_incomplete: bool = False  # it is known to lack some of its own content
    met_trouble: bool = False  # it never settled, or a request failed in a way that may pass
    asked_for_data: bool = False  # analytics aside
    scripts: set[str] = field(default_factory=set)  # the URLs of those it loaded, analytics aside
    warnings: list[str] = field(default_factory=list)
