"""Takes the operator's proxies in turn, rests those that fail, and probes them till they return."""

import asyncio
import logging
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from picspider.config import Config
from picspider.contract.urls import Proxy
from picspider.transport.proxy_list import ProxyListError, is_vendor, read_proxy_file
from picspider.transport.proxy_vendor import fetch_proxy_list

logger = logging.getLogger(__name__)

_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 1, 15
_PROBE_SECONDS = 3
_PROBES_AT_ONCE = 64
_TICK_SECONDS = 0.25
_REREAD_AFTER_FAILURE_SECONDS = 5


@dataclass(slots=True)
class _Health:
    failures: int = 0  # since it last carried a response
    last_success: float = 0
    rests_until: float | None = None
    probe: asyncio.Task[bool] | None = None


class ProxyPool:
    """Hands out the working proxies in turn."""

    def __init__(self, config: Config, on_recovery: Callable[[], None]) -> None:
        self._config = config
        self._on_recovery = on_recovery
        self._named = [proxy for proxy in config.proxies if isinstance(proxy, Proxy)]
        self._lists: dict[str, list[Proxy]] = {
            source: [] for source in config.proxies if isinstance(source, str)
        }
        self._health: dict[Proxy, _Health] = {}
        self._rotation: deque[Proxy] = deque()
        self._down_since: float | None = None
        self._tls: ssl.SSLContext | None = None
        self.loaded = asyncio.Event()
        self._merge()

    @property
    def size(self) -> int:
        return len(self._health)

    @property
    def healthy(self) -> int:
        return len(self._rotation)

    @property
    def is_given_up(self) -> bool:
        """Return whether the whole pool has been down for longer than tasks should wait."""
        wait, since = self._config.proxy_wait_seconds, self._down_since
        return bool(wait) and since is not None and time.monotonic() - since > wait

    def pick(self, *, avoid: str | None = None) -> Proxy | None:
        """Return the next healthy proxy, other than `avoid` if possible, or None."""
        if not self._rotation:
            self._down_since = self._down_since or time.monotonic()
            return None
        self._rotation.rotate(-2 if str(self._rotation[0]) == avoid else -1)
        return self._rotation[-1]

    def credit(self, proxy: Proxy) -> None:
        """Note that a request through a proxy has been answered."""
        self._down_since = None
        if health := self._health.get(proxy):
            health.failures, health.last_success = 0, time.monotonic()

    def rest(self, proxy: Proxy, why: str) -> bool:
        """Take a proxy out of the rotation. Returns whether it had been working until now."""
        health = self._health.get(proxy)
        if health is None or health.rests_until is not None:
            return False
        if not health.failures:
            logger.warning("%s It rests until it answers again.", why)
        was_working = health.last_success > 0 and not health.failures
        self._rotation.remove(proxy)
        _lengthen_rest(health)
        return was_working

    async def is_alive(self, proxy: Proxy, *, since: float) -> bool:
        """Return whether a proxy works, after a failure that could be the site's or the proxy's."""
        health = self._health.get(proxy)
        if health and health.rests_until is not None:
            return False
        if health is None or health.last_success > max(since, time.monotonic() - 1):
            return True
        return await asyncio.shield(self._probe(proxy, health))

    async def run(self) -> None:
        """Read the lists again from time to time, and revive resting proxies, until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._reread_lists())
            group.create_task(self._revive())

    async def _reread_lists(self) -> None:
        while True:
            pause = self._config.proxy_refresh_seconds
            for source in self._lists:
                try:
                    self._lists[source] = await (
                        fetch_proxy_list(source)
                        if is_vendor(source)
                        else asyncio.to_thread(read_proxy_file, source)
                    )
                except ProxyListError as error:
                    logger.warning("PICSPIDER_PROXIES: %s; the last good list stays in use.", error)
                    pause = min(pause, _REREAD_AFTER_FAILURE_SECONDS)
            self._merge()
            self.loaded.set()
            self._on_recovery()
            await asyncio.sleep(pause)

    async def _revive(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            due = [
                (proxy, health)
                for proxy, health in self._health.items()
                if health.rests_until is not None and health.rests_until <= now
            ]
            due.sort(key=lambda entry: entry[1].rests_until or 0)
            await asyncio.gather(*(self._try_again(*entry) for entry in due[:_PROBES_AT_ONCE]))

    async def _try_again(self, proxy: Proxy, health: _Health) -> None:
        if not await self._probe(proxy, health):
            _lengthen_rest(health)
        elif self._health.get(proxy) is health:
            health.rests_until = None
            self._rotation.append(proxy)
            self._on_recovery()

    def _probe(self, proxy: Proxy, health: _Health) -> asyncio.Task[bool]:
        if health.probe is None or health.probe.done():
            health.probe = asyncio.create_task(self._answers(proxy))
        return health.probe

    async def _answers(self, proxy: Proxy) -> bool:
        """Greet the proxy in its protocol, involving no site. Any reply in kind will do."""
        greeting, reply = b"GET / HTTP/1.1\r\nHost: proxy\r\nConnection: close\r\n\r\n", b"HTTP/"
        if proxy.scheme == "socks5":
            greeting, reply = b"\x05\x02\x00\x02", b"\x05"
        tls = self._tls_context() if proxy.scheme == "https" else None
        with suppress(OSError, EOFError):
            async with asyncio.timeout(_PROBE_SECONDS):
                reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port, ssl=tls)
                with closing(writer):
                    writer.write(greeting)
                    return await reader.readexactly(len(reply)) == reply
        return False

    def _tls_context(self) -> ssl.SSLContext:
        # The probe sends nothing secret, and the certificate is judged when a task uses the proxy.
        if self._tls is None:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        return self._tls

    def _merge(self) -> None:
        listed = [*self._named, *(proxy for proxies in self._lists.values() for proxy in proxies)]
        new = [proxy for proxy in dict.fromkeys(listed) if proxy not in self._health]
        self._health = {proxy: self._health.get(proxy) or _Health() for proxy in listed}
        self._rotation = deque(
            [*new, *(proxy for proxy in self._rotation if proxy in self._health)]
        )


def _lengthen_rest(health: _Health) -> None:
    rest = min(_FIRST_REST_SECONDS * 2 ** min(health.failures, 10), _LONGEST_REST_SECONDS)
    health.failures += 1
    health.rests_until = time.monotonic() + rest
