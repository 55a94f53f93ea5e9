"""Holds all that picspider uses of the private parts of aiohttp, aiohttp-socks and aiodns.

Its connectors get each host's own TLS and one bound on their idle connections, its resolver a bound
on its cache, and its parser the leniency of a browser.
"""

import asyncio
import socket
import ssl
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiodns.error
import aiohttp
import psutil
from aiohttp import client_proto
from aiohttp.abc import ResolveResult
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection
from aiohttp.http_exceptions import BadHttpMessage
from aiohttp.http_parser import HttpResponseParser
from aiohttp.streams import StreamReader
from aiohttp_socks import ProxyConnector

from picspider.transport.chunks import ChunkCleaner
from picspider.transport.failures import is_answer_of_resolver, lookup_code
from picspider.transport.lenient import CUT_REDIRECT, MAX_HEAD_BYTES, ResponseHead, split_head
from picspider.transport.lookups import LookupWindow

_LOOKUPS_CACHED = 5000
_READ_BYTES = 256 * 1024
_LIMITS = dict.fromkeys(("max_line_size", "max_field_size", "max_headers"), 2 * MAX_HEAD_BYTES)
_NOTHING: tuple[Any, bool, bytes] = ((), False, b"")


class IdleConnections:
    """Closes the longest unused. A list of many hosts would otherwise leave one open to each."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._connections: OrderedDict[ResponseHandler, None] = OrderedDict()

    @property
    def is_full(self) -> bool:
        return len(self._connections) >= self._limit

    def add(self, connection: ResponseHandler) -> None:
        """Note that a connection is idle, and close the oldest if there are too many."""
        if self.is_full:
            self._connections.popitem(last=False)[0].close()
        self._connections[connection] = None

    def remove(self, connection: ResponseHandler) -> None:
        """Note that a connection is no longer idle."""
        self._connections.pop(connection, None)


class DirectConnector(aiohttp.TCPConnector):
    """Connects direct or through an HTTP(S) proxy. aiohttp has no public hook for any of this."""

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
        """Return the TLS context for a request's host."""
        # It is asked apart for a site and for its proxy, so one's exception is not the other's.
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
    """Connects through one SOCKS5 proxy."""

    async def _wrap_create_connection(
        self, *arguments: Any, req: aiohttp.ClientRequest, **options: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        """Connect, and name a failed handshake as the library does only without a proxy."""
        try:
            return await super()._wrap_create_connection(*arguments, req=req, **options)
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except ssl.SSLError as error:
            raise aiohttp.ClientConnectorSSLError(req.connection_key, error) from None


class DnsResolver(aiohttp.AsyncResolver):
    """Looks names up with c-ares, so that a stuck lookup holds no thread."""

    def __init__(self, window: LookupWindow, **options: Any) -> None:
        super().__init__(**options)
        self._window = window
        self._lookups = 0
        self._has_ipv6 = _has_ipv6_address()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        """Look a name up when its turn comes, and tell the window how the resolver answered."""
        # c-ares keeps every answer for up to an hour, and pycares has no option to bound that.
        self._lookups += 1
        if self._lookups % _LOOKUPS_CACHED == 0:
            self._resolver._channel.reinit()
        async with self._window.turn() as lookup:
            try:
                found = await self._ask(host, family)
            except OSError as error:
                lookup.is_answered = is_answer_of_resolver(error)
                lookup.is_refused = lookup_code(error) == aiodns.error.ARES_EREFUSED
                raise
            lookup.is_answered = True
        return [result | {"port": port} for result in found]

    async def _ask(self, host: str, family: socket.AddressFamily) -> list[ResolveResult]:
        families = [family]
        if family == socket.AF_UNSPEC:
            # A machine with no IPv6 spares its resolver half of the queries. With both at once,
            # "no IPv6 address" hides a refusal of the other query, so that is then asked alone.
            wants_both = self._has_ipv6 or "." not in host or host.endswith(".localhost")
            families = [family, socket.AF_INET] if wants_both else [socket.AF_INET, socket.AF_INET6]
        # Given a port, c-ares would read all of /etc/services in search of its name.
        try:
            return await super().resolve(host, None, families[0])  # type: ignore[arg-type]
        except OSError as error:
            if len(families) == 1 or lookup_code(error) != aiodns.error.ARES_ENODATA:
                raise
        return await super().resolve(host, None, families[1])  # type: ignore[arg-type]


def _has_ipv6_address() -> bool:
    """Return whether this machine has an IPv6 address that reaches beyond its own link."""
    return any(
        one.family == socket.AF_INET6 and not one.address.startswith(("::1", "fe80:"))
        for addresses in psutil.net_if_addrs().values()
        for one in addresses
    )


class LenientParser(HttpResponseParser):
    """Parses one response, and drops what follows it. Each request has a parser of its own."""

    def __init__(self, protocol: Any, *arguments: Any, **options: Any) -> None:
        options.update(_LIMITS)
        super().__init__(protocol, *arguments, **options)
        self._connection: client_proto.ResponseHandler = protocol
        self._tls = protocol.transport and protocol.transport.get_extra_info("ssl_object")
        self._may_have_body = options.get("response_with_body", True)
        self._head = b""
        self._body: StreamReader | None = None
        self._left: int | None = None  # of a body whose length is known
        self._chunks: ChunkCleaner | None = None

    def feed_data(self, data: bytes, *_: Any, **__: Any) -> Any:
        """Parse some bytes. aiohttp gets each head in a clean form, and the body as it comes."""
        if self._body is not None:
            self._feed_body(self._body, data)
            return _NOTHING
        self._head += data
        messages = []
        while self._body is None and (head := self._take_head()):
            is_interim = 100 <= head.status < 200 and head.status != 101
            clean = b"HTTP/1.1 100 " if is_interim else bytes(head)
            parsed, is_upgraded, _tail = super().feed_data(clean + b"\r\n\r\n")
            messages += parsed
            if is_upgraded:
                return messages, True, self._head
            if not is_interim:
                self._body = parsed[0][1]
                self._left = None if head.is_chunked else head.length
                self._chunks = ChunkCleaner() if head.is_chunked else None
                rest, self._head = self._head, b""
                self._feed_body(self._body, rest)
        return messages, False, b""

    def feed_eof(self) -> Any:
        """Take in what is left when the connection ends."""
        if self._body is not None and self._body.exception():
            return None
        # If the connection ends while reading is paused, uvloop drops what it has not decrypted.
        with suppress(ssl.SSLError):
            while self._tls and self._body is not None and (data := self._tls.read(_READ_BYTES)):
                self._feed_body(self._body, data)
        if self._body is None and CUT_REDIRECT.fullmatch(self._head):
            self._connection.data_received(b"\r\n")
        return super().feed_eof()

    def _take_head(self) -> ResponseHead | None:
        head, self._head = split_head(self._head, may_have_body=self._may_have_body)
        return head

    def _feed_body(self, body: StreamReader, data: bytes) -> None:
        if body.is_eof() or body.exception():
            if data and self._connection.transport:
                self._connection.transport.close()
            return
        if self._left is not None:
            if len(data) > self._left:
                self._connection.force_close()
                data = data[: self._left]
            self._left -= len(data)
        elif self._chunks:
            try:
                data = self._chunks.clean(data)
            except BadHttpMessage as error:
                body.set_exception(error)
                self._connection.force_close()
                return
            if self._chunks.has_surplus:
                self._connection.force_close()
        super().feed_data(data)


def install_lenient_parser() -> None:
    """Make every aiohttp client in this process use LenientParser."""
    # aiohttp has no option for this, and its SOCKS connector builds protocols of its own.
    client_proto.HttpResponseParser = LenientParser  # type: ignore[attr-defined, assignment]


def read_before_error(stream: StreamReader) -> bytes:
    """Return what came ahead of a cut in a body. aiohttp raises its error without giving that."""
    return stream._read_nowait(-1)
