"""One HTTP exchange: no redirects and no cookies, within an attempt's limits."""

import base64
import io
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import aiohttp
import aiohttp_socks
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from picspider.config import Config
from picspider.contract.urls import Proxy, Url
from picspider.transport.attempt import Attempt
from picspider.transport.failures import ProxyFault, classify, too_large
from picspider.transport.sessions import ConnectionPools

_FAILURES = (
    OSError,
    EOFError,
    HttpProcessingError,
    aiohttp.ClientError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)


class HttpRequest(NamedTuple):
    """One request, as it goes on the wire."""

    method: str
    url: Url
    headers: Mapping[str, str]
    body: bytes = b""


class HttpResponse(NamedTuple):
    """One response, with its body decompressed."""

    status: int
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes

    def values(self, lower_case_name: bytes) -> list[bytes]:
        return [value for name, value in self.headers if name.lower() == lower_case_name]


class HttpClient:
    """Sends one request by an attempt's route."""

    def __init__(self, config: Config) -> None:
        self.sessions = ConnectionPools(config)

    async def send(
        self,
        http_request: HttpRequest,
        attempt: Attempt,
        *,
        wants_body: Callable[[HttpResponse], bool],
    ) -> HttpResponse:
        """Raises TaskError, a FetchError where another attempt could help."""
        route, proxy = attempt.route, attempt.route.proxy
        attempt.http_code = 0
        try:
            if proxy:
                self.sessions.guard.check_without_lookup(http_request.url.hostname)
            if proxy and proxy.scheme == "socks5":
                async with self.sessions.socks(route, proxy) as session:
                    return await self._exchange(session, None, http_request, attempt, wants_body)
            session = self.sessions.plain(route)
            return await self._exchange(session, proxy, http_request, attempt, wants_body)
        except _FAILURES as error:
            raise classify(error, http_request.url, proxy, attempt.http_code) from None

    async def close(self) -> None:
        await self.sessions.close()

    async def _exchange(
        self,
        session: aiohttp.ClientSession,
        http_proxy: Proxy | None,
        http_request: HttpRequest,
        attempt: Attempt,
        wants_body: Callable[[HttpResponse], bool],
    ) -> HttpResponse:
        headers = dict(http_request.headers)
        options: dict[str, Any] = {}
        tunnelled = http_request.url.href.startswith("https:")
        if http_proxy:
            options["proxy"] = str(http_proxy)
            if http_proxy.username or http_proxy.password:
                login = {
                    "Proxy-Authorization": basic_auth(http_proxy.username, http_proxy.password)
                }
                # Inside a tunnel, the request's own headers go to the site.
                (options.setdefault("proxy_headers", {}) if tunnelled else headers).update(login)
        closing = attempt.route.new_connection or self.sessions.are_crowded
        if closing:
            headers["Connection"] = "close"
        if http_request.body or http_request.method != "GET":
            options.update(data=http_request.body or None, skip_auto_headers=["Content-Type"])

        async with session.request(
            http_request.method,
            _verbatim(http_request.url),
            headers=headers,
            allow_redirects=False,
            timeout=_connect_timeout(attempt.connect_seconds),
            **options,
        ) as response:
            if http_proxy and not tunnelled and _is_proxy_challenge(response):
                raise ProxyFault(http_proxy, "refused the credentials")
            attempt.http_code = response.status
            answer = HttpResponse(response.status, response.raw_headers, b"")
            if http_request.method == "HEAD" or not wants_body(answer):
                return answer
            return HttpResponse(answer.status, answer.headers, await _read_body(response, attempt))


def basic_auth(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _verbatim(url: Url) -> URL:
    parsed = URL(url.href, encoded=True)
    if url.href.endswith("?") and not parsed.raw_query_string:  # yarl drops an empty query.
        return parsed.with_path(f"{parsed.raw_path}?", encoded=True)
    return parsed


def _is_proxy_challenge(response: aiohttp.ClientResponse) -> bool:
    # Tinyproxy answers a wrong password with a 401 of its own, where others answer 407.
    own_page = response.headers.get("Server", "").startswith("tinyproxy")
    return response.status == 407 or (response.status == 401 and own_page)


async def _read_body(response: aiohttp.ClientResponse, attempt: Attempt) -> bytes:
    limit, allowance = attempt.max_size, attempt.allowance
    if (declared := response.content_length or 0) > limit:
        raise too_large(limit, http_code=response.status)
    if allowance and declared > allowance.size:
        await attempt.off_the_clock(allowance.cover(declared))
    # Closed on a failure too, whose traceback would keep it until the next garbage collection.
    with io.BytesIO() as body:
        # aiohttp decompresses only as far as is read, so a compression bomb stops here too.
        while chunk := await response.content.readany():
            attempt.receive(len(chunk))
            if not body.tell() and response.content.at_eof():
                return chunk
            size = body.tell() + len(chunk)
            if allowance and size > allowance.size:
                await attempt.off_the_clock(allowance.grow(size, limit))
            body.write(chunk)
        if allowance:
            allowance.shrink_to(body.tell())
        return body.getvalue()


@lru_cache(maxsize=16)
def _connect_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds, ceil_threshold=math.inf)
