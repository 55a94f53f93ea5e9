"""Defines how one request is to be fetched."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from scrapy import Request

from picspider.contract.cookies import CookieJar
from picspider.contract.urls import Url
from picspider.transport.attempt import Detours, Route
from picspider.transport.budget import ByteReservation
from picspider.transport.render_options import RenderOptions, RenderResult

if TYPE_CHECKING:
    from picspider.pages.subject import Subject

# It names no format, since a CDN that is offered WebP or AVIF sends that in place of the original.
PICTURE_ACCEPT = "image/*,*/*;q=0.8"
# The route of a request that nobody has given one. It is direct, and known by its identity.
UNDECIDED = Route()


class Conditions(NamedTuple):
    """Headers that ask whether a URL has changed. No other URL of a redirect chain gets them."""

    url: str
    headers: dict[str, str]


@dataclass(slots=True, kw_only=True)
class FetchOptions:
    """Holds what the download handler is told, and tells, in `request.meta["fetch"]`."""

    target: Url | None = None  # with the credentials that `request.url` leaves out
    route: Route = UNDECIDED
    allowance: ByteReservation | None = None
    may_take_longer: bool = False  # than its time-out, while the worker overloads its link
    header_names: tuple[str, ...] = ()  # as the task spelled them, which Scrapy would title-case
    only_good_body: bool = False  # don't read the body of a status that is not 2xx
    before_redirect: Callable[[Url], Awaitable[object]] | None = None  # may raise TaskError
    accept: str = ""  # the Accept header, unless the task or DEFAULT_REQUEST_HEADERS has one
    site_headers: Callable[[str], Mapping[str, str]] | None = None  # what rules send to a host
    conditions: Conditions | None = None
    data_url: str = ""  # in full, where `request.url` is its short form
    cookies: CookieJar | None = None  # what is sent; the handler adds what sites set
    render: RenderOptions | None = None
    before_effect: Callable[[], Awaitable[None]] | None = None  # of an action; may raise TaskError
    rendered: RenderResult | None = None  # set by the handler, if it used the browser
    subject: "Subject | None" = None  # set by the handler, if it has read that of the plain page
    lacks_browser: bool = False  # set by the handler: the plain page stands in for a render
    redirected_to: Url | None = None  # set by the handler: where the latest redirect led
    detours: Detours | None = None  # set by the handler

    @classmethod
    def of(cls, request: Request) -> Self:
        """Return the request's options, which are made if it has none."""
        meta = request.meta
        options: Self = meta.get("fetch") or meta.setdefault("fetch", cls())
        return options
