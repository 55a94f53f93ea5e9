"""Fetches http and https requests, as a Scrapy download handler.

It reads a request's FetchOptions, and Scrapy's `download_timeout`, `download_maxsize`,
`dont_redirect` and `proxy`. It sets `redirect_times` once the site has answered with a redirect,
even if a later hop fails.
"""

import asyncio
import base64
from typing import Self, cast

from scrapy import Request
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from picspider.config import Config
from picspider.contract.cookies import CookieJar
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, parse_proxy, parse_url
from picspider.transport.attempt import Attempt, Route
from picspider.transport.client import HttpClient
from picspider.transport.failures import timed_out
from picspider.transport.hops import TaskHeaders, add_cookies, is_redirect, redirect_target
from picspider.transport.messages import HttpRequest, HttpResponse
from picspider.transport.options import FetchOptions
from picspider.transport.signals import TransferSignals
from picspider.transport.traffic import Traffic

# A Scrapy signal: the worker is stopping, and downloads still under way should end now.
abandon_downloads = object()

_handlers: dict[tuple[type, Crawler], "HttpDownloadHandler"] = {}


class HttpDownloadHandler(BaseDownloadHandler):
    """Fetches a request and its redirects, under one deadline and with one cookie jar."""

    lazy = True

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self.config = Config.from_settings(crawler.settings)
        self._traffic = Traffic.of(crawler)
        self.client = HttpClient(
            self.config,
            lambda why: crawler.stats.inc_value(f"downloader/retry/{why}"),
            self._traffic.lookups,
        )
        self.default_headers = {
            "User-Agent": self.config.user_agent,
            **crawler.settings.getdict("DEFAULT_REQUEST_HEADERS"),
        }
        crawler.signals.connect(self._abandon_all, abandon_downloads)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        """Return the crawler's one handler."""
        # Scrapy builds a handler for each scheme, and both must have the same pools.
        if (cls, crawler) not in _handlers:
            _handlers[cls, crawler] = cls(crawler)
        return cast(Self, _handlers[cls, crawler])

    async def download_request(self, request: Request) -> Response:
        """Make one attempt at a request, within its time and size limits. Raises TaskError."""
        meta, options = request.meta, FetchOptions.of(request)
        url = target_of(request)
        seconds = meta.get("download_timeout") or self.config.timeout
        options.route = route_named_in(request) or options.route
        attempt = Attempt(
            route=options.route,
            seconds=seconds,
            max_size=meta.get("download_maxsize") or self.config.max_size,
            deadline=asyncio.timeout(seconds),
            allowance=options.allowance,
            may_be_extended=options.may_take_longer,
            signals=TransferSignals.if_wanted(self.crawler, request),
        )
        try:
            async with attempt.deadline:
                self._traffic.add(attempt)
                return await self.fetch(request, url, attempt)
        except TimeoutError:
            if attempt.stalled and not attempt.abandoned:
                raise attempt.stalled from None
            raise timed_out(url.host, seconds, http_code=attempt.http_code) from None
        finally:
            self._traffic.remove(attempt)
            options.detours = attempt.detours

    async def fetch(self, request: Request, url: Url, attempt: Attempt) -> Response:
        """Send a request, follow its redirects with their cookies, and return the last answer."""
        meta, options = request.meta, FetchOptions.of(request)
        task_headers = headers_of(request, url)
        method, body = request.method, request.body
        defaults = self.default_headers
        if options.accept and "accept" not in map(str.lower, defaults):
            defaults = defaults | {"Accept": options.accept}

        def is_followed(answer: HttpResponse) -> bool:
            return is_redirect(answer) and not meta.get("dont_redirect")

        def wants_body(answer: HttpResponse) -> bool:
            good = 200 <= answer.status < 300
            return good or not (options.only_good_body or is_followed(answer))

        redirects = 0
        while True:
            headers = task_headers.for_url(url, defaults)
            if options.conditions and url.href == options.conditions.url:
                headers = options.conditions.headers | headers
            if options.cookies:
                add_cookies(headers, [f"{c.name}={c.value}" for c in options.cookies.for_url(url)])
            http_request = HttpRequest(method, url, headers, body)
            answer = await self.client.send(http_request, attempt, wants_body=wants_body)
            if options.cookies or is_followed(answer):
                options.cookies = options.cookies or CookieJar()
                options.cookies.receive(answer.values(b"set-cookie"), url)
            if not is_followed(answer):
                return as_response(request, url, answer)
            meta["redirect_times"] = redirects + 1
            meta["redirect_urls"] = [*meta.get("redirect_urls", ())[:redirects], url.href]
            url = options.redirected_to = redirect_target(answer, url, redirects)
            redirects += 1
            if options.before_redirect:
                await options.before_redirect(url)
            # RFC 9110, section 15.4, as browsers apply it.
            if (answer.status, method) in ((301, "POST"), (302, "POST")) or (
                answer.status == 303 and method != "HEAD"
            ):
                method, body = "GET", b""
                task_headers.forget_body()

    async def close(self) -> None:
        """Close the connections. Scrapy calls this once for each scheme."""
        if _handlers.pop((type(self), self.crawler), None):
            await self.client.close()

    def _abandon_all(self) -> None:
        for attempt in self._traffic.attempts:
            attempt.abandon()


def route_named_in(request: Request) -> Route | None:
    """Return the route through the proxy that a component has put in `meta`, if one has."""
    if not (address := request.meta.get("proxy")):
        return None
    try:
        proxy = parse_proxy(address)
        # Scrapy's HttpProxyMiddleware moves the proxy's login to this header.
        scheme, _, login = (request.headers.get("Proxy-Authorization") or b"").partition(b" ")
        if scheme.lower() == b"basic":
            username, _, password = base64.b64decode(login).decode("latin-1").partition(":")
            proxy = proxy._replace(username=username, password=password)
    except (TypeError, ValueError):
        raise TaskError(
            Reason.PROXY, "`proxy` in its request's `meta` is no proxy's URL."
        ) from None
    return Route(proxy, trusted=True)


def target_of(request: Request) -> Url:
    """Return the parsed URL of a request."""
    target = FetchOptions.of(request).target
    # A middleware may have replaced the URL and kept the meta.
    return target if target and target.href == request.url else parse_url(request.url)


def headers_of(request: Request, home: Url) -> TaskHeaders:
    """Return a request's headers as its task spelt them. `home` is the site they are for."""
    options = FetchOptions.of(request)
    spelling = {name.title(): name for name in options.header_names}
    headers = {
        spelling.get(name.decode(), name.decode()): b", ".join(values).decode(errors="replace")
        for name, values in request.headers.items()
    }
    return TaskHeaders(headers, home, options.site_headers)


def as_response(request: Request, url: Url, answer: HttpResponse) -> Response:
    """Return our client's answer as a Scrapy response."""
    response = Response(url.href, answer.status, answer.headers, answer.body, request=request)
    # The body is already decoded, and a middleware must not decode it again.
    response.headers.pop("Content-Encoding", None)
    # A task's spider goes by the bytes. Others, such as `scrapy shell`, expect the fitting class.
    if FetchOptions.of(request).target:
        return response
    kind = responsetypes.from_args(response.headers, url.href, body=answer.body)
    return response.replace(cls=kind)
