"""Answers a page's requests, which Chromium pauses for us through the DevTools Fetch domain."""

import asyncio
import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from frostwork.encoding import detect_encoding
from playwright.async_api import CDPSession
from scrapy import Request
from scrapy.http import Response

from picspider.contract.fields import HTTP_TOKEN
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, parse_url
from picspider.transport.attempt import Attempt
from picspider.transport.bot_checks import bot_check_for_a_page
from picspider.transport.browser.own_data import DATA_KINDS, PageRequests
from picspider.transport.client import HttpClient
from picspider.transport.failures import FetchError, ProxyFault
from picspider.transport.handler import as_response, headers_of
from picspider.transport.hops import add_cookies, is_redirect, location_of, redirect_target
from picspider.transport.messages import HttpRequest, HttpResponse
from picspider.transport.options import FetchOptions
from picspider.transport.render_options import RenderOptions, RenderResult
from picspider.transport.text import content_type

_REQUESTS_AT_ONCE = 24
_NOT_FETCHED = {"Image", "Font", "Media", "Stylesheet", "TextTrack", "Manifest", "Prefetch", "Ping"}
# An empty stylesheet rather than an error, because scripts wait for its `load` event.
_EMPTY_STYLESHEET = HttpResponse(
    200, ((b"Content-Type", b"text/css"), (b"Access-Control-Allow-Origin", b"*")), b""
)
# They describe bytes that the client has already decoded.
_WIRE_HEADERS = {b"content-encoding", b"content-length", b"transfer-encoding"}
# For the page's own requests, the browser knows better than the task what these should be.
_BROWSERS_OWN = {"accept", "referer", "content-type"}
# Chromium's time grows with the square of their number.
_MANY_IMAGES = 2000
_MAY_CHANGE = re.compile(rb"<script|<i?frame|\son\w+\s*=|http-equiv\W+refresh", re.IGNORECASE)
_LOOKS_LIKE_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<[!a-zA-Z]")

Paused = dict[str, Any]


class _EndlessResponse(Exception):
    """A response has turned out to be a stream, which the browser must read by itself."""


