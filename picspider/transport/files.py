"""Fetches one long file to disk, for a command that has no worker yet."""

import asyncio
import threading
import urllib.request
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from scrapy.http import Response

from picspider.config import Config
from picspider.contract.cookies import CookieJar
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, parse_proxy
from picspider.transport.attempt import Attempt, Route
from picspider.transport.bodies import BodyBuffer
from picspider.transport.bot_checks import bot_check_for_a_page
from picspider.transport.client import HttpClient
from picspider.transport.failures import FetchError, timed_out
from picspider.transport.hops import TaskHeaders, add_cookies, is_redirect, redirect_target
from picspider.transport.messages import HttpRequest, HttpResponse
from picspider.transport.proxy_pool import ProxyPool

_LARGEST_BYTES = 4 * 1024**3
_LONGEST_SECONDS = 3600
_LONGEST_WAIT_SECONDS = 60


class _FileBody(BodyBuffer):
    """Writes a body to a file as it comes, still compressed. Only a pause times out."""

    def __init__(self, attempt: Attempt, file: Any) -> None:
        super().__init__(attempt)
        self._file = file
        self._ends = asyncio.get_running_loop().time() + _LONGEST_SECONDS
        self.clear()

    async def decode(self, content_encoding: bytes) -> bytes:
        return b""

    def clear(self) -> None:
        super().clear()
        self._file.seek(0)
        self._file.truncate()

    async def _add(self, piece: bytes) -> None:
        attempt, rest = self._attempt, memoryview(piece)
        attempt.receive(len(piece))
        attempt.end_in(min(attempt.seconds, self._ends - asyncio.get_running_loop().time()))
        while rest:
            rest = rest[self._file.write(rest) :]
        self.size += len(piece)


def fetch_file(config: Config, url: Url, headers: Mapping[str, str], file: Any) -> str:
    """Write what is at a URL to a file, and return the final URL. Raises TaskError."""
    result: Future[str] = Future()

    def run() -> None:
        try:
            result.set_result(asyncio.run(_fetch(config, url, headers, file)))
        except BaseException as error:
            result.set_exception(error)

    # In a thread, since the caller may be in an event loop. Ctrl-C must not wait for that.
    threading.Thread(target=run, daemon=True).start()
    return result.result()


async def _fetch(config: Config, url: Url, headers: Mapping[str, str], file: Any) -> str:
    client = HttpClient(config)
    pool = ProxyPool(config, lambda: None) if config.proxies else None
    loading = pool and asyncio.create_task(pool.run())
    try:
        if pool:
            await pool.loaded.wait()
        for attempts_left in range(config.retries if config.retry_enabled else 0, -1, -1):
            wait = 2.0 ** (config.retries - attempts_left - 1)
            try:
                final_url, answer = await _follow(
                    client=client, config=config, pool=pool, url=url, headers=headers, file=file
                )
            except FetchError:
                if not attempts_left:
                    raise
            else:
                if answer.status not in config.retry_statuses or not attempts_left:
                    break
                asked = answer.value(b"retry-after")
                wait = int(asked) if asked.isdigit() else wait
            await asyncio.sleep(min(wait, _LONGEST_WAIT_SECONDS))
    finally:
        if loading:
            loading.cancel()
        await client.close()
    file.seek(0)
    start = answer.body or file.read(64 * 1024)
    if check := bot_check_for_a_page(Response(final_url, answer.status, answer.headers, start)):
        raise TaskError(Reason.CHALLENGE, check, http_code=answer.status)
    if answer.status != 200:
        detail = f"The site answered {answer.status}."
        raise TaskError(Reason.STATUS, detail, http_code=answer.status)
    return final_url


async def _follow(
    client: HttpClient,
    config: Config,
    pool: ProxyPool | None,
    url: Url,
    headers: Mapping[str, str],
    file: Any,
) -> tuple[str, HttpResponse]:
    """Make one attempt, with its redirects."""
    # Gzip alone, since the readers of lists undo that as they go.
    defaults = {"User-Agent": config.user_agent, "Accept-Encoding": "gzip"}
    task_headers, jar, redirects = TaskHeaders(headers, url), CookieJar(), 0
    while True:
        attempt = Attempt(
            route=_route_to(url, config, pool),
            seconds=config.timeout,
            max_size=_LARGEST_BYTES,
            deadline=asyncio.timeout(config.timeout),
        )
        sent = task_headers.for_url(url, defaults)
        add_cookies(sent, [f"{one.name}={one.value}" for one in jar.for_url(url)])
        try:
            async with attempt.deadline:
                answer = await client.send(
                    HttpRequest("GET", url, sent),
                    attempt,
                    wants_body=lambda head: head.status == 200,
                    body=_FileBody(attempt, file),
                )
        except TimeoutError:
            raise timed_out(url.host, config.timeout, http_code=attempt.http_code) from None
        if not is_redirect(answer):
            return url.href, answer
        jar.receive(answer.values(b"set-cookie"), url)
        url, redirects = redirect_target(answer, url, redirects), redirects + 1


def _route_to(url: Url, config: Config, pool: ProxyPool | None) -> Route:
    proxy = pool and pool.pick()
    environment = urllib.request.getproxies_environment()
    is_exempt = urllib.request.proxy_bypass_environment(url.host, environment)  # type: ignore[attr-defined]
    named = environment.get("https" if url.is_secure else "http", environment.get("all"))
    if named and not (pool or is_exempt):
        try:
            proxy = parse_proxy(named)
        except ValueError as error:
            raise TaskError(Reason.PROXY, f"The environment's proxy is wrong: {error}.") from None
    if not proxy and (pool or config.proxy_required):
        raise TaskError(Reason.PROXY, "It needs a proxy, and there is none; check --proxy.")
    return Route(proxy, trusted=True) if proxy else Route()
