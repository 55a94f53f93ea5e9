"""aiohttp's connectors, with each host's own TLS and one bound on their idle connections."""

import asyncio
import ssl
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnector


class IdleConnections:
    """Closes the longest unused. A list of many hosts would otherwise leave one open to each."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._connections: OrderedDict[ResponseHandler, None] = OrderedDict()

    @property
    def is_full(self) -> bool:
        return len(self._connections) >= self._limit

    def add(self, connection: ResponseHandler) -> None:
        if self.is_full:
            self._connections.popitem(last=False)[0].close()
        self._connections[connection] = None

    def remove(self, connection: ResponseHandler) -> None:
        self._connections.pop(connection, None)


class DirectConnector(aiohttp.TCPConnector):
    """For going direct or through an HTTP(S) proxy. aiohttp has no public hook for any of this."""

    def __init__(
        self,
        *arguments: Any,
        tls_for: Callable[[str, int], ssl.SSLContext],
        idle: IdleConnections,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self._tls_for = tls_for
        self._idle = idle

    def _get_ssl_context(self, req: aiohttp.ClientRequest) -> ssl.SSLContext | None:
        """Asked apart for a site and for its proxy, so one's exception is not the other's."""
        return self._tls_for(req.url.raw_host or "", req.port or 0) if req.is_ssl() else None

    async def _get(self, key: ConnectionKey, traces: list[Any]) -> Connection | None:
        connection = await super()._get(key, traces)
        if connection and connection.protocol is not None:
            self._idle.remove(connection.protocol)
        return connection

    def _release(
        self, key: ConnectionKey, protocol: ResponseHandler, *, should_close: bool = False
    ) -> None:
        super()._release(key, protocol, should_close=should_close)
        if protocol.is_connected():
            self._idle.add(protocol)


class SocksConnector(DirectConnector, ProxyConnector):
    """For going through one SOCKS5 proxy."""

    async def _wrap_create_connection(
        self, *arguments: Any, req: aiohttp.ClientRequest, **options: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        """Names a failed handshake as a direct connection does, which the library leaves out."""
        try:
            return await super()._wrap_create_connection(*arguments, req=req, **options)
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except ssl.SSLError as error:
            raise aiohttp.ClientConnectorSSLError(req.connection_key, error) from None