class RequestInterceptor:
    """Fetches a page's requests with our own client.

    `verdict` is set when the render is over before the page is: by a failure, or by a response
    that is no page, such as JSON, which a browser would wrap in a viewer of its own.
    """

    def __init__(
        self,
        client: HttpClient,
        request: Request,
        url: Url,
        attempt: Attempt,
        default_headers: Mapping[str, str],
    ) -> None:
        self._client = client
        self._request = request
        self._fetch_options = fetch = FetchOptions.of(request)
        self.options = fetch.render = fetch.render or RenderOptions()
        self.result = fetch.rendered = RenderResult()
        self._blocked = _NOT_FETCHED - {kind.title() for kind in self.options.load}
        self._attempt = attempt
        self._default_headers = default_headers
        self._task_headers = headers_of(request, url)
        own_agent = (request.headers.get("User-Agent") or b"").decode(errors="replace")
        self.user_agent = own_agent or default_headers["User-Agent"]
        self.requests = PageRequests(
            url, wants_frames=self.options.frames, wants_styles=not self.options.styles_are_optional
        )
        self._main_frame = ""
        self._navigations = 0
        self._hops = 0  # for the limit on redirects, which starts anew with each step's page
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._answering: set[asyncio.Task[None]] = set()
        self.fetched: Response | None = None  # the page, if the plain engine has it already
        self.is_taking_steps = False  # A navigation that fails then leaves the page as it stood.
        self.failed_navigation = ""
        self.document: Response | None = None  # what the main frame was last given
        self.verdict: asyncio.Future[Response | Exception] = asyncio.Future()

    async def attach(self, session: CDPSession) -> None:
        """Have Chromium pause each of a page's requests for this to answer."""

        def on_paused(paused: Paused) -> None:
            if not self.verdict.done():
                task = asyncio.create_task(self._answer(session, paused))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

        session.on("Fetch.requestPaused", on_paused)
        await session.send("Fetch.enable")

    def close(self) -> None:
        """Cancel the requests that are still being answered."""
        self.verdict.cancel()
        for task in self._answering:
            task.cancel()

    async def _answer(self, session: CDPSession, paused: Paused) -> None:
        kind, headers = paused["resourceType"], paused["request"]["headers"]
        self._main_frame = self._main_frame or paused["frameId"]
        is_main = kind == "Document" and paused["frameId"] == self._main_frame
        command, details = "Fetch.failRequest", {"errorReason": "Aborted" if is_main else "Failed"}
        try:
            if headers.get("Accept") == "text/event-stream":
                self.result.asked_for_data = True
                raise _EndlessResponse
            if answer := await (self._navigate(paused) if is_main else self._resource(paused)):
                command, details = "Fetch.fulfillRequest", _fulfilment(answer)
        except _EndlessResponse:
            # We can only give the page a whole body. The browser's own goes through the forwarder.
            command, details = "Fetch.continueRequest", self._continuation(paused)
        except Exception as error:
            # A page copes with a missing resource, but not every cause may pass in silence.
            is_expected = isinstance(error, TaskError) and error.reason is not Reason.TOO_LARGE
            self.result.met_trouble |= isinstance(error, FetchError)
            is_fatal = not is_expected or isinstance(error, ProxyFault)
            if is_main and self.is_taking_steps and not is_fatal:
                self.failed_navigation = str(error)
            elif is_main or is_fatal:
                self._conclude(error)
        if not self.verdict.done():
            with suppress(Exception):  # The page may have dropped the request, or be gone.
                await session.send(command, {"requestId": paused["requestId"], **details})

    async def _resource(self, paused: Paused) -> HttpResponse | None:
        kind, headers = paused["resourceType"], paused["request"]["headers"]
        if kind in self._blocked or "prefetch" in headers.get("Sec-Purpose", ""):
            return _EMPTY_STYLESHEET if kind == "Stylesheet" else None
        request = self._http_request(paused)
        if not self.requests.is_by_the_way(request.url):
            self.result.asked_for_data |= kind in DATA_KINDS
            if kind == "Script":
                self.result.scripts.add(request.url.href)
        if kind == "Stylesheet" and self.options.styles_are_optional:
            return await self._optional_stylesheet(request, paused)
        return await self._fetch_resource(request, paused)

    async def _optional_stylesheet(self, request: HttpRequest, paused: Paused) -> HttpResponse:
        """Return the stylesheet, or an empty one if it does not come."""
        with suppress(TaskError):
            answer = await self._fetch_resource(request, paused)
            if answer and answer.status < 400:
                return answer
        return _EMPTY_STYLESHEET

    async def _fetch_resource(self, request: HttpRequest, paused: Paused) -> HttpResponse | None:
        """Fetch it as one of the page's open requests. Return None if that is cut short."""
        begun = self.requests.begin(
            request,
            browser_url=paused["request"]["url"],
            kind=paused["resourceType"],
            frame=paused["frameId"],
            is_captured=self._is_captured(request.url),
        )
        status, met_trouble = None, False

        def wants_body(head: HttpResponse) -> bool:
            begun.note_head(head)
            return _has_use_for_body(head)

        try:
            async with begun.cutoff, self._turns:
                answer = await self._fetch(request, wants_body)
            status, met_trouble = answer.status, is_trouble(answer.status)
            return answer
        except FetchError:
            met_trouble = True
            raise
        except TimeoutError:
            if begun.is_stream and request.method == "GET":  # Only a GET may be sent again.
                raise _EndlessResponse from None
            self.result.is_incomplete |= begun.is_stream
            return None
        finally:
            self.requests.end(begun, status=status, met_trouble=met_trouble)

    async def _navigate(self, paused: Paused) -> HttpResponse | None:
        url, meta = parse_url(paused["request"]["url"]), self._request.meta
        if self._navigations and self._fetch_options.before_redirect:
            await self._fetch_options.before_redirect(url)
        if self.fetched:
            answer, self.fetched = _as_answer(self.fetched), None
        else:
            answer = await self._fetch(self._http_request(paused), _has_use_for_body)
        self._navigations += 1
        # By this key the middlewares know that the task's own host has answered.
        meta["redirect_times"] = self._navigations
        if is_redirect(answer):
            redirect_target(answer, url, self._hops)  # Raises if it must not be followed.
            self._hops += 1
            return answer
        self._hops = 0 if self.is_taking_steps else self._hops + 1
        response = as_response(self._request, url, answer)
        if not is_page(response) or self._is_better_left_plain(response):
            if self._fetch_options.cookies:  # The browser never sees this response.
                self._fetch_options.cookies.receive(answer.values(b"set-cookie"), url)
            # As in any browser, the page that asked for a download or for nothing stays.
            if not (self.document and (_is_download(response) or answer.status in (204, 205))):
                self._conclude(response)
            return None
        self.document = response
        self.requests.begin_document(url)
        return await self._with_charset(answer, response)

    def _is_better_left_plain(self, response: Response) -> bool:
        """Return whether a page would take Chromium minutes, and rendering can add nothing."""
        render, body = self._fetch_options.render, response.body
        if not render or self.document or body.count(b"<img") < _MANY_IMAGES:
            return False
        uses_page = render.actions or render.screenshot or render.wait_for or render.capture
        has_methods = "playwright_page_methods" in self._request.meta
        return not (uses_page or has_methods or render.frames or _MAY_CHANGE.search(body))

    def _http_request(self, paused: Paused) -> HttpRequest:
        """Return the browser's request, with those of the task's headers that its URL may have."""
        request = paused["request"]
        url = parse_url(request["url"])
        headers = self._task_headers.for_url(url, self._default_headers)
        if self.document:
            headers = {
                name: text for name, text in headers.items() if name.lower() not in _BROWSERS_OWN
            }
        taken = {name.lower() for name in headers}
        for name, text in request["headers"].items():
            if name.lower() == "cookie":
                add_cookies(headers, text.split("; "))
            elif name.lower() not in taken:
                headers[name] = text
        parts = request.get("postDataEntries", ())
        body = b"".join(base64.b64decode(part.get("bytes", "")) for part in parts)
        return HttpRequest(request["method"], url, headers, body)

    def _continuation(self, paused: Paused) -> dict[str, Any]:
        """Return the task's headers for a request that the browser sends. No redirect gets them."""
        with suppress(TaskError):
            headers = self._http_request(paused).headers
            return {"headers": [{"name": name, "value": text} for name, text in headers.items()]}
        return {}

    async def _fetch(
        self, request: HttpRequest, wants_body: Callable[[HttpResponse], bool]
    ) -> HttpResponse:
        answer = await self._client.send(request, self._attempt, wants_body=wants_body)
        self.result.met_trouble |= is_trouble(answer.status)
        if self._is_captured(request.url) and request.method != "OPTIONS":
            self.result.captured.append(as_response(self._request, request.url, answer))
        return answer

    def _is_captured(self, url: Url) -> bool:
        return any(_matches(pattern, url) for pattern in self.options.capture)

    async def _with_charset(self, answer: HttpResponse, response: Response) -> HttpResponse:
        """Tell the browser the charset that the plain engine would use, so that the two agree."""
        override, kind = self.options.charset, content_type(response)
        if "charset=" in kind and not override:
            return answer
        name = await asyncio.to_thread(detect_encoding, response.body, override)
        labelled = f"{kind.partition(';')[0] or 'text/html'}; charset={name}"
        others = [header for header in answer.headers if header[0].lower() != b"content-type"]
        return answer._replace(headers=(*others, (b"Content-Type", labelled.encode("latin-1"))))

    def _conclude(self, verdict: Response | Exception) -> None:
        if not self.verdict.done():
            self.verdict.set_result(verdict)


