"""Makes one HTTP exchange, with no redirects and no cookies, within an attempt's limits."""

import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.http_exceptions import ContentEncodingError, HttpProcessingError
from yarl import URL

from picspider.config import Config
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import Url
from picspider.transport import bot_checks
from picspider.transport.attempt import Attempt, Route
from picspider.transport.bodies import BodyBuffer, glimpse
from picspider.transport.compression import decoders_for
from picspider.transport.failures import (
    FetchError,
    ProxyFault,
    ProxyNotSet,
    classify,
    handshake_error,
)
from picspider.transport.issuers import IssuerFetcher
from picspider.transport.lookups import LookupWindow
from picspider.transport.messages import HttpRequest, HttpResponse, basic_auth
from picspider.transport.ranges import Resumption
from picspider.transport.sessions import ConnectionPools
from picspider.transport.tls_adapter import CertificateError

logger = logging.getLogger(__name__)

# Each must bring more of the body, and the attempt's deadline covers them all.
_MAX_RESUMPTIONS = 200
_LOGIN = "Proxy-Authorization"
_FAILURES = (
    OSError,
    EOFError,
    HttpProcessingError,
    aiohttp.ClientError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)


class HttpClient:
    """Sends one request by an attempt's route. `on_retry` is told why it asks a site again."""

    def __init__(
        self,
        config: Config,
        on_retry: Callable[[str], object] = str,
        lookups: LookupWindow | None = None,
    ) -> None:
        self.sessions = ConnectionPools(config, lookups)
        self._user_agent = config.user_agent
        self._on_retry = on_retry
        self._issuers = IssuerFetcher(self.sessions.tls_policy, self._get)

    async def send(
        self,
        http_request: HttpRequest,
        attempt: Attempt,
        *,
        wants_body: Callable[[HttpResponse], bool],
        body: BodyBuffer | None = None,
    ) -> HttpResponse:
        """Send a request. Raises TaskError, which is a FetchError if another attempt could help."""
        attempt.http_code = 0
        url = http_request.url
        route = attempt.route.to(url)
        if route.proxy and not attempt.route.proxy:
            attempt.note_detour().proxy = route.proxy
        try:
            if route.only_allowed:
                self.sessions.check_any_is_allowed(url.host)
            with body or BodyBuffer(attempt) as buffer:
                return await self._exchange(
                    request=http_request,
                    route=route,
                    attempt=attempt,
                    wants_body=wants_body,
                    body=buffer,
                )
        except ProxyNotSet:
            attempt.note_detour().refused_hosts.add(url.host)
            raise
        except _FAILURES as error:
            raise _failure_of(error, url, route, attempt) from None

    async def close(self) -> None:
        """Close all its connections."""
        await self.sessions.close()

    async def _get(self, url: Url, attempt: Attempt) -> HttpResponse:
        request = HttpRequest("GET", url, {"User-Agent": self._user_agent})
        return await self.send(request, attempt, wants_body=lambda head: head.status == 200)

    async def _exchange(
        self,
        request: HttpRequest,
        route: Route,
        attempt: Attempt,
        wants_body: Callable[[HttpResponse], bool],
        body: BodyBuffer,
    ) -> HttpResponse:
        head = None
        try:
            async with self._open(request, route, attempt) as response:
                attempt.http_code = response.status
                head = HttpResponse(response.status, response.raw_headers, b"")
                if attempt.signals:
                    attempt.signals.head_received(head, response.content_length)
                encoding = head.value(b"content-encoding")
                if request.method == "HEAD" or not wants_body(head):
                    is_suspect = head.status in bot_checks.STATUSES
                    return (
                        head._replace(body=await glimpse(response, encoding))
                        if is_suspect
                        else head
                    )
                await body.read(response)
        except aiohttp.ClientPayloadError:
            assert head
            if decoders_for(encoding):
                # Some servers give the length that the body had before they compressed it.
                with suppress(ContentEncodingError):
                    if len(await body.decode(encoding)) == response.content_length:
                        return head._replace(body=body.data)
            if not (
                head := await self._resume(
                    request=request, head=head, route=route, attempt=attempt, body=body
                )
            ):
                raise
            encoding = head.value(b"content-encoding")
        return HttpResponse(head.status, head.headers, await body.decode(encoding))

    async def _resume(
        self,
        request: HttpRequest,
        head: HttpResponse,
        route: Route,
        attempt: Attempt,
        body: BodyBuffer,
    ) -> HttpResponse | None:
        """Fill a body that was cut off, and return its head, or None if that can't be done."""
        if not (resumption := Resumption.of(request, head)):
            return None
        position = 0
        for _ in range(_MAX_RESUMPTIONS):
            if body.size == position:
                break
            position = body.size
            self._note_retry("resumed", request.url)
            with suppress(*_FAILURES):
                for_the_rest = resumption.request_from(position, request)
                async with self._open(for_the_rest, route, attempt) as part:
                    new_head = HttpResponse(part.status, part.raw_headers, b"")
                    if part.status == 200:  # The file has changed, or the site takes no ranges.
                        body.clear()
                        return new_head if await _is_read_whole(part, body) else None
                    if resumption.accepts(new_head, position):
                        await body.read(part)
            if resumption.size is not None and body.size >= resumption.size:
                return head if body.size == resumption.size else None
        return None

    @asynccontextmanager
    async def _open(
        self, request: HttpRequest, route: Route, attempt: Attempt
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        proxy = route.proxy
        if proxy:
            self.sessions.guard.check_without_lookup(request.url.hostname)
        if proxy and proxy.scheme == "socks5":
            async with (
                self.sessions.socks(route, proxy) as session,
                await self._request(session, route, request, attempt) as response,
            ):
                yield response
        else:
            session = self.sessions.plain(route)
            async with await self._request(session, route, request, attempt) as response:
                if proxy and not request.url.is_secure and _is_proxy_challenge(response):
                    raise ProxyFault(proxy, "refused the credentials")
                yield response

    async def _request(
        self,
        session: aiohttp.ClientSession,
        route: Route,
        request: HttpRequest,
        attempt: Attempt,
    ) -> aiohttp.ClientResponse:
        """Send a request, and repeat a failed handshake where that can help."""
        # Nothing has been sent by then.
        url, mended = request.url, set()
        while True:
            try:
                return await session.request(
                    request.method, _verbatim(url), **_options(request, route, attempt)
                )
            except _FAILURES as error:
                cause = handshake_error(error, url)
                if isinstance(cause, CertificateError) and "chain_completed" not in mended:
                    await self._issuers.complete(
                        url, cause, route if route.proxy else attempt.route
                    )
                    mended.add(why := "chain_completed")
                elif "dh key too small" in str(cause) and "without_dhe" not in mended:
                    self.sessions.tls_policy.do_without_dhe(url.hostname, url.port)
                    mended.add(why := "without_dhe")
                else:
                    raise
            self._note_retry(why, url)

    def _note_retry(self, why: str, url: Url) -> None:
        logger.debug("Asking for %s again, within its attempt: %s", url.href, why)
        self._on_retry(why)


def _failure_of(error: Exception, url: Url, route: Route, attempt: Attempt) -> TaskError:
    """Return the task's error for a library's exception."""
    failure = classify(error, url, route.proxy, attempt.http_code)
    if route.only_allowed and isinstance(failure, FetchError) and failure.is_unknown_name:
        return ProxyNotSet(url.host)
    return failure


def _options(request: HttpRequest, route: Route, attempt: Attempt) -> dict[str, Any]:
    headers = dict(request.headers)
    timeout = _connect_timeout(attempt.connect_seconds)
    options: dict[str, Any] = {"headers": headers, "allow_redirects": False, "timeout": timeout}
    if proxy := route.proxy:
        given = [headers.pop(one) for one in request.headers if one.lower() == _LOGIN.lower()]
        if proxy.scheme != "socks5":
            options["proxy"] = str(proxy)
            if proxy.username or proxy.password:
                given = [basic_auth(proxy.username, proxy.password)]
            if given and request.url.is_secure:
                # Inside a tunnel, the request's own headers go to the site.
                options["proxy_headers"] = {_LOGIN: given[0]}
            elif given:
                headers[_LOGIN] = given[0]
    if route.new_connection:
        headers["Connection"] = "close"
    if request.body or request.method != "GET":
        options.update(data=request.body or None, skip_auto_headers=["Content-Type"])
    return options


async def _is_read_whole(response: aiohttp.ClientResponse, body: BodyBuffer) -> bool:
    try:
        await body.read(response)
    except _FAILURES:
        return False
    return True


def _verbatim(url: Url) -> URL:
    parsed = URL(url.href, encoded=True)
    if url.href.endswith("?") and not parsed.raw_query_string:  # yarl drops an empty query.
        return parsed.with_path(f"{parsed.raw_path}?", encoded=True)
    return parsed


def _is_proxy_challenge(response: aiohttp.ClientResponse) -> bool:
    # Tinyproxy answers a wrong password with a 401 of its own, where others answer 407.
    own_page = response.headers.get("Server", "").startswith("tinyproxy")
    return response.status == 407 or (response.status == 401 and own_page)


@lru_cache(maxsize=16)
def _connect_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds, ceil_threshold=math.inf)
