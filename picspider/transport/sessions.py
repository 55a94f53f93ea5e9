"""The connection pools. Every socket to an address that a task chose is opened past the guard."""

import socket
import ssl
import weakref
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp_socks import ProxyConnector

from picspider.config import Config
from picspider.contract.urls import Proxy
from picspider.transport import lenient
from picspider.transport.attempt import Route
from picspider.transport.failures import ProxyFault
from picspider.transport.guard import AddressGuard

# Under the 5 s after which Apache and Node close an idle connection, so we rarely race them.
_KEEP_ALIVE_SECONDS = 4
_MAX_IDLE_SOCKS_POOLS = 64
_MAX_HEADER_BYTES = 64 * 1024


class GuardedResolver(AbstractResolver):
    """Leaves out refused addresses. What it returns is what gets connected to, so no rebinding."""

    def __init__(self, resolver: AbstractResolver, guard: AddressGuard) -> None:
        self._resolver = resolver
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        if permitted := [result for result in found if self._guard.permits(result["host"])]:
            return permitted
        address = min(found, key=lambda result: result["family"])["host"]
        raise self._guard.refusal(address, name="" if host == address else host)

    async def close(self) -> None:
        """The resolver inside belongs to whoever passed it."""


class ConnectionPools:
    """A worker's aiohttp sessions, with their resolver, TLS context and guard."""

    def __init__(self, config: Config) -> None:
        lenient.install()
        self._config = config
        self.guard = AddressGuard(config.allow_networks)
        # Loading the CA bundle takes tens of milliseconds, so there is one context for all.
        self.tls = ssl.create_default_context()
        self.tls.set_alpn_protocols(["http/1.1"])
        # Python 3.13 turned on checks that browsers don't make.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not config.verify_certificates:
            self.tls.check_hostname = False
            self.tls.verify_mode = ssl.CERT_NONE
        # c-ares, so that a stuck lookup holds no thread.
        options: dict[str, Any] = {"nameservers": config.nameservers} if config.nameservers else {}
        self._resolver = aiohttp.AsyncResolver(**options)
        self._guarded_resolver = GuardedResolver(self._resolver, self.guard)
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._guarded = self._tcp_session(self._guarded_resolver, self._guarded_socket)
        self._trusted = self._tcp_session(self._resolver, self._socket)
        self._socks: dict[Route, aiohttp.ClientSession] = {}
        self._socks_users: Counter[Route] = Counter()

    @property
    def are_crowded(self) -> bool:
        """A list of many hosts leaves an idle connection to each, unless it is told not to."""
        return len(self._sockets) > 2 * self._config.concurrency

    def plain(self, route: Route) -> aiohttp.ClientSession:
        """The session for going direct or through an HTTP(S) proxy."""
        return self._trusted if route.trusted else self._guarded

    @asynccontextmanager
    async def socks(self, route: Route, proxy: Proxy) -> AsyncIterator[aiohttp.ClientSession]:
        if route not in self._socks:
            address = await self.address_of_proxy(route, proxy)
            if route not in self._socks:
                connector = ProxyConnector(
                    address,
                    proxy.port,
                    username=proxy.username or None,
                    password=proxy.password or None,
                    rdns=True,
                    ssl=self.tls,
                    limit=0,
                    keepalive_timeout=_KEEP_ALIVE_SECONDS,
                )
                self._socks[route] = _session(connector)
        session = self._socks[route]
        self._socks_users[route] += 1
        healthy = False
        try:
            yield session
            healthy = True
        finally:
            self._socks_users[route] -= 1
            if not self._socks_users[route]:
                del self._socks_users[route]
                # After a failure the proxy's name is looked up again, in case it has moved.
                if not healthy or len(self._socks) > _MAX_IDLE_SOCKS_POOLS:
                    await self._socks.pop(route).close()

    async def address_of_proxy(self, route: Route, proxy: Proxy) -> str:
        try:
            found = await self.addresses(proxy.hostname, proxy.port, trusted=route.trusted)
        except OSError:
            raise ProxyFault(proxy, "could not be resolved") from None
        return found[0]

    async def addresses(self, hostname: str, port: int, *, trusted: bool = False) -> list[str]:
        """IPv4 first."""
        resolver = self._resolver if trusted else self._guarded_resolver
        found = await resolver.resolve(hostname, port, socket.AF_UNSPEC)
        return [result["host"] for result in sorted(found, key=lambda result: result["family"])]

    async def close(self) -> None:
        for session in (self._guarded, self._trusted, *self._socks.values()):
            await session.close()
        await self._resolver.close()

    def _tcp_session(self, resolver: AbstractResolver, make_socket: Any) -> aiohttp.ClientSession:
        return _session(
            aiohttp.TCPConnector(
                resolver=resolver,
                socket_factory=make_socket,
                ssl=self.tls,
                limit=0,
                keepalive_timeout=_KEEP_ALIVE_SECONDS,
                ttl_dns_cache=self._config.dns_seconds,
                dns_cache_max_size=10_000,
            )
        )

    def _guarded_socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        # A URL that holds an address never meets the resolver.
        self.guard.check(address_info[4][0])
        return self._socket(address_info)

    def _socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        opened = socket.socket(*address_info[:3])
        self._sockets.add(opened)
        return opened


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
        max_headers=512,
    )
