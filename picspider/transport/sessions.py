"""Keeps the connection pools. Every socket to a task's address is opened past the guard."""

import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from picspider.config import Config
from picspider.contract.urls import Proxy
from picspider.transport.aiohttp_adapter import (
    DirectConnector,
    DnsResolver,
    IdleConnections,
    SocksConnector,
    install_lenient_parser,
)
from picspider.transport.attempt import Route
from picspider.transport.failures import ProxyFault, ProxyNotSet
from picspider.transport.guard import AddressGuard, AllowedOnlyGuard
from picspider.transport.lookups import LookupWindow
from picspider.transport.tls import TlsPolicy

# Under the 5 s after which Apache and Node close an idle connection, so we rarely race them.
_KEEP_ALIVE_SECONDS = 4
_MAX_IDLE_SOCKS_POOLS = 64
_LEAST_IDLE_CONNECTIONS, _MOST_IDLE_CONNECTIONS = 64, 128


class GuardedResolver(AbstractResolver):
    """Leaves out refused addresses. What it returns is what gets connected to, so no rebinding."""

    def __init__(self, resolver: AbstractResolver, guard: AddressGuard) -> None:
        self._resolver = resolver
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        """Return a name's permitted addresses, or raise TaskError if it has none."""
        found = await self._resolver.resolve(host, port, family)
        if permitted := [result for result in found if self._guard.permits(result["host"])]:
            return permitted
        address = min(found, key=lambda result: result["family"])["host"]
        raise self._guard.refusal(address, name="" if host == address else host)

    async def close(self) -> None:
        """Do nothing, since the resolver inside belongs to whoever passed it."""


class ConnectionPools:
    """Holds a worker's aiohttp sessions, with their resolver, TLS policy and guard."""

    def __init__(self, config: Config, lookups: LookupWindow | None = None) -> None:
        install_lenient_parser()
        self._config = config
        self.guard = AddressGuard(config.allow_networks)
        self.tls_policy = TlsPolicy(config)
        # One with TLS keeps buffers as large as its last body, up to half a megabyte.
        self._idle = IdleConnections(
            min(max(config.concurrency // 4, _LEAST_IDLE_CONNECTIONS), _MOST_IDLE_CONNECTIONS)
        )
        options: dict[str, Any] = {"nameservers": config.nameservers} if config.nameservers else {}
        self._resolver = DnsResolver(lookups or LookupWindow(), **options)
        self._guarded_resolver = GuardedResolver(self._resolver, self.guard)
        self._guarded = self._tcp_session(self._guarded_resolver, self.guard)
        # A pool of its own, or it could be handed another task's connection to a public address.
        allowed_only = AllowedOnlyGuard(config.allow_networks)
        self._allowed_resolver = GuardedResolver(self._resolver, allowed_only)
        self._only_allowed = self._tcp_session(self._allowed_resolver, allowed_only)
        self._trusted = self._tcp_session(self._resolver, None)
        self._socks: dict[Route, aiohttp.ClientSession] = {}
        self._socks_users: Counter[Route] = Counter()

    @property
    def are_crowded(self) -> bool:
        """Return whether idle connections are being closed to make room for newer ones."""
        return self._idle.is_full

    def tls_for(self, hostname: str, port: int) -> ssl.SSLContext:
        """Return the TLS context for a host."""
        return self.tls_policy.context_for(hostname, port)

    def plain(self, route: Route) -> aiohttp.ClientSession:
        """Return the session for going direct or through an HTTP(S) proxy."""
        if route.only_allowed:
            return self._only_allowed
        return self._trusted if route.trusted else self._guarded

    async def direct_addresses(self, route: Route, hostname: str, port: int) -> list[str]:
        """Return the addresses of a host that a direct route may connect to."""
        if not route.only_allowed:
            return await self.addresses(hostname, port)
        self.check_any_is_allowed(hostname)
        found = await self._allowed_resolver.resolve(hostname, port, socket.AF_UNSPEC)
        return [result["host"] for result in found]

    def check_any_is_allowed(self, hostname: str) -> None:
        """Raise ProxyNotSet if no network is allowed, so that the name is not even looked up."""
        if not self._config.allow_networks:
            raise ProxyNotSet(hostname)

    @asynccontextmanager
    async def socks(self, route: Route, proxy: Proxy) -> AsyncIterator[aiohttp.ClientSession]:
        """Lend the session for a SOCKS5 route, which is made on first use."""
        if route not in self._socks:
            address = await self.address_of_proxy(route, proxy)
            if route not in self._socks:
                connector = SocksConnector(
                    address,
                    proxy.port,
                    username=proxy.username or None,
                    password=proxy.password or None,
                    rdns=True,
                    **self._connector_options(),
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
        """Return the IP address of a proxy. Raises ProxyFault."""
        try:
            found = await self.addresses(proxy.hostname, proxy.port, trusted=route.trusted)
        except OSError:
            raise ProxyFault(proxy, "could not be resolved") from None
        return found[0]

    async def addresses(self, hostname: str, port: int, *, trusted: bool = False) -> list[str]:
        """Return a host's addresses, IPv4 first."""
        resolver = self._resolver if trusted else self._guarded_resolver
        found = await resolver.resolve(hostname, port, socket.AF_UNSPEC)
        return [result["host"] for result in sorted(found, key=lambda result: result["family"])]

    async def close(self) -> None:
        """Close every pool, and the resolver."""
        for session in (self._guarded, self._only_allowed, self._trusted, *self._socks.values()):
            await session.close()
        await self._resolver.close()

    def _tcp_session(
        self, resolver: AbstractResolver, guard: AddressGuard | None
    ) -> aiohttp.ClientSession:
        return _session(
            DirectConnector(
                resolver=resolver,
                socket_factory=partial(_guarded_socket, guard) if guard else None,
                ttl_dns_cache=self._config.dns_seconds,
                dns_cache_max_size=10_000,
                **self._connector_options(),
            )
        )

    def _connector_options(self) -> dict[str, Any]:
        pooling = {"limit": 0, "idle": self._idle, "keepalive_timeout": _KEEP_ALIVE_SECONDS}
        return pooling | {"tls_for": self.tls_for}


def _guarded_socket(guard: AddressGuard, address_info: aiohttp.AddrInfoType) -> socket.socket:
    # A URL that holds an address never meets the resolver.
    guard.check(address_info[4][0])
    return socket.socket(*address_info[:3])


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
    )