def _has_use_for_body(answer: HttpResponse) -> bool:
    return not is_redirect(answer)


def _matches(pattern: str, url: Url) -> bool:
    """Return whether a pattern covers a URL."""
    # Only `*` is special. A pattern that starts with a slash leaves out the origin.
    address = url.href.removeprefix(url.origin) if pattern.startswith("/") else url.href
    return fnmatchcase(address, re.sub(r"[?[]", r"[\g<0>]", pattern))


def _as_answer(response: Response) -> HttpResponse:
    headers = ((name, value) for name, values in response.headers.items() for value in values)
    return HttpResponse(response.status, tuple(headers), response.body)


def _is_download(response: Response) -> bool:
    """Return whether a response is a download."""
    # As in Chromium and RFC 6266, any disposition but `inline` is one.
    values = response.headers.getlist("Content-Disposition")
    kinds = (value.decode("latin-1").partition(";")[0].strip().lower() for value in values)
    return any(kind != "inline" and HTTP_TOKEN.fullmatch(kind) for kind in kinds)


def is_trouble(status: int) -> bool:
    """Return whether a status means that a site is busy or failing."""
    return status in (408, 429) or status >= 500


def is_page(response: Response) -> bool:
    """Return whether a response is to be rendered. A bot check is not, since that could pass it."""
    kind = content_type(response)
    if _is_download(response) or bot_check_for_a_page(response):
        return False
    if not response.body or not kind:
        return bool(_LOOKS_LIKE_HTML.match(response.body))
    return kind.startswith(("text/html", "application/xhtml+xml"))


def _fulfilment(answer: HttpResponse) -> dict[str, Any]:
    headers = []
    for raw_name, raw_value in answer.headers:
        name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace")
        if raw_name.lower() not in _WIRE_HEADERS and HTTP_TOKEN.fullmatch(name):
            is_location = name.lower() == "location"
            headers.append({"name": name, "value": location_of(answer) if is_location else value})
    return {
        "responseCode": answer.status,
        "responsePhrase": "-",  # Chromium insists on one for a status that it does not know.
        "responseHeaders": headers,
        "body": base64.b64encode(answer.body).decode(),
    }
